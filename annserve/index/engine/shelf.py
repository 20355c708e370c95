"""Rows as they are stored: a record with an 8-bit sketch, and the true vector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve.index.engine.space import PointSpace, padded, squares
from annserve.kernels.layout import HORIZON, SCALE, SKETCH, Blocks, Shelf
from annserve.kernels.structs import Bytes, Doubles, Floats, Indices, Longs
from annserve.metric import Metric

_NO_BOUND = 1e25  # the rounding of a row that was pulled in to the horizon: only its true vector can tell


def packed_blocks(codes: Bytes, heads: Indices) -> Blocks:
    return Blocks(codes=codes, size=codes.shape[1], heads=heads)


@dataclass(frozen=True)
class SlotArrays:
    """Arrays with one entry a slot, and the codes of the parts that the slots form."""

    space: PointSpace
    records: Bytes
    vectors: NDArray[Any]  # float32 or int8, padded to 16; without columns if the sketches are lossless
    rows: Indices
    codes: Bytes
    heads: Indices

    @staticmethod
    def columns(space: PointSpace, *, built: bool) -> dict[str, tuple[int, Any]]:
        """The width and type of `records` and `vectors`. Added rows are always float32."""
        in_bytes = built and len(space.byte_origin) > 0
        width = 0 if built and space.lossless else padded(space.dim, 16)
        return {
            "records": (SKETCH + space.width, np.uint8),
            "vectors": (width, np.int8 if in_bytes else np.float32),
        }

    def write(self, slots: slice | Longs, vectors: NDArray[Any], points: Floats, lifts: Floats) -> None:
        """Store vectors, given also as points. Their cliques are left alone."""
        space, dim = self.space, self.space.dim
        stored = vectors - self._origin[:dim].astype(np.float32) if len(self._origin) else vectors
        terms = np.zeros((len(points), 4), np.float32)  # scale, norm, rounding, and one to spare
        if self.vectors.shape[1]:
            self.vectors[slots, :dim] = stored
            points = points + ((space.centre - space.sketch_origin) * space.gain).astype(np.float32)
            steps = np.maximum(np.abs(points).max(axis=1), 1e-30) / 127
            sketches, norms = np.rint(points[:, :dim] / steps[:, None]), squares(points.astype(np.float64))
            terms[:, 0], terms[:, 1] = (
                steps,
                space.lifted_norms(points) if space.metric is Metric.DOT else norms,
            )
            terms[:, 2] = np.where(np.maximum(norms, -lifts) < (HORIZON / 2) ** 2, steps, _NO_BOUND)
        else:
            sketches = stored
            terms[:, 0], terms[:, 1] = space.gain, squares(stored.astype(np.float64)) * space.gain**2
        self.records[slots, SCALE:SKETCH] = terms.view(np.uint8)
        self.records[slots, SKETCH : SKETCH + dim] = sketches.astype(np.int8).view(np.uint8)

    def read(self, slots: slice | NDArray[Any]) -> Floats:
        """The true vectors."""
        dim = self.space.dim
        values = self._true_vectors[slots, :dim].astype(np.float32)
        return values + self._origin[:dim].astype(np.float32) if len(self._origin) else values

    @cached_property
    def slots(self) -> Indices:
        """The slot of each row, where every slot holds one."""
        slots = np.empty_like(self.rows)
        slots[self.rows] = np.arange(len(slots), dtype=slots.dtype)
        return slots

    @property
    def _origin(self) -> Doubles:
        return self.space.byte_origin[: None if self.vectors.dtype == np.int8 else 0]

    @property
    def _true_vectors(self) -> NDArray[Any]:
        return self.vectors if self.vectors.shape[1] else self.records[:, SKETCH:].view(np.int8)

    @cached_property
    def packed(self) -> Shelf:
        apart = self.vectors.shape[1] > 0
        return Shelf(
            records=self.records,
            record_size=self.records.shape[1],
            vectors=self.vectors.view(np.uint8) if apart else self.records.ravel()[SKETCH:],
            vector_size=self.vectors.shape[1] * self.vectors.itemsize if apart else self.records.shape[1],
            byte_origin=self._origin,
            rows=self.rows,
            parts=packed_blocks(self.codes, self.heads),
        )
