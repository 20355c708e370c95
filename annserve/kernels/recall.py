"""The clique memory at work: wake a few parts by their centres, then let the hits vote for more.

This is Gripon and Berrou's retrieval, with parts as neurons: sum the inputs, fire past a threshold,
and iterate. A part is opened at most once a query, which bounds every list here.
"""

import numpy as np
from numpy import float32 as f32
from numpy import uint8 as u8
from numpy import uint16 as u16
from numpy import uint32 as u32

from annserve.kernels.estimate import scan
from annserve.kernels.jit import inlined, kernel, merged
from annserve.kernels.layout import (
    CENTRE_BLOCKS,
    CHUNK,
    CLIQUE,
    CLIQUE_HIGH,
    CLIQUE_LOW,
    FAR,
    LOG_ROUNDS,
    MEASURED,
    PARTS,
    ROUNDS,
    VOTERS,
    Job,
    Plan,
    Router,
    Scratch,
    Shelf,
)
from annserve.kernels.rank import edge, measure
from annserve.kernels.select import PRESENT, bits_at, pick_below, pick_least, pick_masked
from annserve.kernels.simd import (
    Lanes,
    below,
    bit_count,
    cast,
    gather,
    load,
    maximum,
    minimum,
    rounded,
    scatter,
    splat,
    store,
    where,
)
from annserve.kernels.structs import Bytes, Floats, Indices

FIRE = 1024  # the input at which a part fires. Votes are whole numbers, so float32 adds them exactly
LOUDEST = 3.0  # the vote of the nearest rows, as a multiple of that of a row on the edge
FADE = (FIRE / (1 + 0.06 * np.arange(CLIQUE))).astype(f32)  # a clique lists its likeliest parts first


@inlined
def read_clique(records: Bytes, at: int) -> Lanes:
    low, high = load(records, at + CLIQUE_LOW, u16, 16), load(records, at + CLIQUE_HIGH, u8, 16)
    return cast(low, u32) + (cast(high, u32) << 16)


@inlined
def write_clique(records: Bytes, at: int, parts: Lanes) -> None:
    store(records, at + CLIQUE_LOW, cast(parts, u16))
    store(records, at + CLIQUE_HIGH, cast(parts >> 16, u8))


@inlined
def forget(scratch: Scratch) -> None:
    """Close all parts. Raising the level of rest does that without touching their inputs."""
    scratch.rest += FIRE
    if scratch.rest > 1 << 23:
        scratch.inputs[:] = 0
        scratch.rest = 0
    scratch.opened = scratch.scanned = scratch.measured = scratch.hidden = scratch.rounds = 0


@inlined
def first_time(scratch: Scratch, neuron: int) -> bool:
    """Fire a neuron, and say whether it had been silent."""
    silent = scratch.inputs[neuron] < scratch.rest + FIRE
    scratch.inputs[neuron] = scratch.rest + FIRE
    return bool(silent)


@kernel
def _pick_visible(values: Floats, size: int, wanted: int, bits: Bytes, scratch: Scratch) -> int:
    """Pick about the `wanted` least values among those that scratch.allowed has, if there are bits."""
    if len(bits):
        for i in range(0, size, 32):
            store(scratch.visible, i, where(scratch.allowed[i >> 5], load(values, i, f32, 32), FAR))
        values = scratch.visible
    return pick_least(values, size, wanted, scratch.masks, scratch.picks)


@kernel
def pick_anchors(router: Router, wanted: int, bits: Bytes, scratch: Scratch) -> int:
    """Pick about the `wanted` nearest anchors, and return how many."""
    size = len(router.anchors.norms)
    for i in range(0, size if len(bits) else 0, 32):
        scratch.allowed[i >> 5] = bits_at(bits, i)
    return _pick_visible(scratch.query.products, size, wanted, bits, scratch)


@kernel
def _drop_ties(values: Floats, picks: Indices, kept_ties: int) -> int:
    """Keep only so many of the picks that tie for last, as the parts of a mass of copies do."""
    last, count = values[picks[0]], 0
    for pick in picks:
        last = max(last, values[pick])
    for pick in picks:
        kept_ties -= values[pick] == last
        picks[count] = pick
        count += values[pick] < last or kept_ties >= 0
    return count


@kernel
def wake(router: Router, anchors: int, wanted: int, bits: Bytes, scratch: Scratch) -> None:
    """Among the picked anchors' parts, open about the `wanted` with the nearest centres."""
    blocks, picks, heads, count = scratch.blocks, scratch.picks, router.centres.heads, 0
    for anchor in picks[:anchors]:
        for block in range(router.first_centres[anchor], router.first_centres[anchor + 1]):
            blocks[count] = block
            count += 1
    scratch.work[CENTRE_BLOCKS] += count
    scan(router.centres, blocks[:count], bits, scratch)
    count = _pick_visible(scratch.estimates, count * 32, wanted, bits, scratch)
    if count > 2 * wanted:
        count = _drop_ties(scratch.estimates, picks[:count], wanted)
    for i in range(count):
        picks[i] = heads[2 * blocks[picks[i] >> 5] + 1] + (picks[i] & 31)
    parts, opened = scratch.parts, scratch.opened
    for part in picks[:count]:
        if first_time(scratch, part):
            parts[opened] = part
            opened += 1
    scratch.opened = opened


@merged
def _measure_picks(job: Job, shelf: Shelf, parts: Indices, count: int, scratch: Scratch) -> None:
    picks, heads, slots = scratch.picks, shelf.parts.heads, scratch.slots[scratch.fresh :]
    for i in range(count):
        slots[i] = heads[2 * parts[picks[i] >> 5] + 1] + (picks[i] & 31)
    measure(job.space, shelf, scratch.query, slots[:count], scratch.distances[scratch.fresh :])
    scratch.fresh += count
    scratch.measured += count
    scratch.work[MEASURED] += count


@inlined
def _yardstick(plan: Plan, scratch: Scratch) -> float:
    """What slack and reach are shares of.

    It shrinks as rows crowd in: a query far from all rows has very many at nearly one distance.
    """
    return max(edge(scratch.query), scratch.least_edge) / (1 + (scratch.measured / plan.crowd) ** 2)


@kernel
def sift(job: Job, plan: Plan, shelf: Shelf, parts: Indices, bits: Bytes, scratch: Scratch) -> None:
    """Scan up to CHUNK parts, and measure the rows that may lie within the edge."""
    estimates, scales, masks, allowed = scratch.estimates, scratch.scales, scratch.masks, scratch.allowed
    size, seeds, scratch.fresh = len(parts) * 32, 0, 0
    scratch.work[PARTS] += len(parts)
    scan(shelf.parts, parts, bits, scratch)
    if edge(scratch.query) >= PRESENT:
        _measure_picks(job, shelf, parts, _pick_visible(estimates, size, plan.seeds, bits, scratch), scratch)
        seeds = -1  # all bits: the masks now say which rows have been measured
    bound = min(edge(scratch.query), PRESENT)
    variance = job.router.noise**2 * max(bound, scratch.least_edge) + scratch.table_noise
    margin, hidden = plan.sigmas * np.sqrt(variance), 0
    bound = min(bound + plan.slack * _yardstick(plan, scratch), PRESENT)
    for i in range(len(parts)):
        near = below(load(estimates, i * 32, f32, 32) - load(scales, i * 32, f32, 32) * margin, bound)
        masks[i] = near & allowed[i] & ~(masks[i] & seeds)
        hidden += bit_count(near & ~allowed[i])
    scratch.hidden += hidden
    _measure_picks(job, shelf, parts, pick_masked(masks, size, scratch.picks), scratch)


@merged
def _gather_votes(plan: Plan, shelf: Shelf, scratch: Scratch) -> int:
    """Leave the cliques of the fresh rows within reach in `targets`, and their votes in `distances`."""
    records, distances, picks, targets = shelf.records, scratch.distances, scratch.picks, scratch.targets
    bound, reach = min(edge(scratch.query), PRESENT), plan.reach * _yardstick(plan, scratch) + 1e-30
    store(distances, scratch.fresh, splat(FAR, f32, 32))
    count = pick_below(
        distances, (scratch.fresh + 31) // 32 * 32, min(bound + reach, PRESENT), scratch.masks, picks
    )
    for i in range(count):
        store(targets, i * CLIQUE, read_clique(records, scratch.slots[picks[i]] * shelf.record_size))
        distances[i] = plan.gain * max(0.0, min(1 + (bound - distances[picks[i]]) / reach, LOUDEST))
    return count


@merged
def vote(plan: Plan, shelf: Shelf, scratch: Scratch) -> None:
    """Each fresh row excites the parts of its clique, the more so the nearer it is; open those that fire.

    A clique's parts are distinct, but for padding with the voter's own part, which has already fired.
    """
    voters = _gather_votes(plan, shelf, scratch)
    inputs, targets, masks, picks, votes = (
        scratch.inputs,
        scratch.targets,
        scratch.masks,
        scratch.picks,
        scratch.distances,
    )
    rest, threshold, fired = scratch.rest, scratch.rest + FIRE, 0
    for i in range(voters):
        clique = load(targets, i * CLIQUE, u32, 16)
        before = maximum(gather(inputs, clique), rest)
        after = minimum(before + rounded(load(FADE, 0, f32, 16) * votes[i]), threshold)
        scatter(inputs, clique, after)
        crossed = below(before, threshold) & ~below(after, threshold)
        fired = fired | crossed << 16 if i & 1 else crossed  # two voters a mask
        masks[i >> 1] = fired
    count, parts = pick_masked(masks, (voters + 1) // 2 * 32, picks), scratch.parts[scratch.opened :]
    for i in range(count):
        parts[i] = targets[picks[i]]
    scratch.opened += count
    scratch.work[VOTERS] += voters


@kernel
def settle(job: Job, plan: Plan, scratch: Scratch) -> bool:
    """Scan the woken parts, vote, and scan those that fire, until none does. False if over budget."""
    woken = True
    while scratch.scanned < scratch.opened <= job.budget:
        stop = scratch.opened
        for first in range(scratch.scanned, stop, CHUNK):
            parts = scratch.parts[first : min(first + CHUNK, stop)]
            sift(job, plan, job.scope.built, parts, job.scope.built_bits, scratch)
            if plan.gain:
                vote(plan, job.scope.built, scratch)
        entry = 3 * min(scratch.rounds, LOG_ROUNDS - 1)
        scratch.log[entry], scratch.log[entry + 1], scratch.log[entry + 2] = woken, stop, scratch.measured
        scratch.scanned, scratch.rounds, woken = stop, scratch.rounds + 1, False
        scratch.work[ROUNDS] += 1
    return scratch.opened <= job.budget
