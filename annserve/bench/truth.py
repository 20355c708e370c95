"""Exact distances and neighbours in float64, by NumPy alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from annserve import progress
from annserve.metric import Metric
from annserve.threads import chunks, spans, spread, usable_cpus

Rows = NDArray[np.int64]
Distances = NDArray[np.float64]

_BLOCK = 1024  # rows compared with a group of queries at once
_VALUES = 2**19  # in one temporary array


def distances(vectors: NDArray[Any], queries: NDArray[Any], rows: NDArray[Any], metric: Metric) -> Distances:
    """From each query to each row listed for it. A row that does not exist, such as −1, is infinitely far."""
    out = np.full(rows.shape, np.inf)
    asked, place = np.nonzero((rows >= 0) & (rows < len(vectors)))
    for span in chunks(len(asked), vectors.shape[1], _VALUES):
        pairs = asked[span], place[span]
        x, q = _widened(vectors[rows[pairs]], metric), _widened(queries[asked[span]], metric)
        if metric is Metric.DOT:
            out[pairs] = -np.vecdot(x, q)
        else:
            # Subtracting first keeps every digit, however far from the origin the points lie.
            # For unit vectors, 1 − cosine is half the squared distance.
            squared = np.vecdot(x - q, x - q)
            out[pairs] = np.sqrt(squared) if metric is Metric.L2 else squared / 2
    return out


def nearest(vectors: NDArray[Any], queries: NDArray[Any], k: int, metric: Metric) -> tuple[Rows, Distances]:
    """Each query's min(k, rows) nearest rows and their distances, nearest first and ties by row."""
    threads, k = usable_cpus(), min(k, len(vectors))
    groups = spans(len(queries), min(512, -(-len(queries) // threads)))
    with progress.step("Finding true neighbours", len(queries)) as advance, threadpool_limits(1):

        def solve(group: slice) -> tuple[Rows, Distances]:
            found = _nearest(vectors, queries[group], k, metric)
            advance(group.stop - group.start)
            return found

        rows, lengths = zip(*spread(solve, groups, threads), strict=True)
    return np.concatenate(rows), np.concatenate(lengths)


def _nearest(vectors: NDArray[Any], queries: NDArray[Any], k: int, metric: Metric) -> tuple[Rows, Distances]:
    """A matrix product bounds each distance from below; only rows that might win a place are measured."""
    q = _widened(queries, metric)
    origin = 0 if metric is Metric.DOT else q.mean(0)
    q = q - origin
    rounding = 4 * (q.shape[1] + 4) * np.finfo(np.float64).eps  # of the product, relative to |x|² + |q|²
    # In the product's terms, |x − q|² / 2 = (|x|² + |q|²) / 2 − q·x. The dot product has no first term.
    weight = (0 if metric is Metric.DOT else 0.5) - rounding
    left, own = np.c_[-q, np.ones(len(q))], weight * np.vecdot(q, q)

    best_rows, best = np.full((len(q), k), -1), np.full((len(q), k), np.inf)
    start = 0
    while start < len(vectors):
        # Blocks start small, because at first every row is a candidate.
        x = _widened(vectors[start : start + min(_BLOCK, max(start, k))], metric) - origin
        bounds = left @ np.c_[x, weight * np.vecdot(x, x)].T
        reach = (best[:, -1] ** 2 / 2 if metric is Metric.L2 else best[:, -1]) - own
        live = np.flatnonzero(bounds.min(1) <= reach)
        if len(live):
            rows = _listed(bounds[live] <= reach[live, None], start)
            lengths = np.c_[best[live], distances(vectors, queries[live], rows, metric)]
            order = np.argsort(lengths, axis=1, kind="stable")[:, :k]
            best_rows[live] = np.take_along_axis(np.c_[best_rows[live], rows], order, 1)
            best[live] = np.take_along_axis(lengths, order, 1)
        start += len(x)
    return best_rows, best


def _listed(chosen: NDArray[np.bool_], first_row: int) -> Rows:
    """The rows that each line of flags picks, padded with −1."""
    counts = chosen.sum(1)
    rows = np.full((len(chosen), counts.max()), -1)
    rows[np.arange(counts.max()) < counts[:, None]] = first_row + np.nonzero(chosen)[1]
    return rows


def _widened(vectors: NDArray[Any], metric: Metric) -> Distances:
    wide = np.asarray(vectors, np.float64)
    return wide / np.sqrt(np.vecdot(wide, wide))[:, None] if metric is Metric.COSINE else wide
