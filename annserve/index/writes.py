"""From a caller's arguments to the checked writes that the log stores."""

from typing import Any

import numpy as np

from annserve.errors import InvalidInputError
from annserve.index.arguments import as_batch, as_id_list
from annserve.index.filters import Filter
from annserve.index.ids import ABSENT
from annserve.index.snapshot import Snapshot
from annserve.storage.log import Write
from annserve.threads import spans

# With the limits on dimension and metadata, this keeps an entry well under the gigabyte that SQLite allows.
_IDS_AN_ENTRY = 4096


def upsert(snapshot: Snapshot, ids: Any, vectors: Any, metadata: Any) -> list[Write]:
    id_array, vectors, texts = as_batch(ids, vectors, metadata, snapshot.dim, snapshot.metric)
    ids = id_array.to_pylist()
    snapshot.items.check_type(ids)
    metadata = None if texts is None else list(texts)
    return [
        Write(ids[span], vectors[span].tobytes(), metadata and metadata[span])
        for span in spans(len(ids), _IDS_AN_ENTRY)
    ]


def set_metadata(snapshot: Snapshot, ids: Any, metadata: Any) -> list[Write]:
    ids = as_id_list(ids)
    return upsert(snapshot, ids, snapshot.vectors_at(snapshot.rows_of(ids)), metadata)


def delete(snapshot: Snapshot, ids: Any, filter: Filter | None) -> list[Write]:
    """A filter is stored as the ids that it matches now."""
    if (ids is None) == (filter is None):
        raise InvalidInputError("give either ids or filter", field="ids")
    rows = snapshot.rows_matching(filter) if ids is None else np.unique(snapshot.items.find(as_id_list(ids)))
    doomed = snapshot.ids_at(rows[rows != ABSENT]).tolist()
    return [Write(doomed[span]) for span in spans(len(doomed), _IDS_AN_ENTRY)]
