"""Every route of the API: what it does, who may call it, and where it runs."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pyarrow as pa
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from annserve import wire
from annserve.errors import DamagedIndexError, InvalidInputError, UnavailableError
from annserve.server import bodies, schema
from annserve.server.access import Right
from annserve.server.endpoint import Call, Handler, Operation, Reply, as_json
from annserve.server.searching import (
    check_answer_size,
    explain,
    search,
    search_batch,
    start_batch,
    start_search,
)
from annserve.threads import spans

ITEMS_AT_ONCE = 100
ROWS_COMPACTED_HERE = 1000  # these need no training, and take less time than starting a process

_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.json_(), pa.binary(), pa.large_binary())


def get(call: Call) -> Reply:
    """Fetch items by id, in the order asked for. Unknown ids are passed over."""
    snapshot = call.service.catalog.snapshot(call.name)
    check_answer_size(snapshot, len(call.request.ids), 1, with_vectors=True)
    return _items(snapshot.get(call.request.ids), call.request.encoding)


def list_items(call: Call) -> Reply:
    """List a page of the items that match a filter."""
    request: schema.List = call.request
    snapshot = call.service.catalog.snapshot(call.name)
    check_answer_size(snapshot, 1, request.limit, request.include_vectors)
    items = snapshot.list(
        request.filter, request.limit, request.after, include_vectors=request.include_vectors
    )
    return _items(items, request.encoding, next=items[-1]["id"] if len(items) == request.limit else None)


def _items(items: list[Any], encoding: str, **more: Any) -> Reply:
    if encoding == "base64":  # which is how JSON gets bytes
        items = [item | {"vector": item["vector"].tobytes()} if "vector" in item else item for item in items]
    return as_json({"items": bodies.joined(items[span] for span in spans(len(items), ITEMS_AT_ONCE)), **more})


def count(call: Call) -> Reply:
    """Count the items that match a filter."""
    return as_json(schema.Counted(call.service.catalog.snapshot(call.name).count(call.request.filter)))


def upsert(call: Call) -> Reply:
    """Add items, or replace them whole. All are stored durably, or none.

    The body may be an Arrow IPC stream with the columns `id`, `vector` and optionally `metadata`.
    """
    index = call.service.catalog.index(call.name)
    if index.backlogged:
        raise UnavailableError("writes are ahead of compaction; try again shortly", code="backlogged")
    if call.table is None:
        ids: list[int | str] = []
        metadata: list[schema.Metadata | None] = []

        def vector_of(item: schema.Item) -> list[float] | bytes:
            ids.append(item.id)
            metadata.append(item.metadata)
            return item.vector

        items = bodies.each(call.request.items, schema.Item, "items")
        vectors = bodies.to_matrix(map(vector_of, items), index.dim, "items[{}].vector")
        return as_json(schema.Counted(index.upsert(ids, vectors, metadata)))
    columns = bodies.columns(call.table, "id", "vector", optional="metadata")
    vectors = wire.read_vectors(columns["vector"], index.dim)
    return as_json(schema.Counted(index.upsert(columns["id"], vectors, _metadata(columns.get("metadata")))))


def _metadata(column: pa.Array | None) -> Any:
    """A column of structs or of JSON text."""
    if column is None:
        return None
    if pa.types.is_struct(column.type):
        return column.to_pylist()
    if column.type not in _TEXT:
        raise InvalidInputError(f"metadata must be structs or JSON text, not {column.type}", field="metadata")
    return _records(
        [b"null" if text is None else text for text in column.cast(pa.large_binary()).to_pylist()]
    )


def _records(texts: list[Any]) -> list[schema.Metadata | None]:
    return list(bodies.each(texts, schema.Metadata | None, "metadata"))


def set_metadata(call: Call) -> Reply:
    """Replace items' metadata and keep their vectors."""
    request: schema.SetMetadata = call.request
    index = call.service.catalog.index(call.name)
    return as_json(schema.Counted(index.set_metadata(request.ids, _records(request.metadata))))


def delete(call: Call) -> Reply:
    """Delete items by id or by filter. Unknown ids are passed over."""
    request: schema.Delete = call.request
    return as_json(
        schema.Counted(call.service.catalog.index(call.name).delete(request.ids, filter=request.filter))
    )


def compact(call: Call) -> Reply:
    """Fold pending writes into the index now, and answer when that is done."""
    index = call.service.catalog.index(call.name)
    if len(index) <= ROWS_COMPACTED_HERE:
        return as_json(schema.Compacted(index.compact()))

    def when_idle() -> dict[str, Any]:
        while (state := index.info())["compacting"] and not call.service.stopped.wait(0.1):
            pass
        if call.service.stopped.is_set():
            raise UnavailableError("the server is stopping; the writes are safe, and still pending")
        return state

    when_idle()  # a compaction that is already running may lack the latest writes
    # Training runs in a child process, which takes neither the interpreter nor the memory of this one.
    if (compacted := index.compact(wait=False)) and (cause := when_idle()["compaction_failure"]):
        raise UnavailableError(f"the compaction failed: {cause}", code="compaction_failed")
    return as_json(schema.Compacted(compacted))


def create(call: Call) -> Reply:
    """Create an empty index."""
    request: schema.Create = call.request
    call.service.catalog.create(call.name, request.dim, request.metric, request.target_recall)
    call.service.auditor.forget(call.name)
    return as_json(call.service.info(call.name), 201)


def drop(call: Call) -> Reply:
    """Delete an index and its files."""
    call.service.catalog.drop(call.name)
    call.service.auditor.forget(call.name)
    return as_json(schema.Status("dropped"))


def info(call: Call) -> Reply:
    """Describe an index, with its calibration and its live recall."""
    return as_json(call.service.info(call.name))


def list_indexes(call: Call) -> Reply:
    """Describe every index."""
    infos = call.service.infos()
    return as_json(
        {
            "indexes": [info for info in infos if "rows" in info],
            "unserved": [info for info in infos if "rows" not in info],
        }
    )


def metrics(call: Call) -> Reply:
    """Prometheus metrics, over all workers."""
    return 200, CONTENT_TYPE_PLAIN_0_0_4.encode(), call.service.metrics.exposition(call.service.infos())


def healthz(call: Call) -> Reply:
    """Whether the process answers at all."""
    return as_json(schema.Status("ok"))


def readyz(call: Call) -> Reply:
    """Whether the indexes are open and the kernels loaded."""
    if not call.service.loaded:
        raise UnavailableError("the indexes are still being opened", code="starting")
    if not call.service.catalog.usable:
        raise DamagedIndexError("no index could be opened; the server's log says why")
    return as_json(schema.Status("ready"))


async def _at_once(handle: Handler, call: Call) -> Reply:
    return handle(call)


def _in(lane: str) -> Callable[[Handler, Call], Awaitable[Reply]]:
    return lambda handle, call: getattr(call.service.lanes, lane).run(handle, call)


def _by_size(handle: Handler, call: Call) -> Awaitable[Reply]:
    size = call.request.limit if isinstance(call.request, schema.List) else len(call.request.ids)
    return _in("light" if size <= 1000 else "heavy")(handle, call)


_read = partial(Operation, right=Right.READ)
_write = partial(Operation, right=Right.WRITE, start=_in("writes"))
_AT = "POST /indexes/{name}/"

SEARCH = _read(_AT + "search", search, schema.Search, schema.Results, start=start_search)
OPERATIONS = [
    SEARCH,
    _read(
        _AT + "search/batch",
        search_batch,
        schema.Batch,
        schema.BatchResults,
        start=start_batch,
        arrow_options=schema.SearchOptions,
    ),
    _read(_AT + "explain", explain, schema.Explain, schema.Explanation, start=_in("slow")),
    _read(_AT + "get", get, schema.Get, schema.Items, start=_by_size),
    _read(_AT + "list", list_items, schema.List, schema.Page, start=_by_size),
    _read(_AT + "count", count, schema.Count, schema.Counted, start=_in("light")),
    _read("GET /indexes/{name}", info, None, schema.Info, start=_in("light")),
    _read("GET /indexes", list_indexes, None, schema.Indexes, start=_in("light")),
    _read("GET /metrics", metrics, None, str, start=_in("light")),
    _write("PUT /indexes/{name}", create, schema.Create, schema.Info, status=201),
    _write(_AT + "upsert", upsert, schema.Upsert, schema.Counted, arrow_options=schema.Empty),
    _write(_AT + "set_metadata", set_metadata, schema.SetMetadata, schema.Counted),
    _write(_AT + "delete", delete, schema.Delete, schema.Counted),
    _write(_AT + "compact", compact, schema.Empty, schema.Compacted, start=_in("compactions")),
    _write("DELETE /indexes/{name}", drop, None, schema.Status),
    Operation("GET /healthz", healthz, None, schema.Status, right=Right.NONE, start=_at_once),
    Operation("GET /readyz", readyz, None, schema.Status, right=Right.NONE, start=_at_once),
]
