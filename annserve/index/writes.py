"""From a caller's arguments to the checked writes that the log stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from annserve.errors import InvalidInputError
from annserve.index.arguments import as_id_list, is_one_id, metadata_texts
from annserve.index.ids import ABSENT
from annserve.index.snapshot import Filter, Snapshot
from annserve.storage.log import Write
from annserve.threads import spans
from annserve.vectors import as_vectors

# With the limits on dimension and metadata, this keeps an entry well under the gigabyte that SQLite allows.
_IDS_AN_ENTRY = 4096


def upsert(snapshot: Snapshot, ids: Any, vectors: Any, metadata: Any) -> list[Write]:
    from annserve import datasets

    if is_one_id(ids):
        ids = [ids]
    ids = datasets.as_ids(ids)
    if len(ids) == 1 and isinstance(metadata, Mapping):
        metadata = [metadata]
    if isinstance(vectors, list | tuple) and not vectors:
        vectors = np.empty((0, snapshot.dim))
    vectors = np.atleast_2d(as_vectors(vectors, snapshot.dim))
    batch = datasets.from_memory(vectors, ids, metadata, metric=snapshot.metric)
    id_list = ids.to_pylist()
    snapshot.items.check_type(id_list)
    texts = None if batch.metadata is None else list(metadata_texts(batch.metadata))
    return [
        Write(id_list[span], vectors[span].tobytes(), texts and texts[span])
        for span in spans(len(id_list), _IDS_AN_ENTRY)
    ]


def set_metadata(snapshot: Snapshot, ids: Any, metadata: Any) -> list[Write]:
    ids = as_id_list(ids)
    return upsert(snapshot, ids, snapshot.vectors_at(snapshot.rows_of(ids)), metadata)


def delete(snapshot: Snapshot, ids: Any, filter: Filter | None) -> list[Write]:
    """A filter is stored as the ids that it matches now."""
    if (ids is None) == (filter is None):
        raise InvalidInputError("delete takes either ids or a filter", field="ids")
    rows = snapshot.rows_matching(filter) if ids is None else np.unique(snapshot.items.find(as_id_list(ids)))
    doomed = snapshot.ids_at(rows[rows != ABSENT]).tolist()
    return [Write(doomed[span]) for span in spans(len(doomed), _IDS_AN_ENTRY)]
