"""An index on a server. `annserve.Index` documents the methods."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypedDict
from urllib.parse import quote

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve import limits, wire
from annserve.client.connection import Connection
from annserve.counts import as_count
from annserve.errors import ConflictError, InvalidInputError
from annserve.index import arguments, filters
from annserve.index.filters import Filter
from annserve.metric import Metric
from annserve.results import NO_METADATA, Hit, Hits, Id, Item
from annserve.threads import spans
from annserve.vectors import as_vectors

_PART_BYTES = limits.BODY_BYTES // 2  # leaves room for a filter and the framing
_ITEMS_A_PAGE = 1000  # even the largest items then fit in an answer


class _Results(msgspec.Struct):
    results: list[Hit]
    version: int


class _Item(TypedDict, total=False):
    id: Id
    vector: bytearray
    metadata: dict[str, Any]


class _Page(msgspec.Struct):
    items: list[_Item]
    next: Id | None = None


class RemoteIndex:
    """Calls too large for one request are split. Each part of a write is then all or nothing by itself."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self.route = f"/indexes/{quote(name, safe='').replace('.', '%2E')}"
        self._connection = connection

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
    ) -> Hits:
        """The server chooses its own `threads`."""
        queries, options = as_vectors(queries), _options(k, recall, effort, filter) | {"exact": bool(exact)}
        if threads is not None:
            as_count(threads, "threads")
        if queries.ndim == 1:
            return self._search_one({"vector": queries.tobytes(), **options})
        size = min(limits.BATCH, limits.HITS // options["k"], _PART_BYTES // (4 * queries.shape[1]))
        notes = msgspec.json.encode(options)
        tables = []
        for span in spans(len(queries), size) or [slice(0)]:
            body = wire.write_table({"vector": wire.vector_column(queries[span])}, options=notes)
            tables.append(
                pa.ipc.open_stream(self._connection.arrow(f"{self.route}/search/batch", body)).read_all()
            )
        return self._joined(tables)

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
        options = _options(k, recall, effort, filter)
        return self._search_one({"id": arguments.as_id(id, "id"), "exact": bool(exact), **options})

    def explain(
        self,
        query: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        effort: float | None = None,
        filter: Filter | None = None,
    ) -> dict[str, Any]:
        if (query := as_vectors(query)).ndim != 1:
            raise InvalidInputError("explain takes one query", field="vector")
        return dict(self._post("explain", vector=query.tobytes(), **_options(k, recall, effort, filter)))

    def get(self, ids: Any) -> builtins.list[Item]:
        ids = arguments.as_id_list(ids)
        pages = (self._page("get", ids=ids[span]) for span in spans(len(ids), _ITEMS_A_PAGE))
        return [_item(item) for page in pages for item in page.items]

    def list(
        self,
        filter: Filter | None = None,
        limit: int = 100,
        after: Id | None = None,
        *,
        include_vectors: bool = False,
    ) -> builtins.list[Item]:
        limit = as_count(limit, "limit")
        after = None if after is None else arguments.as_id(after, "after")
        items: builtins.list[Item] = []
        while wanted := min(limit - len(items), _ITEMS_A_PAGE):
            page = self._page(
                "list", filter=_filter(filter), limit=wanted, after=after, include_vectors=include_vectors
            )
            items += map(_item, page.items)
            if (after := page.next) is None:
                break
        return items

    def count(self, filter: Filter | None = None) -> int:
        return self._counted("count", filter=_filter(filter))

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def info(self) -> dict[str, Any]:
        return dict(self._connection.json("GET", self.route))

    @property
    def dim(self) -> int:
        return int(self.info()["dim"])

    @property
    def metric(self) -> Metric:
        return Metric(self.info()["metric"])

    @property
    def version(self) -> int:
        return int(self.info()["version"])

    def upsert(self, ids: Any, vectors: Any, metadata: Any = None) -> int:
        info = self.info()  # so that a bad row in a late part is refused before the first is sent
        ids, vectors, texts = arguments.as_batch(ids, vectors, metadata, info["dim"], Metric(info["metric"]))
        columns = {"id": ids, "vector": wire.vector_column(vectors)}
        if texts is not None:
            columns["metadata"] = pa.array(texts, pa.large_binary(), size=len(texts))
        for part in _parts(pa.table(columns)):
            self._connection.arrow(f"{self.route}/upsert", wire.write_table(wire.whole_columns(part)))
        return len(ids)

    def set_metadata(self, ids: Any, metadata: Any) -> int:
        ids = arguments.as_id_list(ids)
        placeholders = np.ones((len(ids), 1), np.float32)  # the ids and metadata are checked as for an upsert
        ids, _, texts = arguments.as_batch(ids, placeholders, metadata, 1, Metric.L2)
        entries = pa.array([NO_METADATA] * len(ids) if texts is None else [*texts], pa.large_binary())
        return sum(
            self._counted(
                "set_metadata",
                ids=part["id"].to_pylist(),
                metadata=[*map(msgspec.Raw, part["text"].to_pylist())],
            )
            for part in _parts(pa.table({"id": ids, "text": entries}))
        )

    def delete(self, ids: Any = None, *, filter: Filter | None = None) -> int:
        if ids is None or filter is not None:
            return self._counted("delete", ids=None if ids is None else [], filter=_filter(filter))
        ids = arguments.as_id_list(ids)
        return sum(self._counted("delete", ids=ids[span]) for span in spans(len(ids), limits.BATCH))

    def compact(self) -> bool:
        return bool(self._connection.json("POST", f"{self.route}/compact", patient=True)["compacted"])

    def drop(self) -> None:
        self._connection.json("DELETE", self.route)

    def close(self) -> None:
        """Nothing to do: the connections are the client's."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<annserve.RemoteIndex {self.name!r}>"

    def _post(self, action: str, **body: Any) -> Any:
        return self._connection.json("POST", f"{self.route}/{action}", body)

    def _page(self, action: str, **body: Any) -> _Page:
        body["encoding"] = "base64"
        page: _Page = self._connection.json("POST", f"{self.route}/{action}", body, answer=_Page)
        return page

    def _counted(self, action: str, **body: Any) -> int:
        return int(self._post(action, **body)["count"])

    def _search_one(self, body: dict[str, Any]) -> Hits:
        answer: _Results = self._connection.json("POST", f"{self.route}/search", body, answer=_Results)
        hits = answer.results
        ids = [hit.id for hit in hits]
        metadata = [bytes(hit.metadata) for hit in hits]
        return Hits.of(
            ids, [hit.distance for hit in hits], metadata, _StoredVectors(self, ids), answer.version
        )

    def _joined(self, tables: Sequence[pa.Table]) -> Hits:
        """The answers to a batch's parts. If rows came or went between them, the shortest lists decide."""
        width = min(int(table.schema.metadata[b"width"]) for table in tables)
        ids, distances, metadata = [], [], []
        for table in tables:
            columns = wire.whole_columns(table)
            if width < int(table.schema.metadata[b"width"]):
                columns = {
                    name: pa.array([row[:width] for row in c.to_pylist()], c.type)
                    for name, c in columns.items()
                }
            ids.append(wire.read_ids(columns["id"].flatten()).reshape(len(table), width))
            distances.append(np.from_dlpack(columns["distance"].flatten()).reshape(len(table), width))
            metadata.append(columns["metadata"].flatten() if "metadata" in columns else None)
        texts = None
        if any(part is not None for part in metadata):
            texts = [
                text
                for part, found in zip(metadata, ids, strict=True)
                for text in (
                    [NO_METADATA] * found.size if part is None else part.view(pa.binary()).to_pylist()
                )
            ]
        found = np.concatenate(ids)
        version = int(tables[-1].schema.metadata[b"version"])
        return Hits.of(found, np.concatenate(distances), texts, _StoredVectors(self, found.ravel()), version)


class _StoredVectors:
    """The vectors of some hits, fetched if NumPy ever asks for them."""

    def __init__(self, index: RemoteIndex, ids: Any) -> None:
        self._index, self._ids = index, ids

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]:
        distinct = list(set(self._ids))
        vectors = {item["id"]: item["vector"] for item in self._index.get(distinct)}
        if len(vectors) < len(distinct):
            raise ConflictError("some of these hits have been deleted since the search; search again")
        return (
            np.array([vectors[id] for id in self._ids])
            if vectors
            else np.empty((0, self._index.dim), np.float32)
        )


def _options(k: int, recall: float | None, effort: float | None, filter: Filter | None) -> dict[str, Any]:
    recall, effort = arguments.as_knobs(recall, effort)
    return {
        "k": as_count(k, "k", limits.K),
        "recall": recall,
        "effort": effort,
        "filter": _filter(filter),
    }


def _filter(filter: Filter | None) -> msgspec.Raw | None:
    return None if filter is None else msgspec.Raw(filters.canonical(filter))


def _item(sent: Any) -> Item:
    if "vector" in sent:
        sent["vector"] = np.frombuffer(sent["vector"], "<f4")
    item: Item = sent
    return item


def _parts(table: pa.Table) -> Iterator[pa.Table]:
    """Slices that each fit in a request."""
    for span in spans(len(table), limits.BATCH):
        part = table[span]
        if part.nbytes <= _PART_BYTES or len(part) == 1:
            yield part
        else:
            yield from _parts(part[: len(part) // 2])
            yield from _parts(part[len(part) // 2 :])
