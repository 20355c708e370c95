"""From files or from memory to a Dataset."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annserve import progress
from annserve.datasets import matrices
from annserve.datasets.columns import Columns
from annserve.datasets.dataset import Block, Content, Dataset
from annserve.datasets.formats import naming, open_file
from annserve.datasets.gathering import Gathering, Watch
from annserve.datasets.ids import as_ids, check_distinct
from annserve.datasets.json_lines import read_dicts
from annserve.datasets.metadata import check_sizes, from_columns, from_records, merged
from annserve.datasets.sources import Source, locate
from annserve.errors import InvalidInputError
from annserve.metric import Metric
from annserve.threads import spans
from annserve.vectors import Place, as_numbers, as_vectors, check_rows

# ann-benchmarks' and VIBE's words for the metrics.
_STATED = {"euclidean": "l2", "angular": "cosine", "normalized": "cosine", "ip": "dot"}


def read(
    sources: Source | Sequence[Source],
    *,
    vector_column: str | None = None,
    id_column: str | None = None,
    metadata: Any = None,
    metric: Metric | str | None = None,
    watch: Watch | None = None,
) -> Dataset:
    """Read files, folders or a known set. `metadata` is a side file, or whatever `from_memory` takes."""
    side = Path(metadata) if isinstance(metadata, str | PathLike) else None
    files = locate(sources, side)
    # With a side file, the named id column may be in either.
    columns = Columns(vector_column, id_column, id_optional=side is not None)
    with progress.step("Reading", len(files.rows)) as advance:
        first = _open(files.rows[0], columns)
        chosen = Metric(metric) if metric else _stated_metric(files.rows[0], first) or Metric.L2
        gathering = Gathering(chosen, watch)
        for number, path in enumerate(files.rows):
            content = _open(path, columns) if number else first
            if not metric and (stated := _stated_metric(path, content)) not in (None, chosen):
                raise InvalidInputError(
                    f"{path} states the metric {stated}, not {chosen}; choose with --metric"
                )
            gathering.add(path, content, alone=len(files.rows) == 1)
            advance(1)
    dataset = _dataset(files.name, gathering, chosen, None, metadata, id_column, watch)
    if len(files.rows) > 1 and files.queries is None:
        return dataset
    queries = read_queries(files.queries) if files.queries else first.queries
    truth = read_truth(files.truth) if files.truth else first.truth
    if queries is not None:
        with naming(files.queries or files.rows[0]):
            queries = as_vectors(queries, dataset.vectors.shape[1])
            check_rows(queries, Metric.L2, "query {}".format)
    return replace(dataset, queries=queries, truth=None if truth is None else truth.astype(np.int64))


def read_queries(source: Source, *, vector_column: str | None = None) -> NDArray[np.float32]:
    """The vectors of any source. Of a benchmark set, its queries."""
    files = locate(source)
    paths = [files.queries] if files.queries else files.rows
    columns, gathering = Columns(vector_column, for_queries=True), Gathering(Metric.L2)
    for path in paths:
        gathering.add(path, _open(path, columns))
    return as_vectors(gathering.vectors())


def read_truth(source: Source) -> NDArray[np.int64]:
    """For each query, its nearest rows: from ivecs, ibin, npy, or a benchmark set's HDF5."""
    path = Path(source)
    with naming(path):
        if path.suffix.lower() in (".bin", ""):  # big-ann's ground truth often has no suffix of its own
            content = matrices.read_bin(path)
        else:
            content = open_file(path, Columns())
        truth = content.truth
        if truth is None:
            truth = np.concatenate([block.vectors[:] for block in content.blocks])
        if truth.ndim != 2 or truth.dtype.kind not in "iu":
            raise InvalidInputError("ground truth is a matrix of row numbers, as ivecs, ibin or npy")
    return np.asarray(truth, np.int64)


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
    """`vectors` is whatever converts to a matrix, or a table whose columns are sorted out as a file's are.

    `metadata` is a dict or None for each row, a table, or the path of a side file.
    """
    chosen = Metric(metric or Metric.L2)
    if isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], Mapping):
        content = read_dicts(vectors, Columns(vector_column, id_column if ids is None else ""))
    elif (table := _as_table(vectors)) is not None:
        columns = Columns(vector_column, id_column if ids is None else "", id_optional=metadata is not None)
        content = Content(columns.blocks(table[span] for span in spans(len(table), 16_384) or [slice(0, 0)]))
    else:
        content = Content([Block(as_numbers(_as_rows(vectors)))])
    gathering = Gathering(chosen)
    gathering.add(None, content, alone=True)
    return _dataset(name, gathering, chosen, None if ids is None else as_ids(ids), metadata, id_column)


def _open(path: Path, columns: Columns) -> Content:
    with naming(path):
        return open_file(path, columns)


def _stated_metric(path: Path, content: Content) -> Metric | None:
    if content.metric is None:
        return None
    word = _STATED.get(str(content.metric).lower(), str(content.metric).lower())
    if word not in list(Metric):
        raise InvalidInputError(
            f"{path} is meant for the metric {word!r}; choose l2, cosine or dot with --metric"
        )
    return Metric(word)


def _dataset(
    name: str,
    gathering: Gathering,
    metric: Metric,
    ids: pa.Array | None,
    side: Any,
    id_column: str | None,
    watch: Watch | None = None,
) -> Dataset:
    vectors, metadata, place = gathering.vectors(), gathering.metadata(), gathering.place
    ids = gathering.ids() if ids is None else ids
    if ids is not None:
        _check_count(len(ids), gathering.rows, "ids", "id")
        check_distinct(ids, place)
    extra = None
    if isinstance(side, str | PathLike):
        ids, extra = _joined(Path(side), ids, gathering.rows, id_column, place, watch)
    elif side is not None:
        if (table := _as_table(side)) is None:
            extra = from_records(side if hasattr(side, "__iter__") else [side])
            count = len(extra)
        else:
            if ids is None and id_column in table.column_names:
                check_distinct(ids := as_ids(table[id_column]), place)
                table = table.drop_columns(id_column)
            extra, count = from_columns(table), len(table)
        _check_count(count, gathering.rows, "rows of metadata", "metadata")
    if id_column and ids is None:
        raise InvalidInputError(f"there is no column {id_column!r} to take the ids from", field="id")
    if extra is not None:
        metadata = extra if metadata is None else merged(metadata, extra)
    if metadata is not None:
        check_sizes(metadata, place)
    return Dataset(name, vectors, ids, metadata, metric)


def _joined(
    path: Path, ids: pa.Array | None, rows: int, id_column: str | None, place: Place, watch: Watch | None
) -> tuple[pa.Array | None, pa.Table | None]:
    """A side file's metadata in the order of the vectors: by id where both have ids, else by position."""
    side = Gathering(Metric.L2, watch)
    deque(
        side.add_labels(path, _open(path, Columns(None, id_column, with_vectors=False, id_optional=True))), 0
    )
    side_ids, metadata = side.ids(), side.metadata()
    if side_ids is not None:
        check_distinct(side_ids, side.place)
    if ids is None or side_ids is None:
        with naming(path):
            _check_count(side.rows, rows, "rows of metadata", "metadata")
        return side_ids if ids is None else ids, metadata
    found = pc.index_in(ids.cast(pa.large_string()), side_ids.cast(pa.large_string()))
    if found.null_count:
        row = pc.index(found.is_null(), True).as_py()
        raise InvalidInputError(
            f"{place(row)}: {path} has no row with the id {ids[row].as_py()!r}", field="metadata"
        )
    return ids, metadata and metadata.take(found)


def _check_count(found: int, rows: int, what: str, field: str) -> None:
    if found != rows:
        raise InvalidInputError(f"there are {found:,} {what} for {rows:,} vectors", field=field)


def _as_table(values: Any) -> pa.Table | None:
    """A data frame, an Arrow table or stream, or a dict of columns, as a table. None for anything else."""
    if hasattr(values, "with_format"):  # a Hugging Face data set
        return values.with_format("arrow")[:]
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(values, pandas.DataFrame):
            return pa.Table.from_pandas(values.rename(columns=str))
        if isinstance(values, Mapping):
            return pa.table({name: _as_column(column) for name, column in values.items()})
        if (
            isinstance(values, pa.RecordBatchReader)
            or hasattr(values, "columns")
            or hasattr(values, "schema")
        ):
            return pa.table(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(
            f"the columns do not convert to a table ({error}); give a dict for each row"
        ) from None
    return None


def _as_column(values: Any) -> Any:
    if isinstance(values, str | bytes):
        raise TypeError("a column is a list of values")
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return values


def _as_rows(vectors: Any) -> Any:
    """NumPy takes a column of lists, such as frame["embedding"], for objects, unless it is made a list."""
    if isinstance(vectors, np.ndarray) and vectors.dtype != object:
        return vectors
    if hasattr(vectors, "__next__") or hasattr(vectors, "to_numpy") or isinstance(vectors, np.ndarray):
        return list(vectors if hasattr(vectors, "__next__") else np.asarray(vectors))
    return vectors
