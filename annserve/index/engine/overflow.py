"""Rows added since the build. They wait in overflow parts under their nearest anchor.

Snapshots share append-only arrays. One never reads a slot that a later one filled, since searches see
only the slots in their own bits.
"""

import copy
import threading
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.alignment import aligned
from annserve.index.engine.coder import Coder
from annserve.index.engine.shelf import SlotArrays
from annserve.index.engine.space import PointSpace
from annserve.kernels.layout import LANES
from annserve.kernels.structs import Floats, Longs


class Overflow:
    def __init__(self, space: PointSpace, first_row: int, anchors: int, block_size: int) -> None:
        anchors = max(anchors, 1)  # an index without any keeps its added rows as if under one
        self.slots = np.zeros(0, np.int64)  # of each added row
        self.newest = np.full(anchors, -1)  # each anchor's last part
        self.earlier = np.zeros(0, np.int64)  # each part's predecessor
        self._counts = np.zeros(anchors, np.int64)
        self._first_row = first_row
        empty = {
            name: np.zeros((0, width), dtype)
            for name, (width, dtype) in SlotArrays.columns(space, built=False).items()
        }
        codes, heads = np.zeros((0, block_size), np.uint8), np.zeros((0, 2), np.uint32)
        self._room = self.stored = SlotArrays(
            space, **empty, rows=np.zeros(0, np.uint32), codes=codes, heads=heads
        )
        self._heir = threading.Lock()  # the first extension takes it for good, and with it the spare room

    def __len__(self) -> int:
        return len(self.slots)

    def extended(self, vectors: Floats, coder: Coder | None) -> Self:
        other = copy.copy(self)
        other._heir = threading.Lock()
        points, lifts = self.stored.space.points(vectors)
        anchors = coder.anchors.nearest(points) if coder else np.zeros(len(points), np.int64)
        slots = other._take_slots(anchors)
        parts = len(other.earlier)
        if not self._heir.acquire(blocking=False) or parts > len(self._room.heads):
            other._room = _resized(self.stored, 2 * parts, _grown)
        stored = other.stored = _resized(other._room, parts, lambda array, length: array[:length])
        stored.write(slots, vectors, points, lifts)
        stored.rows[slots] = self._first_row + len(self) + np.arange(len(slots))
        stored.heads[slots // LANES] = np.column_stack([anchors, slots // LANES * LANES])
        if coder:
            coder.write(stored.codes, slots, points - coder.anchors.rows.floats[anchors], lifts, anchors)
        return other

    def _take_slots(self, anchors: Longs) -> Longs:
        """Fill each anchor's last part, and chain new parts after it."""
        arrivals = np.bincount(anchors, minlength=len(self._counts))
        had = -(-self._counts // LANES)
        more = -(-(self._counts + arrivals) // LANES) - had
        first_new, order = len(self.earlier) + np.cumsum(more) - more, np.argsort(anchors, kind="stable")
        places = np.empty(len(anchors), np.int64)  # among all of the anchor's rows
        places[order] = (
            np.arange(len(anchors)) + (self._counts - np.cumsum(arrivals) + arrivals)[anchors[order]]
        )
        nth_new = places // LANES - had[anchors]
        slots: Longs = (
            np.where(nth_new < 0, self.newest[anchors], first_new[anchors] + nth_new) * LANES + places % LANES
        )

        earlier = np.concatenate([self.earlier, len(self.earlier) + np.arange(more.sum()) - 1])
        earlier[first_new[more > 0]] = self.newest[more > 0]
        self.earlier, self.newest = earlier, np.where(more > 0, first_new + more - 1, self.newest)
        self.slots, self._counts = np.concatenate([self.slots, slots]), self._counts + arrivals
        return slots


def _resized(rows: SlotArrays, parts: int, resize: Any) -> SlotArrays:
    by_slot = {name: resize(getattr(rows, name), parts * LANES) for name in ("records", "vectors", "rows")}
    return replace(rows, **by_slot, codes=resize(rows.codes, parts), heads=resize(rows.heads, parts))


def _grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    room = aligned((length, *array.shape[1:]), array.dtype)
    room[: len(array)] = array
    return room
