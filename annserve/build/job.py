"""From items to a published version: train on the vectors, index the ids and metadata, write, swap."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve import progress
from annserve.build import memory
from annserve.build.shard import train_within
from annserve.build.sharded import add_shards
from annserve.build.train import FEWEST_ROUTED, check_method
from annserve.build.workers import Load, LocalWorkers, Share, Workers
from annserve.confidence import fewest_queries
from annserve.datasets import Dataset
from annserve.datasets.spool import Spool
from annserve.errors import ConflictError
from annserve.index.arguments import metadata_texts
from annserve.index.columns import id_column, metadata_column
from annserve.index.fields import Fields
from annserve.index.ids import id_arrays
from annserve.index.snapshot import Snapshot
from annserve.index.strings import Strings
from annserve.results import NO_METADATA
from annserve.storage.folder import Draft, Folder
from annserve.storage.manifest import Content, IdType, Recipe, Shard, shard_prefix
from annserve.threads import chunks

Queries = NDArray[np.float32] | None

_A_COMPACTED_ROW = 24  # bytes: its number, its slot in the old version, and whether it is live


class Means(NamedTuple):
    """What a build may use."""

    threads: int | None = None
    shards: int = 1
    workers: Workers | None = None  # else processes on this machine


def build(
    folder: Folder,
    dataset: Dataset,
    recipe: Recipe,
    queries: Queries,
    means: Means,
    check: Callable[[], None],
) -> None:
    """Publish the dataset in place of whatever the folder holds, if `check` allows it then."""
    rows, dim = dataset.vectors.shape
    has_strings = dataset.ids is not None and not pa.types.is_integer(dataset.ids.type)
    id_type: IdType | None = "string" if has_strings else "int64" if rows else None
    check_method(recipe.method)
    check()
    if queries is not None and rows >= FEWEST_ROUTED and recipe.method != "exact":
        _warn_if_too_few(len(queries), recipe.target_recall)
    vectors, table = dataset.vectors, dataset.metadata
    some = None if table is None else metadata_texts(table, memory.sampled(rows))
    items = memory.for_items(rows, dataset.ids, some)
    share = _share(vectors.shape, vectors.nbytes, items, recipe, means, recipe.memory_limit)
    metadata = None if table is None else metadata_texts(table)
    with folder.draft(create=True) as draft:
        _add_items(draft, dataset.ids, metadata)
        if means.shards == 1 and means.workers is None:
            shards = _add_whole(draft, vectors, recipe, queries, share)
        else:
            pieces = _pieces(vectors.__getitem__, rows, dim)
            shards = add_shards(
                draft, pieces, means.shards, recipe, queries, means.workers or LocalWorkers(), share
            )
        _add_queries(draft, queries)
        draft.log.create(0)
        with folder.locked():
            check()
            folder.publish(draft, Content(dim, id_type, recipe, shards, uuid.uuid4().hex, sequence=0))


def compact(folder: Folder, snapshot: Snapshot, threads: int | None) -> None:
    """Publish the snapshot's items, with the writes that came after it in the new version's log."""
    old, id_type = snapshot.stored.content, snapshot.items.id_type
    rows = snapshot.rows_matching()
    means, shape = Means(threads, len(old.shards)), (len(rows), old.dim)
    limit = (
        memory.as_size(given)
        if (given := os.environ.get("ANNSERVE_MEMORY_LIMIT"))
        else old.recipe.memory_limit
    )
    with folder.draft() as draft:
        ids = id_column(snapshot.items, rows)
        some = _stored_metadata(snapshot, rows[memory.sampled(len(rows))])
        items = [size + _A_COMPACTED_ROW * len(rows) for size in memory.for_items(len(rows), ids, some)]
        share = _share(shape, 4 * len(rows) * old.dim, items, old.recipe, means, limit)
        _add_items(draft, ids, _stored_metadata(snapshot, rows))
        pieces = _pieces(lambda span: snapshot.vectors_at(rows[span]), *shape)
        if means.shards == 1:
            shards = _add_whole(draft, _joined(pieces, old.dim), old.recipe, snapshot.queries, share)
        else:
            shards = add_shards(
                draft, pieces, means.shards, old.recipe, snapshot.queries, LocalWorkers(), share
            )
        _add_queries(draft, snapshot.queries)
        draft.log.create(snapshot.sequence)
        # Most of the later writes are carried over before the lock is taken, so writers hardly wait.
        carried = _carry_over(folder, draft, old.lineage, snapshot.sequence)
        with folder.locked():
            _carry_over(folder, draft, old.lineage, carried)
            content = Content(old.dim, id_type, old.recipe, shards, old.lineage, snapshot.sequence)
            folder.publish(draft, content)


def _warn_if_too_few(queries: int, recall: float) -> None:
    if recall < 1 and 0 < queries < (needed := fewest_queries(recall)):
        logging.getLogger("annserve").warning(
            f"{queries:,} queries are too few to prove a recall of {recall:g}, so searches may have to be "
            f"exact, and slow. Give at least {needed:,}, and better a few thousand; or give none, to "
            "measure on held-out rows"
        )


def _share(
    shape: tuple[int, ...], size: int, items: Sequence[int], recipe: Recipe, means: Means, limit: int | None
) -> Share:
    """Or a refusal, before any training. `size` is the vectors' in bytes, and `items` from `for_items`."""
    (rows, dim), (reading, read) = shape, memory.for_reading(size)
    peak, held = max(reading + items[1], read + items[0]), read + items[1]
    load = Load(means.shards, -(-rows // means.shards), dim, recipe.method, peak, held)
    return (means.workers or LocalWorkers()).share(load, means.threads, limit)


def _pieces(read: Callable[[slice], NDArray[Any]], rows: int, dim: int) -> Iterator[NDArray[Any]]:
    return map(read, chunks(rows, dim) or [slice(0)])


def _joined(pieces: Iterator[NDArray[Any]], dim: int) -> NDArray[Any]:
    spool = Spool(dim, np.dtype(np.float32))
    for piece in pieces:
        spool.append(piece)
    return spool.finish()


def _stored_metadata(snapshot: Snapshot, rows: NDArray[np.int64]) -> Strings | None:
    return Strings.of_arrow(metadata_column(snapshot.items, rows)) if snapshot.has_metadata else None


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


def _add_queries(draft: Draft, queries: Queries) -> None:
    if queries is not None:
        draft.add({"queries": queries})


def _add_whole(
    draft: Draft, vectors: NDArray[Any], recipe: Recipe, queries: Queries, share: Share
) -> list[Shard]:
    """One shard, trained here on the vectors where they lie."""
    trained = train_within(vectors, recipe, queries, share.threads, memory.Allocator(share.spare, draft.path))
    with progress.step("Writing"):
        draft.add({shard_prefix(0) + name: array for name, array in trained.arrays.items()})
    return [Shard(len(vectors), trained.settings)]
