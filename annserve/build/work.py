"""What every step of training shares: the rows, the threads, and the arrays made so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from annserve import progress
from annserve.build.holdout import Holdout
from annserve.index.engine import Engine
from annserve.index.engine.shelf import SlotArrays
from annserve.index.engine.space import PointSpace
from annserve.kernels.structs import Floats, Longs
from annserve.threads import chunks, spread

Item = TypeVar("Item")
Result = TypeVar("Result")
Allocate = Callable[[str, tuple[int, ...], Any], NDArray[Any]]  # a named array of zeros, on a cache line


@dataclass
class Training:
    vectors: NDArray[Any]
    space: PointSpace
    holdout: Holdout
    threads: int
    rng: np.random.Generator
    allocate: Allocate
    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def chunks(self) -> list[slice]:
        return chunks(len(self), self.space.width)

    def points(self, rows: Longs) -> Floats:
        points = np.empty((len(rows), self.space.width), np.float32)
        for span in chunks(len(rows), self.space.width):
            points[span] = self.space.points(self.vectors[rows[span]])[0]
        return points

    def new_shelf(self, parts: int = 0, block_size: int = 0) -> SlotArrays:
        shapes: dict[str, tuple[tuple[int, ...], Any]] = {
            name: ((len(self), width), dtype)
            for name, (width, dtype) in SlotArrays.columns(self.space, built=True).items()
        }
        shapes |= {
            "rows": ((len(self),), np.uint32),
            "codes": ((parts, block_size), np.uint8),
            "heads": ((parts, 2), np.uint32),
        }
        made = {name: self.allocate(name, shape, dtype) for name, (shape, dtype) in shapes.items()}
        self.arrays |= made
        return SlotArrays(self.space, **made)

    def engine(self, arrays: dict[str, NDArray[Any]] | None = None, **settings: Any) -> Engine:
        """Of what there is so far, with these changes. Until it is calibrated, its effort is the level."""
        return Engine(self.arrays | (arrays or {}), self.settings | settings)

    def each(self, title: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`work` on every item, on all threads, under one progress bar."""
        with progress.step(title, len(items)) as advance, threadpool_limits(1):

            def counted(item: Item) -> Result:
                result = work(item)
                advance(1)
                return result

            return spread(counted, items, self.threads)
