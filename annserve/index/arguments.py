"""Checks of what callers pass to an index. They name the argument at fault."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from annserve import limits
from annserve.errors import InvalidInputError, LimitError
from annserve.index.aliases import Mask
from annserve.index.strings import Strings
from annserve.metric import Metric
from annserve.vectors import as_vectors


def as_recall(value: Any, name: str = "recall") -> float:
    if not _is_number(value) or not 0 < value <= 1:
        raise InvalidInputError(
            f"{name} must be above 0 and at most 1, such as 0.95, not {value!r:.40}", field=name
        )
    return float(value)


def as_knobs(recall: Any, effort: Any) -> tuple[float | None, float | None]:
    if effort is None:
        return None if recall is None else as_recall(recall), None
    if recall is not None:
        raise InvalidInputError(
            "give recall or effort, not both: a recall chooses the effort", field="effort"
        )
    if not _is_number(effort) or not 0 < effort < math.inf:
        raise InvalidInputError(f"effort must be a finite number above 0, not {effort!r:.40}", field="effort")
    return None, float(min(effort, 1e18))


def _is_number(value: Any) -> bool:
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, str | Integral)


def as_id_list(ids: Any) -> list[Any]:
    """One id or many, as a list of int or of str."""
    if (type(ids) is str and ids.isascii()) or (type(ids) is int and ids.bit_length() < 64):
        return [ids]  # going through Arrow would take longer than a search
    from annserve.datasets import as_ids

    return list(as_ids([ids] if is_one_id(ids) else ids).to_pylist())


def as_id(id: Any, name: str) -> Any:
    if not is_one_id(id):
        raise InvalidInputError(f"{name} must be one integer or string, not {id!r:.40}", field=name)
    return as_id_list(id)[0]


def as_batch(
    ids: Any, vectors: Any, metadata: Any, dim: int, metric: Metric
) -> tuple[Any, NDArray[np.float32], Strings | None]:
    """One item or many to upsert, as an Arrow array of ids, a matrix, and the metadata's JSON."""
    from annserve import datasets

    ids = datasets.as_ids([ids] if is_one_id(ids) else ids)
    if len(ids) == 1 and isinstance(metadata, Mapping):
        metadata = [metadata]
    if isinstance(vectors, list | tuple) and not vectors:
        vectors = np.empty((0, dim))
    vectors = np.atleast_2d(as_vectors(vectors, dim))
    batch = datasets.from_memory(vectors, ids, metadata, metric=metric)
    return ids, vectors, None if batch.metadata is None else metadata_texts(batch.metadata)


def metadata_texts(table: Any, only: Mask | None = None) -> Strings:
    """A dataset's metadata, or that of some rows, as JSON that is known to read back once it is stored."""
    from annserve.datasets import json_texts

    texts = Strings.of_arrow(json_texts(table if only is None else table.filter(only)))
    for row, text in zip(range(len(texts)) if only is None else np.flatnonzero(only), texts, strict=True):
        try:
            record = msgspec.json.decode(text)
            too_deep = len(text) > 2 * limits.METADATA_DEPTH and _is_too_deep(record)
        except RecursionError:
            too_deep = True
        except ValueError as error:
            raise InvalidInputError(
                f"row {row}: the metadata is not JSON: {error}", field="metadata"
            ) from None
        if too_deep:
            raise LimitError(
                f"row {row}: the metadata is nested past the limit of {limits.METADATA_DEPTH}",
                field="metadata",
            )
    return texts


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(limits.METADATA_DEPTH):
        inner = (v for outer in level for v in (outer.values() if type(outer) is dict else outer))
        if not (level := [value for value in inner if type(value) in (dict, list)]):
            return False
    return True
