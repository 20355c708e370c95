"""The search routes.

Handing a search to a thread costs several times the search, but one slow search on the event loop stalls
everybody. So a search runs on the loop only if one with the same options, on the same snapshot, has just been
seen to be quick. That needs no knowledge of what the engine finds slow.
"""

import random
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve import limits, wire
from annserve.errors import InvalidInputError, LimitError
from annserve.index.arguments import as_id
from annserve.index.snapshot import Snapshot
from annserve.results import Hits, hit_lists
from annserve.server import bodies, schema
from annserve.server.endpoint import Call, Reply, as_json
from annserve.server.lanes import Lane
from annserve.server.live_recall import Sample
from annserve.threads import spans, usable_cpus

QUICK_SECONDS = 0.001
SLOW_SECONDS = 0.005
HITS_AT_ONCE = 2000  # are encoded, so that no single call holds the interpreter for long


def search_lane(call: Call) -> Lane | None:
    lanes, index = call.service.lanes, call.service.catalog.opened.get(call.name)
    snapshot = None if index is None else index.fresh()
    seconds = None if snapshot is None else lanes.timings.last(snapshot, _kind(call.request))
    if seconds is None:
        return lanes.slow if call.request.exact else lanes.light
    if seconds < QUICK_SECONDS and lanes.loop_has_time():
        call.snapshot = snapshot
        return None
    return lanes.slow if seconds > SLOW_SECONDS else lanes.light


def search(call: Call) -> Reply:
    """Find the nearest items to one vector."""
    request: schema.Search = call.request
    service, snapshot = call.service, call.snapshot
    if snapshot is None:
        snapshot = service.catalog.snapshot(call.name)
    started = perf_counter()
    check_answer_size(snapshot, 1, request.k, request.include_vectors)
    find, query = (snapshot.search_id, request.id) if _by_id(request) else (snapshot.search, _vector(request))
    hits = find(
        query,
        request.k,
        recall=request.recall,
        effort=request.effort,
        filter=request.filter,
        exact=request.exact,
    )
    results = hit_lists(hits, request.max_distance, request.include_vectors)
    reply = as_json({"results": results, "took_ms": _took_ms(call), "version": snapshot.version})
    seconds = perf_counter() - started
    service.lanes.timings.record(snapshot, _kind(request), seconds)
    if call.snapshot is not None:
        service.lanes.charge_loop(seconds)
    if service.auditor.wanted:
        _offer(call, snapshot, partial(find, query), hits.distances)
    return reply


def batch_lane(call: Call) -> Lane:
    request, lanes = call.request, call.service.lanes
    count = len(request.vectors if call.table is None else call.table)
    small = count * request.k <= HITS_AT_ONCE and not request.exact
    return lanes.light if small else lanes.heavy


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
    hits = snapshot.search(
        queries,
        request.k,
        recall=request.recall,
        effort=request.effort,
        filter=request.filter,
        exact=request.exact,
        threads=max(1, usable_cpus() // service.settings.workers),
    )
    if service.auditor.wanted and count:
        row = random.randrange(count)
        _offer(call, snapshot, partial(snapshot.search, queries[row].copy()), hits.distances[row].copy())
    if wire.ARROW in call.headers.get(b"accept", b""):
        return 200, wire.ARROW, _arrow_answer(hits, request)
    lists = (
        hit_lists(hits[span], request.max_distance, request.include_vectors)
        for span in spans(count, max(1, HITS_AT_ONCE // request.k))
    )
    return as_json({"results": bodies.joined(lists), "took_ms": _took_ms(call), "version": snapshot.version})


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


def _kind(request: schema.Search) -> int:
    """All that decides a search's cost, but for the query itself."""
    condition = msgspec.json.encode(request.filter) if request.filter else None
    by_id = request.id is None
    return hash(
        (request.k, request.recall, request.effort, request.exact, request.include_vectors, by_id, condition)
    )


def _by_id(request: schema.Search | schema.Explain) -> bool:
    if (request.vector is None) == (request.id is None):
        raise InvalidInputError("give either vector or id", field="vector")
    return request.vector is None


def _vector(request: Any) -> NDArray[np.float32]:
    return bodies.to_array(request.vector)


def _took_ms(call: Call) -> float:
    return int((perf_counter() - call.started) * 1e6) / 1000


def _offer(call: Call, snapshot: Snapshot, find: Callable[..., Hits], distances: NDArray[np.float64]) -> None:
    request = call.request
    if not request.exact:
        truth = partial(find, request.k, filter=request.filter, exact=True)
        promised = request.recall or snapshot.target_recall
        call.service.auditor.offer(
            Sample(call.name, snapshot.version, promised, distances, lambda: truth().distances)
        )


def _arrow_answer(hits: Hits, request: schema.SearchOptions) -> Any:
    """A row for each query, and a list in each column."""
    count, length = hits.distances.shape
    columns = {"id": wire.id_column(hits.ids), "distance": wire.plain_column(hits.distances)}
    if hits.has_metadata:
        parts, size = [], 0
        for span in spans(count, max(1, HITS_AT_ONCE // request.k)):
            parts.append(pa.array(hits[span].metadata_json(), pa.string()))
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
