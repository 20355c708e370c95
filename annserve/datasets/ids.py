"""The rules for ids: int64 or string, as given, never rounded, each once."""

from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annserve.errors import InvalidInputError
from annserve.vectors import Place


def as_ids(values: Any, place: Place = "row {}".format) -> pa.Array:
    """A sequence, array or column of ids, as an int64 or large_string array."""
    if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__iter__"):
        raise InvalidInputError(f"ids must be a list or an array, not {type(values).__name__}", field="id")
    if not isinstance(values, pa.Array | pa.ChunkedArray) and hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim != 1:
            raise InvalidInputError(f"ids must be a flat list, not of shape {values.shape}", field="id")
        values = pa.array(values.astype(values.dtype.type)) if values.dtype.kind in "iu" else values.tolist()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.Array):
        if not values.null_count and values.type in (pa.string(), pa.large_string(), pa.string_view()):
            return values.cast(pa.large_string())
        if not values.null_count and pa.types.is_integer(values.type) and values.type != pa.uint64():
            return values.cast(pa.int64())
        values = values.to_pylist()
    return _from_objects(list(values), place)


def check_distinct(ids: pa.Array, place: Place) -> None:
    if pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py():  # sorted ids need no hash table
        return
    codes = ids.dictionary_encode().indices.to_numpy()  # numbered in order of first appearance
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if len(repeats):
        again = int(repeats[0])
        raise InvalidInputError(
            f"the id {ids[again].as_py()!r} is used twice: {place(int(codes[again]))} and {place(again)}",
            code="duplicate_id",
            field="id",
        )


def _from_objects(values: list[Any], place: Place) -> pa.Array:
    kinds = set(map(type, values))
    try:
        if kinds <= {int}:
            return pa.array(values, pa.int64())
        if kinds == {str}:
            return pa.array(values, pa.large_string())
    except (OverflowError, ValueError):
        pass  # the loop below names the row
    ids: list[int | str] = []
    for row, value in enumerate(values):
        try:
            ids.append(_plain(value))
            if type(ids[-1]) is not type(ids[0]):
                raise ValueError(f"ids are all integers or all strings, but {value!r} follows {ids[0]!r}")
        except ValueError as error:
            raise InvalidInputError(f"{place(row)}: {error}", field="id") from None
    return _from_objects(ids, place)


def _plain(value: Any) -> int | str:
    if isinstance(value, str):
        return value.encode().decode()  # a plain str, and no lone surrogate
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, UUID):
        return str(value)
    if value is None:
        raise ValueError("the id is missing")
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ValueError(f"the id {value!r:.60} is neither an integer nor a string")
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError(f"the id {value} does not fit in int64; give the ids as strings")
    return int(value)
