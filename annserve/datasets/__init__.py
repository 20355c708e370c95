"""Users' data, from files or from memory, as one checked `Dataset`. Only this package knows file formats."""

from annserve.datasets.dataset import Dataset
from annserve.datasets.ids import as_ids
from annserve.datasets.metadata import JSON_COLUMN, json_texts, records
from annserve.datasets.parquet import write_parquet
from annserve.datasets.reading import from_memory, read, read_queries, read_truth

__all__ = [
    "JSON_COLUMN",
    "Dataset",
    "as_ids",
    "from_memory",
    "json_texts",
    "read",
    "read_queries",
    "read_truth",
    "records",
    "write_parquet",
]
