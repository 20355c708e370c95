"""What a method adds to an engine: a way to choose which rows are worth measuring."""

from typing import Any

import numpy as np

from annserve.index.aliases import Arrays
from annserve.index.engine.coder import Coder
from annserve.index.engine.selection import Search, Selection
from annserve.index.engine.space import PointSpace, Settings
from annserve.index.engine.workspace import new_scratch
from annserve.kernels.layout import Scratch
from annserve.kernels.structs import Floats, Longs


def row_cost(space: PointSpace) -> float:
    """Of one row in an exact search. Costs are rough nanoseconds, and only their ratios matter."""
    return 4 + 0.012 * space.width


class Route:
    """The exact method's, which chooses nothing. Other methods override it."""

    anchors = 0
    parts = 0

    def __init__(self, space: PointSpace, arrays: Arrays, settings: Settings) -> None:
        self._space = space

    @property
    def coder(self) -> Coder | None:
        """What codes added rows into overflow parts. Without one, they can only be measured one by one."""
        return None

    def new_scratch(self, pool: int) -> Scratch:
        return new_scratch(self._space.width, pool=pool)

    def search(
        self, selection: Selection, k: int, level: float, miss: float, cost: float, memory: bool
    ) -> Search | None:
        """A search at `level`, which unfiltered misses `miss` for `cost`. None if it has no such search."""
        return None

    def cost(self, work: Longs) -> float:
        """Of the work that a Scratch has counted."""
        return 0.0

    def order(self, queries: Floats) -> Longs:
        """The best order in which to answer a batch."""
        return np.arange(len(queries))

    def rounds(self, scratch: Scratch) -> list[dict[str, Any]]:
        """How the last query went."""
        return []
