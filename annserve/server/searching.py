"""The search routes.

Handing a search to a thread costs several times the search, but one slow search on the event loop stalls
everybody. So a search runs on the loop only if one with the same options, on the same snapshot, has just been
seen to be quick. That needs no knowledge of what the engine finds slow.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve import limits, wire
from annserve.errors import InvalidInputError, LimitError
from annserve.index import filters
from annserve.index.arguments import as_id
from annserve.index.columns import id_column, metadata_column
from annserve.index.snapshot import Snapshot
from annserve.results import Hits, hit_lists
from annserve.server import bodies, schema
from annserve.server.endpoint import Call, Handler, Reply, as_json, failure
from annserve.server.live_recall import Sample
from annserve.threads import spans, usable_cpus

QUICK_SECONDS = 0.001
SLOW_SECONDS = 0.005
HITS_AT_ONCE = 2000  # are encoded, so that no single call holds the interpreter for long


async def start_search(handle: Handler, call: Call) -> Reply:
    lanes = call.service.lanes
    answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    if search_on_loop(call, lambda _, reply: None if answered.cancelled() else answered.set_result(reply)):
        return await answered
    slow = call.request.exact if call.expected is None else call.expected > SLOW_SECONDS
    return await (lanes.slow if slow else lanes.light).run(handle, call)


def search_on_loop(call: Call, done: Callable[[Call, Reply], Any]) -> bool:
    """Have the search answered at the end of this turn of the loop, if it is known to be quick."""
    request, lanes = call.request, call.service.lanes
    call.kind = (
        (request.k, request.recall, request.effort, request.exact, request.max_distance),
        (request.include_vectors, request.vector is None, request.id is None),
        None if request.filter is None else filters.canonical(request.filter),
    )
    index = call.service.catalog.opened.get(call.name)
    if index is None or (snapshot := index.fresh()) is None:
        return False
    seconds = call.expected = lanes.timings.last(snapshot, call.kind)
    quick = seconds is not None and seconds < QUICK_SECONDS
    if quick and lanes.loop.take(_search_group, (snapshot, call.kind), call, seconds or 0, done):
        call.snapshot = snapshot
        return True
    return False


def search(call: Call) -> Reply:
    """Find the nearest items to one vector."""
    request: schema.Search = call.request
    snapshot = call.snapshot or call.service.catalog.snapshot(call.name)
    check_answer_size(snapshot, 1, request.k, request.include_vectors)
    started = perf_counter()
    by_id = _by_id(request)
    find: Any = snapshot.search_id if by_id else snapshot.search
    query = request.id if by_id else _vector(request)
    hits = find(query, **_options(request))
    reply = _answer(call, snapshot, hit_lists(hits, request.max_distance, request.include_vectors))
    if call.kind:
        call.service.lanes.timings.record(snapshot, call.kind, perf_counter() - started)
    if call.service.auditor.wanted:
        _offer(call, snapshot, partial(find, query), hits.distances)
    return reply


def _search_group(calls: list[Call]) -> list[Reply]:
    """Searches of one kind on one snapshot. As a batch they share the calls and keep the caches warm."""
    first = calls[0]
    request, snapshot = first.request, first.snapshot
    if len(calls) > 1 and request.vector is not None:
        with suppress(Exception):  # one by one, the error goes to the request that is at fault
            started = perf_counter()
            queries = bodies.to_matrix([call.request.vector for call in calls], snapshot.dim, "vector")
            hits = _search_many(first, snapshot, queries, threads=1)
            lists = hit_lists(hits, request.max_distance, request.include_vectors)
            replies = [_answer(call, snapshot, results) for call, results in zip(calls, lists, strict=True)]
            first.service.lanes.timings.record(snapshot, first.kind, (perf_counter() - started) / len(calls))
            return replies
    return list(map(_search_or_fail, calls))


def _search_or_fail(call: Call) -> Reply:
    try:
        return search(call)
    except Exception as error:
        return failure(error)


def start_batch(handle: Handler, call: Call) -> Awaitable[Reply]:
    request, lanes = call.request, call.service.lanes
    count = len(request.vectors if call.table is None else call.table)
    small = count * request.k <= HITS_AT_ONCE and not request.exact
    return (lanes.light if small else lanes.heavy).run(handle, call)


def search_batch(call: Call) -> Reply:
    """Find the nearest items to each of many vectors.

    The body may be an Arrow IPC stream with a column `vector`; its options then go in the address, as in
    `?k=5`. `Accept: application/vnd.apache.arrow.stream` asks for an Arrow answer.
    """
    request, service = call.request, call.service
    snapshot = service.catalog.snapshot(call.name)
    count = len(request.vectors if call.table is None else call.table)
    check_answer_size(snapshot, count, request.k, request.include_vectors)
    if call.table is None:
        vectors = bodies.each(request.vectors, schema.Vector, "vectors")
        queries = bodies.to_matrix(vectors, snapshot.dim, "vectors[{}]")
    else:
        queries = wire.read_vectors(bodies.columns(call.table, "vector")["vector"], snapshot.dim)
    hits = _search_many(call, snapshot, queries, max(1, usable_cpus() // service.settings.workers))
    if wire.ARROW in call.headers.get(b"accept", b""):
        return 200, wire.ARROW, _arrow_answer(snapshot, hits, request)
    lists = (
        hit_lists(hits[span], request.max_distance, request.include_vectors)
        for span in spans(count, max(1, HITS_AT_ONCE // request.k))
    )
    return _answer(call, snapshot, bodies.joined(lists))


def _search_many(call: Call, snapshot: Snapshot, queries: NDArray[np.float32], threads: int) -> Hits:
    hits = snapshot.search(queries, threads=threads, **_options(call.request))
    if call.service.auditor.wanted and len(queries):
        row = random.randrange(len(queries))
        _offer(call, snapshot, partial(snapshot.search, queries[row].copy()), hits.distances[row].copy())
    return hits


def explain(call: Call) -> Reply:
    """Show how the memory finds a query's answer: the parts woken and fired, round by round."""
    request: schema.Explain = call.request
    snapshot = call.service.catalog.snapshot(call.name)
    if _by_id(request):
        query = snapshot.vectors_at(snapshot.rows_of([as_id(request.id, "id")]))[0]
    else:
        query = _vector(request)
    return as_json(
        snapshot.explain(
            query, request.k, recall=request.recall, effort=request.effort, filter=request.filter
        )
    )


def check_answer_size(snapshot: Snapshot, lists: int, length: int, with_vectors: bool) -> None:
    if lists > limits.BATCH:
        raise LimitError(
            f"{lists:,} queries is past the limit of {limits.BATCH:,} a request", field="vectors"
        )
    if lists * length > limits.HITS:
        raise LimitError(
            f"{lists:,} queries × {length:,} hits is past the limit of {limits.HITS:,} hits an answer",
            field="k",
        )
    if with_vectors and lists * min(length, len(snapshot)) * snapshot.dim > limits.VALUES:
        raise LimitError(f"the vectors asked for are past the limit of {limits.VALUES:,} values an answer")


def _options(request: schema.SearchOptions) -> dict[str, Any]:
    return {
        "k": request.k,
        "recall": request.recall,
        "effort": request.effort,
        "filter": request.filter,
        "exact": request.exact,
    }


def _by_id(request: schema.Search | schema.Explain) -> bool:
    if (request.vector is None) == (request.id is None):
        raise InvalidInputError("give either vector or id", field="vector")
    return request.vector is None


def _vector(request: Any) -> NDArray[np.float32]:
    return bodies.to_array(request.vector)


def _answer(call: Call, snapshot: Snapshot, results: Any) -> Reply:
    took_ms = int((perf_counter() - call.started) * 1e6) / 1000
    return as_json({"results": results, "took_ms": took_ms, "version": snapshot.version})


def _offer(call: Call, snapshot: Snapshot, find: Callable[..., Hits], distances: NDArray[np.float64]) -> None:
    request = call.request
    if not request.exact:
        truth = partial(find, request.k, filter=request.filter, exact=True)
        promised = request.recall or snapshot.target_recall
        call.service.auditor.offer(
            Sample(call.name, snapshot.version, promised, distances, lambda: truth().distances)
        )


def _arrow_answer(snapshot: Snapshot, hits: Hits, request: schema.SearchOptions) -> Any:
    """A row for each query, and a list in each column."""
    count, length = hits.distances.shape
    items, rows = snapshot.items, hits.rows.ravel()
    ids = id_column(items, rows)
    columns = {
        "id": ids.cast(pa.string()) if items.id_type == "string" else ids,
        "distance": wire.plain_column(hits.distances),
    }
    if hits.has_metadata:
        parts, size = [], 0
        for span in spans(len(rows), HITS_AT_ONCE):
            parts.append(metadata_column(items, rows[span]).cast(pa.string()))
            bodies.check_answer_bytes(size := size + parts[-1].nbytes)
        columns["metadata"] = pa.chunked_array(parts, pa.string()).combine_chunks()
    if request.include_vectors:
        columns["vector"] = wire.vector_column(hits.vectors)
    lengths = np.full(count, length)
    if request.max_distance is not None:
        near = hits.distances <= request.max_distance
        lengths = near.sum(axis=1)
        columns = {
            name: column.take(wire.plain_column(np.flatnonzero(near))) for name, column in columns.items()
        }
    offsets = wire.plain_column(np.append(0, lengths.cumsum()).astype(np.int32))
    lists = {name: pa.ListArray.from_arrays(offsets, column) for name, column in columns.items()}
    return wire.write_table(lists, version=b"%d" % hits.version, width=b"%d" % length)
