"""Cutting the points into anchors' cells, and each cell into parts of at most 32 rows."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from annserve.index.engine.coder import RoundedRows
from annserve.index.engine.space import padded, squares
from annserve.kernels.structs import Floats, Longs
from annserve.kernels.train import add_to_groups, fill_parts, find_regrets

Result = TypeVar("Result")

FILL = 30  # rows a part, on average: the two spare lanes let most rows have the part that they want
ROWS_AN_ANCHOR = 64  # that k-means trains on
_LARGEST_SPLIT = 64 * FILL  # rows that are fitted to their parts together


def anchor_count(rows: int, width: int) -> int:
    """About √rows, and fewer for wide rows, since a query is compared with every one in full."""
    return 64 * max(1, round(math.sqrt(rows) * min(1, 128 / width) ** 0.4 / 64))


def part_count(rows: Any) -> Any:
    return -(-rows // FILL)


def with_faiss(work: Callable[[Any], Result], threads: int) -> Result:
    """`work` on a thread of its own, whose OpenMP team ends with it: one left behind would hang a fork."""
    import faiss

    with ThreadPoolExecutor(1, initializer=faiss.omp_set_num_threads, initargs=(threads,)) as pool:
        return pool.submit(work, faiss).result()


def train_anchors(points: Floats, count: int, threads: int, seed: int) -> RoundedRows:
    """K-means centres, in an order that keeps near ones together."""

    def k_means(faiss: Any) -> Floats:
        fit = faiss.Kmeans(points.shape[1], count, niter=10, seed=seed, min_points_per_centroid=1)
        fit.train(points)
        return np.asarray(fit.centroids)

    centres = with_faiss(k_means, threads)
    return RoundedRows.of(centres[np.concatenate(_halved(centres, np.arange(count), 1, 1))])


def split(residuals: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Longs, Floats]:
    """Each row's part, and the parts' centres. Rows of weight 0 take a lane but do not move a centre."""
    parts, centres = np.empty(len(residuals), np.int64), np.empty((0, residuals.shape[1]), np.float32)
    for members in _halved(residuals, np.arange(len(residuals)), _LARGEST_SPLIT, FILL):
        own_parts, own_centres = _balanced_k_means(residuals[members], weights[members], rng)
        parts[members], centres = len(centres) + own_parts, np.concatenate([centres, own_centres])
    return parts, centres


def _balanced_k_means(rows: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Longs, Floats]:
    """K-means with at most 32 rows a centre. The rows with most to lose choose first."""
    # Starting near the middle spreads the rows by direction, where starting on rows leaves centres stranded.
    middle = rows.mean(axis=0)
    rows = rows - middle
    centres = rows[np.argsort(-weights * rng.random(len(rows)))[: part_count(len(rows))]] * np.float32(0.1)
    parts, regrets = np.empty(len(rows), np.int64), np.empty(len(rows), np.float32)
    for _ in range(8):
        costs = rows @ (-2 * centres.T) + squares(centres)
        find_regrets(costs, regrets)
        fill_parts(costs, np.argsort(-regrets), parts, np.zeros(len(centres), np.int64))
        sums, masses = np.zeros_like(centres), np.bincount(parts, weights, len(centres))[:, None]
        add_to_groups(rows, parts, weights, sums)
        np.divide(sums, masses, out=centres, where=masses > 0, casting="same_kind")
    return parts, centres + middle


def _halved(points: Floats, members: Longs, largest: int, multiple: int) -> list[Longs]:
    """The members, halved across their widest direction until no piece is over `largest`.

    Cuts fall on a `multiple`, so that the pieces need no more parts than the whole.
    """
    if len(members) <= largest:
        return [members]
    x = points[members] - points[members].mean(axis=0)
    direction = x[np.argmax(squares(x))]
    for _ in range(3):
        direction = x.T @ (x @ (direction / (np.abs(direction).max() + np.float32(1e-30))))
    ordered = members[
        np.argsort(x @ (direction / (np.abs(direction).max() + np.float32(1e-30))), kind="stable")
    ]
    pieces = np.split(ordered, [padded(len(members) // 2, multiple)])
    return [piece for half in pieces for piece in _halved(points, half, largest, multiple)]
