"""The ids and metadata of the rows written since a version was built."""

import copy
from functools import cached_property
from itertools import repeat
from typing import Any, Self

from annserve.index.fields import Fields
from annserve.index.ids import ABSENT
from annserve.results import NO_METADATA

_LARGEST_BLOCK = 2**15  # rows; bounds the pause of the filter that has to index a block


class Pending:
    """The first `count` entries of lists that only grow, so that a write costs no more than its own rows.

    Later states share the lists and see more of them. Positions count from the first pending row.
    """

    def __init__(self) -> None:
        self.count = 0
        self.ids: list[Any] = []
        self.metadata: list[bytes] = []
        self._latest: dict[Any, int] = {}  # an id's last position, perhaps beyond `count`
        self._earlier: list[int] = []  # for each position, the same id's position before it
        self._blocks: dict[tuple[int, int], Fields] = {}

    def extended(self, ids: list[Any], metadata: list[bytes] | None) -> Self:
        """This state and then rows with distinct `ids`. One thread at a time may extend."""
        other = copy.copy(self)
        vars(other).pop("order", None)
        if len(self.ids) > self.count:  # the lists hold a write that then failed
            other._forget_the_rest()
        other.ids += ids
        other.metadata += metadata or repeat(NO_METADATA, len(ids))
        other._earlier += map(other._latest.get, ids, repeat(ABSENT))
        other.count += len(ids)
        other._latest.update(zip(ids, range(self.count, other.count), strict=True))
        return other

    def _forget_the_rest(self) -> None:
        self.ids = self.ids[: self.count]
        self.metadata = self.metadata[: self.count]
        self._earlier = self._earlier[: self.count]
        self._latest = {id: position for position, id in enumerate(self.ids)}

    def find(self, ids: list[Any]) -> list[int]:
        """Each id's last position, or ABSENT."""
        positions = list(map(self._latest.get, ids, repeat(ABSENT)))
        for i, position in enumerate(positions):
            while position >= self.count:
                position = positions[i] = self._earlier[position]
        return positions

    @cached_property
    def order(self) -> list[int]:
        """The positions, by increasing id."""
        return sorted(range(self.count), key=self.ids.__getitem__)

    def fields(self) -> list[Fields]:
        """Consecutive blocks, sized by the binary digits of `count`: a write changes only the last few."""
        blocks, start = {}, 0
        while start < self.count:
            size = min(_LARGEST_BLOCK, 1 << (self.count - start).bit_length() - 1)
            block = self._blocks.get((start, size))
            blocks[start, size] = block or Fields.of(self.metadata[start : start + size], size)
            start += size
        self._blocks = blocks
        return list(blocks.values())
