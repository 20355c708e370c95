"""Search by the 2018 paper's method: dense memories choose parts, and anchors in those choose rows."""

from numpy import float32 as f32

from annserve.kernels.exact import measure_shelf
from annserve.kernels.jit import entry, inlined, kernel
from annserve.kernels.layout import FAR, MEASURED, Query, Scope, Scratch, Space
from annserve.kernels.query import accept, past_horizon, place, round_finely
from annserve.kernels.rank import begin, measure, radius, rank_shortlist, report
from annserve.kernels.select import bits_at, least_position, pick_least
from annserve.kernels.simd import load, splat, store
from annserve.kernels.structs import Doubles, Floats, Indices, Longs, Struct, at

MEMORIES = 64  # one a part
NEURONS = 64  # of a memory
BATCH = 1024  # rows measured at a time


class HybridJob(Struct):
    space: Space
    scope: Scope
    k: int
    axes: Floats  # (width, NEURONS): from a point to its cue
    weights: Floats  # for each pair of neurons i ≤ j, its weight in each memory
    first_anchors: Indices  # of each part, and then the number of anchors
    first_slots: Indices  # of each anchor's rows, which begin with the anchor; and then the number of slots
    parts: int  # to open
    anchors: int  # whose rows are measured
    too_many_hidden: int  # nearer than the k-th hit, for the calibration to hold; 0 not to look


class HybridScratch(Scratch):
    cue: Floats
    misfits: Floats  # each memory's score, negated
    chosen_parts: Indices
    seen_anchors: Indices  # those of the chosen parts
    anchor_distances: Floats
    anchor_masks: Indices
    nearest_anchors: Indices  # places in seen_anchors
    batch: Indices
    batch_distances: Floats


@kernel
def score_parts(job: HybridJob, point: Floats, cue: Floats, misfits: Floats) -> None:
    """−yᵀWy for every memory W at once, where y is the point's cue."""
    y = splat(0, f32, NEURONS)
    for j in range(job.space.dim):
        y += load(job.axes, j * NEURONS, f32, NEURONS) * point[j]
    store(cue, 0, y)
    weights, scores, pair = job.weights, splat(0, f32, MEMORIES), 0
    for i in range(NEURONS):
        inputs = splat(0, f32, MEMORIES)
        for j in range(i, NEURONS):
            inputs += load(weights, pair * MEMORIES, f32, MEMORIES) * cue[j]
            pair += 1
        scores -= inputs * cue[i]
    store(misfits, 0, scores)


@inlined
def _choose_anchors(job: HybridJob, query: Query, room: HybridScratch) -> int:
    """Measure the anchors of the parts that score best, pick the nearest, and return how many."""
    seen = 0
    begin(query, 1, 1)
    for turn in range(job.parts):
        part = least_position(room.misfits, MEMORIES)
        room.chosen_parts[turn], room.misfits[part] = part, FAR
        first, stop = job.first_anchors[part], job.first_anchors[part + 1]
        measure(job.space, job.scope.built, query, job.first_slots[first:stop], room.anchor_distances[seen:])
        for anchor in range(first, stop):
            room.seen_anchors[seen] = anchor
            seen += 1
    room.opened, room.measured = job.parts, seen
    store(room.anchor_distances, seen, splat(FAR, f32, 32))
    size = (seen + 31) // 32 * 32
    return pick_least(room.anchor_distances, size, job.anchors, room.anchor_masks, room.nearest_anchors)


@kernel
def _measure_rows(job: HybridJob, query: Query, room: HybridScratch, anchors: int, visible: int) -> None:
    """Those of the picked anchors' rows that the scope shows (1), or those that it hides (0)."""
    batch, bits, count = room.batch, job.scope.built_bits, 0
    for pick in room.nearest_anchors[:anchors]:
        anchor = room.seen_anchors[pick]
        for slot in range(job.first_slots[anchor], job.first_slots[anchor + 1]):
            batch[count] = slot
            count += bits_at(bits, slot) & 1 == visible
            if count == BATCH:
                measure(job.space, job.scope.built, query, batch[:count], room.batch_distances)
                room.measured, count = room.measured + count, 0
    measure(job.space, job.scope.built, query, batch[:count], room.batch_distances)
    room.measured += count


@inlined
def _find(job: HybridJob, query: Query, room: HybridScratch) -> bool:
    """False leaves the query to an exact search."""
    place(job.space, query, job.space.centre)
    score_parts(job, query.point, room.cue, room.misfits)
    round_finely(job.space, query, certain=False)
    if past_horizon(query):
        return False
    anchors, crowded_from = _choose_anchors(job, query, room), FAR
    if job.too_many_hidden:
        begin(query, job.too_many_hidden, job.too_many_hidden)
        _measure_rows(job, query, room, anchors, 0)
        crowded_from = radius(query)
    begin(query, job.k, job.k)
    _measure_rows(job, query, room, anchors, 1)
    rank_shortlist(job.space, job.scope.built, query)
    room.work[MEASURED] += room.measured
    return radius(query) <= crowded_from


@entry
def search_hybrid(
    job_address: int, scratch_address: int, queries: Floats, numbers: Longs, rows: Longs, distances: Doubles
) -> int:
    """Answer the queries with the given numbers, and return how many are left for an exact search."""
    job, room, left = at(HybridJob, job_address), at(HybridScratch, scratch_address), 0
    query, alone = at(Query, room.group[0]), room.group[:1]
    for i in range(len(numbers)):
        accept(job.space, alone, queries, numbers[i : i + 1])
        found = query.valid != 0 and _find(job, query, room)
        if found:
            measure_shelf(
                job.space, job.scope.added, job.scope.added_bits, alone, at(Scratch, scratch_address)
            )
        left += not report(query, found, job.k, numbers[i], rows, distances)
    return left
