"""Points as 4-bit product codes of their residuals from an anchor.

A residual r is coded by its direction, c, and stands as scale · c with the scale that makes the error
orthogonal to r. A query's estimate is then unbiased, and its noise is proportional to that scale, so a
row that the codebook describes badly is measured more readily instead of being lost.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve.alignment import aligned
from annserve.index.aliases import Arrays
from annserve.index.engine.space import PointSpace, padded, products, squares
from annserve.index.engine.workspace import new_scratch
from annserve.kernels.encode import choose_symbols, write_lanes
from annserve.kernels.estimate import find_nearest
from annserve.kernels.layout import FAR, TERMS, Matrix, Scratch
from annserve.kernels.structs import Bytes, Floats, Longs

_LEAST_COSINE = 0.05  # between a residual and its code; it caps the scale of one that the axes miss


class RoundedRows:
    """Rows of int8, each with a step. The rounded rows are the true ones from then on."""

    def __init__(self, values: NDArray[np.int8], steps: Floats) -> None:
        self.values, self.steps = values, steps

    @classmethod
    def of(cls, rows: NDArray[Any]) -> "RoundedRows":
        steps = (np.maximum(np.abs(rows).max(axis=1), 1e-30) / 127).astype(np.float32)
        return cls(np.rint(rows / steps[:, None]).astype(np.int8), steps)

    @classmethod
    def load(cls, arrays: Arrays, name: str) -> "RoundedRows":
        return cls(arrays[name], arrays[f"{name}_steps"])

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return {name: self.values, f"{name}_steps": self.steps}

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: slice) -> "RoundedRows":
        return RoundedRows(self.values[chosen], self.steps[chosen])

    @cached_property
    def floats(self) -> Floats:
        return self.values * self.steps[:, None]

    def packed(self, lifts: Floats | float = 0.0) -> Matrix:
        count, width = self.values.shape
        spare = (0, padded(count, 64) - count)
        values = np.pad(self.values, (spare, (0, 0)))
        groups = aligned((len(values) // 64, 64 * (4 + width)), np.uint8)
        groups[:, :256].view(np.int32)[:] = -64 * values.sum(axis=1).reshape(-1, 64)
        by_fours = values.view(np.int32).reshape(len(groups), 64, -1).transpose(0, 2, 1)
        groups[:, 256:].view(np.int32)[:] = by_fours.reshape(len(groups), -1)
        norms = np.pad(squares(self.floats) + lifts, spare, constant_values=FAR)
        return Matrix(values=groups, steps=np.pad(self.steps, spare), norms=norms)


class Anchors:
    """Finds the nearest of some rows to vectors of `space`, or else to points. Threads may share it."""

    def __init__(self, rows: RoundedRows, space: PointSpace | None = None) -> None:
        self.rows = rows
        self._matrix = rows.packed()
        self._space = (space or PointSpace.identity(rows.values.shape[1])).packed
        self._idle: list[Scratch] = []  # making one takes as long as a small write

    def nearest(self, vectors: Floats) -> Longs:
        space, matrix, nearest = self._space, self._matrix, np.empty(len(vectors), np.int64)
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = new_scratch(space.width, len(matrix.norms))
        numbers = np.arange(len(vectors))
        find_nearest(space.address, matrix.address, scratch.address, vectors.ravel(), numbers, nearest)
        self._idle.append(scratch)
        return nearest


class Coder:
    def __init__(self, arrays: Arrays) -> None:
        self.anchors = Anchors(RoundedRows.load(arrays, "anchors"))
        self.axes = RoundedRows.load(arrays, "axes")
        self.block_size = 16 * len(arrays["codebook"]) + TERMS
        self._anchor_lifts = arrays["anchor_lifts"]
        self._codebook = np.array(arrays["codebook"])  # subspace, axis within it, symbol
        self._anchors_on_axes = self.anchors.rows.floats @ self.axes.floats.T

    @staticmethod
    def clear(blocks: Bytes) -> None:
        """Make every lane of the blocks empty: infinitely far from any query."""
        blocks[:, -TERMS:].view(np.uint32)[:] = _bfloat16(np.array([FAR]))

    def write(self, blocks: Bytes, lanes: Longs, residuals: Floats, lifts: Floats, anchors: Longs) -> None:
        """Code each residual from its anchor into its lane, which is counted through all the blocks."""
        energies = squares(residuals)
        lengths = np.sqrt(energies) + np.float32(1e-30)
        directions = residuals @ self.axes.floats.T / lengths[:, None]
        symbols, decoded = encode(self._codebook, directions)
        scales = _bfloat16(lengths / np.maximum(products(directions, decoded), _LEAST_COSINE))
        to_anchors = products(self._anchors_on_axes[anchors], decoded)
        biases = energies + lifts - self._anchor_lifts[anchors] + 2 * scales.view(np.float32) * to_anchors
        write_lanes(blocks, lanes, symbols, (_bfloat16(biases) | scales >> 16).view(np.uint8).reshape(-1, 4))


def encode(codebook: Floats, directions: Floats) -> tuple[Bytes, Floats]:
    """Each direction's symbols, and the codewords that they stand for."""
    symbols, decoded = np.empty((len(directions), len(codebook)), np.uint8), np.empty_like(directions)
    choose_symbols(codebook.ravel(), directions, symbols, decoded)
    return symbols, decoded


def _bfloat16(values: NDArray[Any]) -> NDArray[np.uint32]:
    """The bits of float32, rounded to the upper 16."""
    return (values.astype(np.float32).view(np.uint32) + np.uint32(0x8000)) & np.uint32(0xFFFF0000)
