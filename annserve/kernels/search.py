"""One query's way through a clique index: the memory, wider if a scope hides its hits, then added rows."""

from annserve.kernels.estimate import compare, fill_table, multiply
from annserve.kernels.jit import entry, merged
from annserve.kernels.layout import CHUNK, DOT, GROUP, Job, Query, Scratch
from annserve.kernels.query import accept, past_horizon, round_finely
from annserve.kernels.rank import begin, edge, rank_shortlist, report
from annserve.kernels.recall import first_time, forget, pick_anchors, settle, sift, wake
from annserve.kernels.select import PRESENT
from annserve.kernels.structs import Doubles, Floats, Indices, Longs, at


@merged
def _search_as_calibrated(job: Job, scratch: Scratch) -> bool:
    """False if the scope hides too much near the query for the calibration to hold."""
    plan, everything = job.plan, job.scope.part_bits[:0]
    begin(scratch.query, job.k, plan.pool)
    forget(scratch)
    wake(
        job.router,
        pick_anchors(job.router, plan.anchors, everything, scratch),
        plan.parts,
        everything,
        scratch,
    )
    settled = settle(job, plan, scratch) and edge(scratch.query) < PRESENT
    return settled and scratch.hidden <= job.hidden_share * (scratch.hidden + scratch.measured)


@merged
def _search_warily(job: Job, scratch: Scratch) -> bool:
    """Double the parts opened until that stops finding nearer rows. False if over budget.

    This needs no calibration: finds thin out with distance, so the last doubling bounds what is left.
    """
    plan, scope, query = job.wary, job.scope, scratch.query
    anchors, parts = plan.anchors, plan.parts
    begin(query, job.k, plan.pool)
    forget(scratch)
    while parts <= 4 * job.router.part_count:
        query.gained, before = 0, scratch.opened
        wake(
            job.router,
            pick_anchors(job.router, anchors, scope.anchor_bits, scratch),
            parts,
            scope.part_bits,
            scratch,
        )
        if not settle(job, plan, scratch):
            return False
        if query.gained <= job.tolerance and edge(query) < PRESENT and 2 * scratch.opened >= 3 * before:
            return True
        anchors, parts = 2 * anchors, 2 * max(parts, scratch.opened)
    return edge(query) < PRESENT


@merged
def _open_overflow(job: Job, anchors: Indices, scratch: Scratch) -> None:
    """Sift the overflow parts of those anchors that have not had their turn."""
    scope, parts, count = job.scope, scratch.targets, 0  # free, since added rows do not vote
    for anchor in anchors:
        part = scope.newest_added[anchor] if first_time(scratch, job.router.part_count + anchor) else -1
        while part >= 0:
            parts[count], part = part, scope.earlier_added[part]
            count += 1
            if count == CHUNK:
                sift(job, job.overflow, scope.added, parts[:count], scope.added_bits, scratch)
                count = 0
    sift(job, job.overflow, scope.added, parts[:count], scope.added_bits, scratch)


@merged
def _search_added(job: Job, scratch: Scratch) -> None:
    """Added rows wait under their anchors: try those of the opened parts, then ever more of the nearest."""
    query, heads, anchors = scratch.query, job.scope.built.parts.heads, scratch.blocks
    everything, wanted = job.scope.part_bits[:0], job.overflow.anchors
    for i in range(scratch.opened):
        anchors[i] = heads[2 * scratch.parts[i]]
    count, query.gained, patience = scratch.opened, 0, 0
    while True:
        for anchor in scratch.picks[: pick_anchors(job.router, wanted, everything, scratch)]:
            anchors[count] = anchor
            count += 1
        _open_overflow(job, anchors[:count], scratch)
        # Where added rows take every place, they may be of a new kind that the anchors sort badly.
        patience = 2 if query.gained >= job.k else 1 if query.gained else patience - 1
        if patience <= 0 or wanted >= len(job.router.anchors.norms):
            break
        count, query.gained, wanted = 0, 0, 3 * wanted
    rank_shortlist(job.space, job.scope.added, query)


@merged
def _find(job: Job, scratch: Scratch) -> bool:
    query = scratch.query
    round_finely(job.space, query, certain=False)
    if not query.valid or past_horizon(query):
        return False
    fill_table(job.router, scratch)
    # Under dot product a lift can take the edge to zero or below, while the noise stays.
    scratch.least_edge = max(query.coarse_norm, 0.0) if job.space.metric == DOT else 0.0
    calibrated = job.hidden_share > 0 and _search_as_calibrated(job, scratch)
    if not (calibrated or _search_warily(job, scratch)):
        return False
    rank_shortlist(job.space, job.scope.built, query)
    if len(job.scope.earlier_added):
        _search_added(job, scratch)
    return True


@entry
def search(
    job_address: int, scratch_address: int, queries: Floats, numbers: Longs, rows: Longs, distances: Doubles
) -> int:
    """Answer the queries with the given numbers, and return how many are left for an exact search."""
    job, scratch, left = at(Job, job_address), at(Scratch, scratch_address), 0
    for start in range(0, len(numbers), GROUP):
        chosen = numbers[start : start + GROUP]
        group = scratch.group[: len(chosen)]
        accept(job.space, group, queries, chosen)
        compare(job.space, job.router.anchors, group)
        multiply(job.router.axes, group, len(job.router.anchors.norms))
        for i in range(len(chosen)):
            scratch.query = at(Query, group[i])
            left += not report(scratch.query, _find(job, scratch), job.k, chosen[i], rows, distances)
    return left
