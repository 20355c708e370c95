"""What counts as a vector, wherever one comes in."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve import limits
from annserve.errors import InvalidInputError, LimitError
from annserve.metric import Metric
from annserve.threads import chunks

Place = Callable[[int], str]  # names a row in a message, such as "a.csv, row 7"

_CHECKED_AT_ONCE = 2**18  # values; few enough to stay in the cache


def as_numbers(values: Any) -> NDArray[Any]:
    """`values` as an array of real numbers, in their own type and without a copy where possible."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _not_an_array(values, error) from None
    if array.dtype.kind not in "fiub":
        found = {"U": "text", "S": "bytes", "c": "complex numbers"}.get(array.dtype.kind, "other objects")
        raise InvalidInputError(f"vectors hold real numbers, not {found}", field="vector")
    return array


def as_vectors(values: Any, dim: int | None = None) -> NDArray[np.float32]:
    """One vector (d,) or many (n, d), as C-contiguous float32. It may be the caller's array: only read it.

    A value too large for float32 becomes infinite, which `check_rows` refuses.
    """
    array = as_numbers(values)
    if array.ndim not in (1, 2):
        raise InvalidInputError(
            f"expected a vector or a matrix with a vector in each row, got shape {array.shape}",
            field="vector",
        )
    check_dimension(array.shape[-1], dim)
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C_CONTIGUOUS", "ALIGNED"])


def check_dimension(found: int, expected: int | None = None) -> None:
    if expected is not None and found != expected:
        raise InvalidInputError(
            f"expected {expected} values, got {found}", code="dimension_mismatch", field="vector"
        )
    if found < 1:
        raise InvalidInputError("a vector needs at least one value", field="vector")
    if found > limits.DIMENSION:
        raise LimitError(f"{found:,} dimensions is past the limit of {limits.DIMENSION:,}", field="vector")


def check_rows(vectors: NDArray[Any], metric: Metric, place: Place = "row {}".format) -> None:
    """Refuse a row that has no distance: one that is not finite, or all zeros under cosine."""
    for span in chunks(len(vectors), vectors.shape[1], _CHECKED_AT_ONCE):
        chunk = vectors[span]
        if chunk.dtype.kind == "f" and not np.isfinite(chunk).all():
            row, column = np.argwhere(~np.isfinite(chunk))[0]
            cause = "NaN or missing" if np.isnan(chunk[row, column]) else "infinite or too large for float32"
            raise InvalidInputError(
                f"{place(span.start + int(row))}: value {column} of the vector is {cause}", field="vector"
            )
        if metric == Metric.COSINE:
            suspects = np.flatnonzero(chunk[:, 0] == 0)  # spares most rows a second pass
            zeros = suspects[~chunk[suspects].any(axis=1)]
            if len(zeros):
                raise InvalidInputError(
                    f"{place(span.start + int(zeros[0]))}: a zero vector has no direction, so no cosine; "
                    "remove it, or use the metric l2 or dot",
                    field="vector",
                )


def _not_an_array(values: Any, error: Exception) -> InvalidInputError:
    if isinstance(values, list | tuple):
        lengths = [len(row) if isinstance(row, list | tuple) else np.size(row) for row in values]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                return InvalidInputError(
                    f"row {row}: expected {lengths[0]} values, got {length}",
                    code="dimension_mismatch",
                    field="vector",
                )
    return InvalidInputError(f"the vectors do not convert to an array: {error}", field="vector")
