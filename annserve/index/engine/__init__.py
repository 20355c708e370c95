"""Search over one built version's vectors. It knows rows; ids and metadata live above it."""

from annserve.index.engine.engine import Engine
from annserve.index.engine.selection import Selection

__all__ = ["Engine", "Selection"]
