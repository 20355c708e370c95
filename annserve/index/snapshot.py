"""An index at one moment: one version and some number of later writes. Every read comes from one of these."""

from __future__ import annotations

import builtins
import copy
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from annserve import limits
from annserve.counts import as_count
from annserve.errors import InvalidInputError, NotFoundError
from annserve.index import filters
from annserve.index.aliases import Mask, Rows
from annserve.index.arguments import as_id, as_id_list, as_knobs
from annserve.index.filters import Filter
from annserve.index.ids import ABSENT
from annserve.index.items import Items
from annserve.index.shards import OpenEngine, open_here
from annserve.metric import Metric
from annserve.results import Hits, Id, Item
from annserve.storage.log import Write
from annserve.storage.version import Version
from annserve.vectors import as_vectors, check_rows

_FLOAT32 = np.dtype(np.float32)
_REMEMBERED_FILTERS = 32


class _Match:
    """The rows that a filter keeps, and the engine's form of them once a search has needed it."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.selection: Any = None  # of the type that this engine makes


class Snapshot:
    """Immutable, and safe to share between threads. Index documents the methods that it shares."""

    def __init__(self, stored: Version, open_engine: OpenEngine = open_here) -> None:
        """The version as it was built, verified."""
        arrays, content = stored.item_arrays(), stored.content
        self.stored = stored
        self.version = stored.manifest.version
        self.sequence = content.sequence  # the last write that this includes
        self.dim = content.dim
        self.target_recall = content.recipe.target_recall
        self.queries = arrays.get("queries")  # those given to calibrate on
        self.engine = open_engine(stored)
        self.metric = Metric(content.recipe.metric)
        self._hold(Items(arrays, content.rows, content.id_type))

    def _hold(self, items: Items) -> None:
        self.items = items
        self.pending = items.pending.count
        self.deleted = items.deleted
        self.has_metadata = items.has_metadata
        self.ids_at = items.ids_at
        self.metadata_at = items.metadata_at
        self._unfiltered = _Match(items.live)
        self._matches: dict[bytes, _Match] = {}

    def after(self, writes: builtins.list[Write]) -> Self:
        if not writes:
            return self
        other = copy.copy(self)
        other.sequence += len(writes)
        if added := b"".join(write.vectors for write in writes if write.vectors):
            other.engine = self.engine.extended(np.frombuffer(added, _FLOAT32).reshape(-1, self.dim))
        other._hold(self.items.after(writes))
        return other

    def search(
        self,
        queries: Any,
        k: int = 10,
        recall: float | None = None,
        effort: float | None = None,
        filter: Filter | None = None,
        exact: bool = False,
        threads: int | None = None,
        memory: bool = True,
    ) -> Hits:
        # The engine may need only microseconds, so arguments that are fine as they are cost no call.
        if not (
            type(queries) is np.ndarray
            and queries.dtype is _FLOAT32
            and 0 < queries.ndim < 3
            and queries.shape[-1] == self.dim
            and queries.flags.c_contiguous
        ):
            queries = as_vectors(queries, self.dim)
        if type(k) is not int or not 0 < k <= limits.K:
            k = as_count(k, "k", limits.K)
        if recall is not None or effort is not None:
            recall, effort = as_knobs(recall, effort)
        if threads is not None and (type(threads) is not int or threads < 1):
            threads = as_count(threads, "threads")
        selection = None if filter is None and not self.deleted else self._selection(filter)
        rows, distances = self.engine.search(queries, k, recall, effort, exact, selection, threads, memory)
        return Hits(self, rows, distances)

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
        k = as_count(k, "k", limits.K)
        recall, effort = as_knobs(recall, effort)
        own = self.rows_of([as_id(id, "id")])
        query = self.vectors_at(own)[0]
        rows, distances = self.engine.search(query, k + 1, recall, effort, exact, self._selection(filter))
        others = rows != own[0]
        return Hits(self, rows[others][:k], distances[others][:k])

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
        query = as_vectors(query, self.dim)
        if query.ndim != 1:
            raise InvalidInputError("explain takes one query", field="vector")
        check_rows(query[None], self.metric, lambda row: "the query")
        k = as_count(k, "k", limits.K)
        return self.engine.explain(query, k, *as_knobs(recall, effort), self._selection(filter), memory)

    def get(self, ids: Any) -> builtins.list[Item]:
        rows = self.items.find(as_id_list(ids))
        return self._read(rows[rows != ABSENT], include_vectors=True)

    def list(
        self,
        filter: Filter | None = None,
        limit: int = 100,
        after: Id | None = None,
        *,
        include_vectors: bool = False,
    ) -> builtins.list[Item]:
        limit = as_count(limit, "limit")
        if after is not None:
            after = as_id(after, "after")
            self.items.check_type([after], "after")
        return self._read(self.items.page(self._match(filter).mask, limit, after), include_vectors)

    def count(self, filter: Filter | None = None) -> int:
        return len(self) if filter is None else int(np.count_nonzero(self._match(filter).mask))

    def __len__(self) -> int:
        return len(self.items)

    def __bool__(self) -> bool:
        return True

    def rows_of(self, ids: builtins.list[Any]) -> Rows:
        """The rows of ids that have to exist."""
        rows = self.items.find(ids)
        if len(unknown := np.flatnonzero(rows == ABSENT)):
            raise NotFoundError(
                f"no item has the id {ids[unknown[0]]!r:.60}", code="id_not_found", field="id"
            )
        return rows

    def rows_matching(self, filter: Filter | None = None) -> Rows:
        return np.flatnonzero(self._match(filter).mask)

    def vectors_at(self, rows: Rows) -> NDArray[np.float32]:
        return self.engine.vectors(rows)

    def _read(self, rows: Rows, include_vectors: bool) -> builtins.list[Item]:
        ids, metadata = self.ids_at(rows).tolist(), map(msgspec.json.decode, self.metadata_at(rows))
        if not include_vectors:
            return [Item(id=id, metadata=record) for id, record in zip(ids, metadata, strict=True)]
        columns = zip(ids, self.vectors_at(rows), metadata, strict=True)
        return [Item(id=id, vector=vector, metadata=record) for id, vector, record in columns]

    def _match(self, filter: Filter | None) -> _Match:
        if filter is None:
            return self._unfiltered
        text = filters.canonical(filter)
        match = self._matches.get(text)
        if match is None:
            match = _Match(self.items.matching(filters.parse(text)))
            for old in [*self._matches][: 1 - _REMEMBERED_FILTERS]:
                self._matches.pop(old, None)
            self._matches[text] = match
        return match

    def _selection(self, filter: Filter | None) -> Any:
        if not self.deleted and (filter is None or (type(filter) is dict and not filter)):
            return None
        match = self._match(filter)
        if match.selection is None:
            match.selection = self.engine.select(match.mask)
        return match.selection
