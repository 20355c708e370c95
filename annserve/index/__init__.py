"""Opening, searching and writing to an index."""
