"""An open index, as users see it."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from annserve.counts import as_count
from annserve.errors import AnnserveError
from annserve.index import compaction, writes
from annserve.index.filters import Filter
from annserve.index.follower import Follower
from annserve.index.shards import OpenEngine, open_here
from annserve.index.snapshot import Snapshot
from annserve.metric import Metric
from annserve.results import Hits, Id, Item
from annserve.storage.copying import copy_index
from annserve.storage.folder import Folder
from annserve.storage.log import Write


class Index:
    """Made by `annserve.open`, `build` and `create`.

    Every call sees every write acknowledged before it, by any process, and answers from one version.
    An index may be shared between threads and carried across a fork.
    """

    def __init__(
        self,
        folder: Folder,
        rebuild: compaction.Rebuild,
        *,
        auto_compact: bool,
        open_engine: OpenEngine = open_here,
    ) -> None:
        self.path: Path = folder.path
        self.name = folder.path.name
        self._folder = folder
        self._rebuild = rebuild
        self._auto_compact = auto_compact
        self._follower = Follower(folder, open_engine)
        self._compactor = compaction.Compactor(folder)

    # Reading

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        effort: float | None = None,
        filter: Filter | None = None,
        exact: bool = False,
        threads: int | None = None,
        memory: bool = True,
    ) -> Hits:
        """The min(k, matching rows) nearest items to one query (d,) or to each of many (n, d).

        `recall` picks the effort from the curve measured at build; `effort` sets it, with 1.0 the default.
        `exact` compares every matching row. `memory=False` leaves the clique memory out.
        """
        return self._follower.current().search(queries, k, recall, effort, filter, exact, threads, memory)

    def search_id(
        self,
        id: Id,
        k: int = 10,
        *,
        recall: float | None = None,
        effort: float | None = None,
        filter: Filter | None = None,
        exact: bool = False,
    ) -> Hits:
        """The nearest items to a stored one, which is left out of its own answer."""
        return self.snapshot().search_id(id, k, recall=recall, effort=effort, filter=filter, exact=exact)

    def explain(
        self,
        query: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        effort: float | None = None,
        filter: Filter | None = None,
        memory: bool = True,
    ) -> dict[str, Any]:
        """The parts that a search opens, round by round, and how many rows it compares."""
        return self.snapshot().explain(query, k, recall=recall, effort=effort, filter=filter, memory=memory)

    def get(self, ids: Any) -> builtins.list[Item]:
        """The id, vector and metadata of each item, in the order asked for. Unknown ids are passed over."""
        return self.snapshot().get(ids)

    def list(
        self,
        filter: Filter | None = None,
        limit: int = 100,
        after: Id | None = None,
        *,
        include_vectors: bool = False,
    ) -> builtins.list[Item]:
        """A page of the matching items, by increasing id. The next page is `after` this one's last id."""
        return self.snapshot().list(filter, limit, after, include_vectors=include_vectors)

    def count(self, filter: Filter | None = None) -> int:
        return self.snapshot().count(filter)

    def __len__(self) -> int:
        return len(self.snapshot())

    def __bool__(self) -> bool:
        return True

    def snapshot(self) -> Snapshot:
        """The index as it is now, for several reads that must agree. Later writes do not change it."""
        return self._follower.current()

    def fresh(self) -> Snapshot | None:
        """`snapshot()` if that would neither wait nor read the disk, else None. For event loops."""
        return self._follower.fresh()

    @property
    def dim(self) -> int:
        return self.snapshot().dim

    @property
    def metric(self) -> Metric:
        return self.snapshot().metric

    @property
    def version(self) -> int:
        """Counts the folder's builds and compactions."""
        return self._follower.settled().version

    @property
    def refused(self) -> str | None:
        """If the folder's version is damaged, what is wrong. The last sound one answers meanwhile."""
        self.snapshot()
        return self._follower.refused

    def info(self) -> dict[str, Any]:
        """What the index holds, and the recall measured on it, as plain JSON."""
        snapshot = self._follower.settled()
        return {
            "name": self.name,
            "version": snapshot.version,
            "created": snapshot.stored.manifest.created,
            "rows": len(snapshot),
            "dim": snapshot.dim,
            "metric": snapshot.metric.value,
            "id_type": snapshot.items.id_type,
            "bytes": snapshot.stored.size(),
            "shards": len(snapshot.stored.content.shards),
            "pending": snapshot.pending,
            "deleted": snapshot.deleted,
            "compacting": not self._follower.refused and self._compactor.running,
            "compaction_failure": self._compactor.failure,
            "refused": self._follower.refused,
            **snapshot.engine.describe(),
        }

    # Writing. Each call is all or nothing, and on disk when it returns.

    def upsert(self, ids: Any, vectors: Any, metadata: Any = None) -> int:
        """Add items, or replace them whole. Returns how many were written."""
        return self._write(lambda snapshot: writes.upsert(snapshot, ids, vectors, metadata))

    def set_metadata(self, ids: Any, metadata: Any) -> int:
        """Replace the metadata of stored items, and keep their vectors."""
        return self._write(lambda snapshot: writes.set_metadata(snapshot, ids, metadata))

    def delete(self, ids: Any = None, *, filter: Filter | None = None) -> int:
        """Remove items by id or by filter. Returns how many there were."""
        return self._write(lambda snapshot: writes.delete(snapshot, ids, filter))

    def _write(self, plan: Callable[[Snapshot], builtins.list[Write]]) -> int:
        written = self._follower.write(plan)
        with suppress(AnnserveError):  # the write stands, whatever has become of the folder since
            self._compact_if_due()
        return written

    # Upkeep

    def compact(self, *, wait: bool = True, if_due: bool = False, threads: int | None = None) -> bool:
        """Build a new version with the pending writes folded in, and measure its recall.

        Searches and writes go on meanwhile. With `wait=False`, a child process does the work.
        Returns False if there was nothing to do.
        """
        if threads is not None:
            threads = as_count(threads, "threads")
        if wait:
            return compaction.compact(self._follower, self._rebuild, threads, if_due=if_due)
        snapshot = self._follower.settled()
        if needed := compaction.is_needed(snapshot, if_due=if_due):
            self._compactor.start()
        return needed

    @property
    def compaction_due(self) -> bool:
        return compaction.is_due(self.snapshot()) and not self._follower.loading

    @property
    def backlogged(self) -> bool:
        """Whether writers should wait for compaction to catch up. It is started if none is running."""
        if not compaction.is_backlogged(self.snapshot()):
            return False
        self._compact_if_due()
        return True

    def _compact_if_due(self) -> None:
        if self._auto_compact and self.compaction_due:
            self._compactor.start_if_idle()

    def export(self, file: str | os.PathLike[str]) -> int:
        """Write every item to a Parquet file that `build` reads back. Returns how many."""
        from annserve.index.export import export  # which loads Arrow

        return export(self.snapshot(), Path(file))

    def backup(self, path: str | os.PathLike[str], *, discard_writes: bool = False) -> None:
        """Copy the index, pending writes too, to a folder that opens like any other. Nothing has to stop."""
        copy_index(self._folder, Folder(path), discard_writes=discard_writes)

    def drop(self) -> None:
        """Remove the index from the disk."""
        self.close()
        self._folder.drop()

    def close(self) -> None:
        """Stop a background compaction that this object started. No write depends on this call."""
        self._compactor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<annserve.Index {str(self.path)!r}>"
