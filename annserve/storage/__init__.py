"""The files of an index: the only package that knows their layout. docs/format.md describes it."""
