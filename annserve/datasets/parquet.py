"""Parquet: anybody's to read, and ours to write."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve.atomic import replacing
from annserve.datasets.columns import Columns
from annserve.datasets.dataset import Content
from annserve.errors import InvalidInputError
from annserve.metric import Metric
from annserve.wire import vector_column

_METRIC_KEY = b"annserve.metric"
_BATCH_BYTES = 2**22


def read_parquet(path: Path, columns: Columns) -> Content:
    from pyarrow import parquet

    # Without these two, Arrow holds whole row groups, and many a file is one row group.
    file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    metric = (file.schema_arrow.metadata or {}).get(_METRIC_KEY)
    return Content(columns.blocks(_tables(file)), metric and metric.decode())


def _tables(file: Any) -> Iterator[pa.Table]:
    with file:
        footer = file.metadata
        if not footer.num_rows:
            if any(isinstance(kind, pa.FixedSizeListType) for kind in file.schema_arrow.types):
                yield file.schema_arrow.empty_table()  # which still tells the dimension
            return
        size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
        for batch in file.iter_batches(
            min(max(_BATCH_BYTES * footer.num_rows // max(size, 1), 1024), 16_384)
        ):
            yield pa.table(batch)


def write_parquet(
    path: Path, batches: Iterable[tuple[pa.Array, NDArray[np.float32], pa.Array]], metric: Metric
) -> None:
    """Write batches of (ids, vectors, metadata), so that `read` gives the same rows and metric.

    The ids and the metadata's JSON are Arrow arrays. An index with no rows passes one empty batch,
    which tells the dimension. The file appears whole or not at all.
    """
    from pyarrow import parquet

    if not path.parent.is_dir():
        raise InvalidInputError(f"cannot write {path}: there is no folder {path.parent}")
    tables = (_table(*batch) for batch in batches)
    first = next(tables)
    schema = first.schema.with_metadata({_METRIC_KEY: metric.value})
    with replacing(path) as file, parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _table(ids: pa.Array, vectors: NDArray[np.float32], metadata: pa.Array) -> pa.Table:
    return pa.table(
        {
            "id": ids,
            "vector": vector_column(vectors),
            "metadata": pa.ExtensionArray.from_storage(pa.json_(), metadata.cast(pa.string())),
        }
    )
