"""Every item of a snapshot, as a Parquet file that a build reads back."""

from pathlib import Path

from annserve import datasets, progress
from annserve.errors import InvalidInputError
from annserve.index.columns import id_column, metadata_column
from annserve.index.snapshot import Snapshot
from annserve.threads import chunks

_VALUES_AT_ONCE = 2**22


def export(snapshot: Snapshot, file: Path) -> int:
    if file.suffix.lower() not in (".parquet", ".pq"):  # nor overwrite a file of another kind
        raise InvalidInputError(f"an export is Parquet, so {file} must end in .parquet", field="file")
    items, live = snapshot.items, snapshot.rows_matching()
    pieces = (live[span] for span in chunks(len(live), max(snapshot.dim, 64), _VALUES_AT_ONCE) or [slice(0)])
    batches = (
        (id_column(items, rows), snapshot.vectors_at(rows), metadata_column(items, rows)) for rows in pieces
    )
    with progress.step("Exporting"):
        datasets.write_parquet(file, batches, snapshot.metric)
    return len(live)
