"""Fitting the space of points to the data, and finding out whether bytes can hold it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve.index.engine.space import PointSpace, padded, squares
from annserve.kernels.structs import Doubles
from annserve.metric import Metric
from annserve.threads import chunks

_SAMPLED_VALUES = 1 << 20
_FLOAT32_WHOLE = 1 << 23  # float32 adds and subtracts whole numbers up to here exactly


def sample(rows: NDArray[Any] | int, size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Up to `size` of the rows, in the order that reads a file fastest."""
    available = rows if isinstance(rows, int) else len(rows)
    return np.sort(rng.choice(rows, min(size, available), replace=False))


def typical(lengths: NDArray[Any]) -> NDArray[np.bool_]:
    """Leaves out the few so far away that they would decide a mean."""
    return np.asarray(lengths <= 10 * np.quantile(lengths, 0.99, method="lower"))


def fit_space(vectors: NDArray[Any], metric: Metric, rng: np.random.Generator) -> PointSpace:
    count, dim = vectors.shape
    centre, gain, reach = np.zeros(padded(dim, 64)), 1.0, 1.0
    if count:
        x = vectors[sample(count, max(256, _SAMPLED_VALUES // dim), rng)].astype(np.float64)
        if metric is Metric.COSINE:
            x /= np.sqrt(squares(x))[:, None]
        elif metric is Metric.DOT:
            reach = float(np.quantile(np.sqrt(squares(x)), 0.99, method="lower")) or 1.0
            x /= reach
        x = x[typical(np.sqrt(squares(x - np.median(x, axis=0))))]
        centre[:dim] = x.mean(axis=0)
        # Rows at unit length that are closer than this differ only by rounding.
        least = 0.0 if metric is Metric.L2 else 1e-6
        gain = 1 / (max(float(np.sqrt(squares(x - centre[:dim]).mean())), least) or 1.0)
    return PointSpace(metric, dim, centre, _byte_origin(vectors), gain, reach)


def _byte_origin(vectors: NDArray[Any]) -> Doubles:
    """The middle of each column, if all are whole numbers within a range of 256. Otherwise nothing."""
    count, dim = vectors.shape
    low, high, nothing = np.full(dim, np.inf), np.full(dim, -np.inf), np.zeros(0)
    for span in chunks(count, dim):
        chunk = vectors[span]
        low, high = np.minimum(low, chunk.min(axis=0)), np.maximum(high, chunk.max(axis=0))
        fits = (high - low).max() < 256 and max(high.max(), -low.min()) < _FLOAT32_WHOLE
        if not fits or (chunk.dtype.kind == "f" and (chunk != np.rint(chunk)).any()):
            return nothing
    return np.pad(np.ceil((low + high) / 2), (0, -dim % 64)) if count else nothing
