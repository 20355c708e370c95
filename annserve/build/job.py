"""From items to a published version: train on the vectors, index the ids and metadata, write, swap."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve import progress
from annserve.build.train import train
from annserve.datasets import Dataset
from annserve.errors import ConflictError
from annserve.index.arguments import metadata_texts
from annserve.index.fields import Fields
from annserve.index.ids import id_arrays
from annserve.index.snapshot import Snapshot
from annserve.index.strings import Strings
from annserve.metric import Metric
from annserve.results import NO_METADATA
from annserve.storage.folder import Draft, Folder
from annserve.storage.manifest import Content, IdType, Recipe, Shard, shard_prefix
from annserve.threads import spans

Queries = NDArray[np.float32] | None


def build(
    folder: Folder,
    dataset: Dataset,
    recipe: Recipe,
    queries: Queries,
    threads: int | None,
    check: Callable[[], None],
) -> None:
    """Publish the dataset in place of whatever the folder holds, if `check` allows it then."""
    rows, dim = dataset.vectors.shape
    has_strings = dataset.ids is not None and not pa.types.is_integer(dataset.ids.type)
    id_type: IdType | None = "string" if has_strings else "int64" if rows else None
    metadata = None if dataset.metadata is None else metadata_texts(dataset.metadata)
    check()
    with folder.draft(create=True) as draft:
        _add_items(draft, dataset.ids, metadata)
        shards = _add_vectors(draft, dataset.vectors, recipe, queries, threads)
        draft.log.create(0)
        with folder.locked():
            check()
            folder.publish(draft, Content(dim, id_type, recipe, shards, uuid.uuid4().hex, sequence=0))


def compact(folder: Folder, snapshot: Snapshot, threads: int | None) -> None:
    """Publish the snapshot's items, with the writes that came after it in the new version's log."""
    old, id_type = snapshot.stored.content, snapshot.items.id_type
    rows = snapshot.rows_matching()
    with folder.draft() as draft:
        ids = pa.array(snapshot.ids_at(rows), pa.large_string() if id_type == "string" else pa.int64())
        _add_items(draft, ids, _metadata(snapshot, rows))
        shards = _add_vectors(draft, snapshot.vectors_at(rows), old.recipe, snapshot.queries, threads)
        draft.log.create(snapshot.sequence)
        # Most of the later writes are carried over before the lock is taken, so writers hardly wait.
        carried = _carry_over(folder, draft, old.lineage, snapshot.sequence)
        with folder.locked():
            _carry_over(folder, draft, old.lineage, carried)
            content = Content(old.dim, id_type, old.recipe, shards, old.lineage, snapshot.sequence)
            folder.publish(draft, content)


def _metadata(snapshot: Snapshot, rows: NDArray[np.int64]) -> Strings | None:
    if not snapshot.has_metadata:
        return None
    pieces = (snapshot.metadata_at(rows[span]) for span in spans(len(rows), 2**16))
    return Strings.of([bytes(text) for piece in pieces for text in piece])


def _carry_over(folder: Folder, draft: Draft, lineage: str, after: int) -> int:
    writes = folder.read(lambda live: live.log.read(after) if live.content.lineage == lineage else None)
    if writes is None:
        raise ConflictError(f"{folder.path} was rebuilt during the compaction, which is no longer needed")
    if writes:
        draft.log.append(writes, after)
    return after + len(writes)


def _add_items(draft: Draft, ids: pa.Array | None, metadata: Strings | None) -> None:
    if ids is not None:
        draft.add(id_arrays(ids))
    if metadata is not None and metadata.size > len(NO_METADATA) * len(metadata):
        with progress.step("Indexing metadata"):
            draft.add(metadata.to_arrays("metadata"))
            draft.add(Fields.of(metadata, len(metadata)).arrays)


def _add_vectors(
    draft: Draft, vectors: NDArray[Any], recipe: Recipe, queries: Queries, threads: int | None
) -> list[Shard]:
    trained = train(
        vectors,
        Metric(recipe.metric),
        method=recipe.method,
        target_recall=recipe.target_recall,
        queries=queries,
        threads=threads,
        seed=recipe.seed,
    )
    with progress.step("Writing"):
        draft.add({shard_prefix(0) + name: array for name, array in trained.arrays.items()})
        if queries is not None:
            draft.add({"queries": queries})
    return [Shard(len(vectors), trained.settings)]
