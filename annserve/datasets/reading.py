"""From files or from memory to a Dataset."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve.datasets import matrices
from annserve.datasets.dataset import Content, Dataset
from annserve.datasets.ids import as_ids, check_distinct
from annserve.datasets.metadata import from_columns, from_records
from annserve.datasets.spool import stored_type
from annserve.metric import Metric
from annserve.vectors import as_numbers, as_vectors, check_rows

Source = str | PathLike[str]


def _open(path: Path, for_queries: bool) -> Content:
    if path.suffix in matrices.VECS:
        return matrices.read_vecs(path)
    if path.suffix in matrices.BINS:
        return matrices.read_bin(path)
    if path.suffix == ".npy":
        return matrices.read_npy(path)
    return matrices.read_hdf5(path, None, None, for_queries)


def read(
    sources: Source | Sequence[Source],
    *,
    vector_column: str | None = None,
    id_column: str | None = None,
    metadata: Source | None = None,
    metric: Metric | str | None = None,
) -> Dataset:
    (path,) = map(Path, [sources] if isinstance(sources, str | PathLike) else sources)
    content = _open(path, False)
    chosen = Metric(metric or ("cosine" if content.metric == "angular" else "l2"))
    vectors = from_memory(next(iter(content.blocks)).vectors[:], metric=chosen).vectors
    return Dataset(path.stem, vectors, None, None, chosen, content.queries, content.truth)


def read_queries(path: Source) -> NDArray[np.float32]:
    return as_vectors(next(iter(_open(Path(path), True).blocks)).vectors[:])


def from_memory(
    vectors: Any,
    ids: Any = None,
    metadata: Any = None,
    *,
    metric: Metric | str | None = None,
    vector_column: str | None = None,
    id_column: str | None = None,
    name: str = "vectors",
) -> Dataset:
    vectors = as_numbers(vectors)
    vectors = np.ascontiguousarray(vectors, stored_type(vectors.dtype))
    check_rows(vectors, Metric(metric or "l2"))
    if ids is not None:
        check_distinct(ids := as_ids(ids), "row {}".format)
    if metadata is not None:
        metadata = from_columns(metadata) if isinstance(metadata, pa.Table) else from_records(metadata)
    return Dataset(name, vectors, ids, metadata, Metric(metric or "l2"))
