"""Choosing the axes that codes describe, how many there are, and their codewords."""

from typing import Any, NamedTuple

import numpy as np

from annserve.build.partition import with_faiss
from annserve.index.engine.coder import RoundedRows, encode
from annserve.index.engine.space import padded, products, squares
from annserve.kernels.structs import Doubles, Floats

TRAINING_ROWS = 6144
MOST_SUBSPACES = 192
_SPAN = 4  # axes a subspace, so one bit an axis: more bits cost more in scanning than they save in measuring
_KEPT_ENERGY = 0.88
_LEAST_SUBSPACES = 32


class Codebook(NamedTuple):
    axes: RoundedRows
    codewords: Floats  # subspace, axis within it, symbol
    noise: float  # the deviation of an estimate, at unit scale and unit distance


def train_codebook(residuals: Floats, dim: int, threads: int, rng: np.random.Generator) -> Codebook:
    directions = residuals / (np.sqrt(squares(residuals))[:, None] + np.float32(1e-30))
    variances, principal = _principal_axes(directions, rng)
    needed = int(np.searchsorted(np.cumsum(variances), _KEPT_ENERGY * squares(directions).mean())) + 1
    subspaces = min(max(padded(needed // _SPAN, 8), min(_LEAST_SUBSPACES, padded(dim, 8))), MOST_SUBSPACES)
    span = min(_SPAN, -(-dim // subspaces))
    spare = max(0, subspaces * span - len(variances))
    chosen = _dealt_evenly(np.pad(variances, (0, spare)), subspaces, span)
    axes = RoundedRows.of(np.pad(principal, ((0, spare), (0, 0)))[chosen])
    on_axes = directions @ axes.floats.T

    def fit(faiss: Any) -> Floats:
        quantizer = faiss.ProductQuantizer(subspaces * span, subspaces, 4)
        quantizer.cp.niter, quantizer.cp.min_points_per_centroid = 10, 1
        quantizer.train(on_axes)
        return np.asarray(faiss.vector_to_array(quantizer.centroids))

    codewords = with_faiss(fit, threads).reshape(subspaces, 16, span).transpose(0, 2, 1).copy()
    decoded = encode(codewords, on_axes)[1] @ axes.floats
    errors = directions * products(directions, decoded)[:, None] - decoded
    # A query lies from a row in about the kind of direction that some other row lies from its anchor.
    return Codebook(axes, codewords, 2 * float(np.std(products(errors, rng.permutation(directions)))))


def _principal_axes(directions: Floats, rng: np.random.Generator) -> tuple[Doubles, Doubles]:
    """The variances, greatest first, and their axes. Wide rows are first narrowed to what matters."""
    width, most = directions.shape[1], MOST_SUBSPACES * _SPAN + 256
    basis = (
        np.eye(width, dtype=np.float32) if width <= most else rng.standard_normal((width, most), np.float32)
    )
    if width > most:
        basis = np.linalg.qr(directions.T @ (directions @ basis))[0]
        directions = directions @ basis
    variances, axes = np.linalg.eigh(directions.T @ directions / len(directions))
    return variances[::-1].clip(0).astype(np.float64), (basis @ axes).T[::-1].astype(np.float64)


def _dealt_evenly(variances: Doubles, subspaces: int, span: int) -> Any:
    """Deal the axes in rounds, the strongest to the subspace whose variances have the least product."""
    hands = np.arange(subspaces)[:, None]
    for first in range(subspaces, subspaces * span, subspaces):
        weakest_first = np.argsort(np.log(variances[hands] + 1e-12).sum(axis=1), kind="stable")
        hands = np.column_stack([hands[weakest_first], np.arange(first, first + subspaces)])
    return hands.ravel()
