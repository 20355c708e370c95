"""The functions that make and open indexes. Each imports what it needs, so `import annserve` is quick."""

from __future__ import annotations

import itertools
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from annserve.errors import ConflictError, InvalidInputError

if TYPE_CHECKING:
    from collections.abc import Iterable

    import numpy as np
    from numpy.typing import NDArray

    from annserve.build.workers import Workers
    from annserve.datasets import Dataset
    from annserve.index.index import Index
    from annserve.index.snapshot import Snapshot
    from annserve.storage.folder import Folder

Location = str | os.PathLike[str]


def open(path: Location, *, auto_compact: bool = True) -> Index:
    """Open an index and verify its checksums.

    With `auto_compact`, a write that makes compaction due starts it in a child process.
    """
    from annserve.index.index import Index

    return Index(_folder(path), rebuild, auto_compact=auto_compact)


def build(
    source: Any,
    path: Location | None = None,
    *,
    metric: str | None = None,
    ids: Any = None,
    metadata: Any = None,
    target_recall: float = 0.95,
    method: str = "clique",
    queries: Any = None,
    vector_column: str | None = None,
    id_column: str | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    shards: int = 1,
    workers: Workers | None = None,
    seed: int = 0,
    discard_writes: bool = False,
    auto_compact: bool = True,
) -> Index:
    """Build an index, publish it at `path` (by default indexes/NAME), and open it.

    `source` is an array, a table, one or more files, a folder, or a known name such as "sift1m". `queries`,
    an array or a file, are examples to measure recall on in place of held-out rows. An index already at
    `path` is replaced, unless it has taken writes and `discard_writes` is not set. With no `path`, data in
    memory gets a new folder each time.

    The build and its compactions keep within `memory_limit`, such as "2GB", or refuse to start. `shards` are
    built by local processes, or by `workers` such as `annserve.cluster.RayWorkers(address)`.
    """
    from annserve import limits
    from annserve.build import job, memory
    from annserve.counts import as_count
    from annserve.index.arguments import as_recall
    from annserve.storage.manifest import Recipe

    target_recall = as_recall(target_recall, "target_recall")
    seed = as_count(seed, "seed", most=2**31 - 1, least=0)
    threads = None if threads is None else as_count(threads, "threads")
    means = job.Means(threads, as_count(shards, "shards", limits.SHARDS), workers)
    limit = None if memory_limit is None else memory.as_size(memory_limit)
    if path is not None:
        _folder(path).check_replaceable(discard_writes)  # before a long read
    dataset = _dataset(source, ids, metadata, metric, vector_column, id_column, limit)
    folder = _folder(_default_path(dataset.name, reusable=_is_files(source)) if path is None else path)
    recipe = Recipe(dataset.metric.value, method, target_recall, seed, limit)
    examples = None if queries is None else _queries(queries, dataset)
    job.build(folder, dataset, recipe, examples, means, lambda: folder.check_replaceable(discard_writes))
    return open(folder.path, auto_compact=auto_compact)


def create(
    path: Location, dim: int, metric: str = "l2", *, target_recall: float = 0.95, auto_compact: bool = True
) -> Index:
    """Make an empty index, ready for writes."""
    import numpy as np

    from annserve import limits
    from annserve.build import job
    from annserve.counts import as_count
    from annserve.datasets import Dataset
    from annserve.index.arguments import as_recall
    from annserve.metric import Metric
    from annserve.storage.manifest import Recipe

    folder = _folder(path)
    recipe = Recipe(Metric(metric).value, "clique", as_recall(target_recall, "target_recall"), seed=0)
    nothing = Dataset(folder.path.name, np.empty((0, as_count(dim, "dim", limits.DIMENSION)), np.float32))

    def check() -> None:
        if folder.holds_index():
            raise ConflictError(f"an index already exists at {folder.path}", code="index_exists")

    job.build(folder, nothing, recipe, None, job.Means(), check)
    return open(folder.path, auto_compact=auto_compact)


def drop(path: Location) -> None:
    """Remove an index, even one that is too damaged to open."""
    _folder(path).drop()


def restore(backup: Location, path: Location, *, discard_writes: bool = False) -> None:
    """Publish a backup at `path`. Processes that have the index open there follow it."""
    from annserve.storage.copying import copy_index

    copy_index(_folder(backup), _folder(path), discard_writes=discard_writes)


def is_index(path: Location) -> bool:
    """Whether the folder holds an index, sound or damaged."""
    return _folder(path).holds_index()


def refuse_indexes(sources: Iterable[Location]) -> None:
    """An index's folder, given as data, would otherwise be read as a folder of JSON files."""
    for source in sources:
        if Path(source).is_dir() and is_index(source):
            raise InvalidInputError(
                f"{source} is an index, not data; give the file that `annserve export` makes of it"
            )


def rebuild(folder: Folder, snapshot: Snapshot, threads: int | None) -> None:
    """What an Index calls to compact itself."""
    from annserve.build import job

    job.compact(folder, snapshot, threads)


def _folder(path: Location) -> Folder:
    from annserve.storage.folder import Folder

    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InvalidInputError(f"an index's path is a folder's name, not {path!r:.60}", field="path")
    return Folder(path)


def _default_path(name: str, *, reusable: bool) -> Path:
    """Data in memory has no name of its own, and an index that is still open would follow its replacement."""
    numbered = (Path("indexes", f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(path for path in numbered if reusable or not path.exists())


def _dataset(
    source: Any,
    ids: Any,
    metadata: Any,
    metric: str | None,
    vector_column: str | None,
    id_column: str | None,
    limit: int | None,
) -> Dataset:
    from annserve import datasets
    from annserve.build.memory import check_items_read

    if isinstance(source, datasets.Dataset):
        if any(x is not None for x in (ids, metadata, vector_column, id_column)) or metric not in (
            None,
            source.metric,
        ):
            raise InvalidInputError("a Dataset brings its own ids, metadata and metric")
        return source
    if not _is_files(source):
        return datasets.from_memory(
            source, ids, metadata, metric=metric, vector_column=vector_column, id_column=id_column
        )
    if ids is not None or not (metadata is None or _is_location(metadata)):
        raise InvalidInputError("with files as the source, ids come from id_column and metadata from a file")
    refuse_indexes([source] if _is_location(source) else source)
    return datasets.read(
        source,
        vector_column=vector_column,
        id_column=id_column,
        metadata=metadata,
        metric=metric,
        watch=partial(check_items_read, limit),
    )


def _queries(queries: Any, dataset: Dataset) -> NDArray[np.float32]:
    import numpy as np

    from annserve import datasets
    from annserve.vectors import as_vectors, check_rows

    values = datasets.read_queries(queries) if _is_location(queries) else queries
    try:
        examples = np.atleast_2d(as_vectors(values, dataset.vectors.shape[1]))
        check_rows(examples, dataset.metric)
    except InvalidInputError as error:
        raise InvalidInputError(f"the queries: {error}", code=error.code, field="queries") from None
    return examples


def _is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_files(source: Any) -> bool:
    return _is_location(source) or (
        isinstance(source, list | tuple) and bool(source) and all(map(_is_location, source))
    )
