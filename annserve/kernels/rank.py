"""From candidate slots to the k nearest rows.

A row is first *measured* on its 8-bit sketch, which brackets its distance. The k-th least upper bound
is the *radius*, and only rows whose lower bound ends up inside it are *ranked* on their true vectors.
"""

import numpy as np
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import int8 as i8
from numpy import int16 as i16
from numpy import int32 as i32

from annserve.kernels.instructions import BYTES_AHEAD, word_products
from annserve.kernels.jit import inlined, kernel
from annserve.kernels.layout import (
    COSINE,
    FAR,
    L2,
    NORM,
    ROUNDING,
    SCALE,
    SKETCH,
    Query,
    Shelf,
    Space,
)
from annserve.kernels.query import SLOP
from annserve.kernels.select import insert_in_heap, insert_sorted
from annserve.kernels.simd import (
    below,
    bit_count,
    cast,
    fetch,
    load,
    lowest_bit,
    prefetch,
    read,
    splat,
    store,
    total,
)
from annserve.kernels.sort import sort_ranking
from annserve.kernels.structs import Doubles, Floats, Indices, Longs

SPARE = 64  # the shortlist is thinned when it passes 2k + SPARE, which it does by at most 32
LONGEST_SORTED = 256  # past this k, the least upper bounds are kept in a heap, and the radius is the edge


@inlined
def begin(query: Query, k: int, pool: int) -> None:
    """Forget all rows. The `pool` ≥ k least upper bounds will be kept."""
    query.k, query.pool, query.listed, query.ranked = k, pool, 0, 0
    query.radius_place, query.edge_place = (k - 1, pool - 1) if k <= LONGEST_SORTED else (0, 0)
    for i in range(0, pool, 16):
        store(query.nearest, i, splat(FAR, f32, 16))


@inlined
def radius(query: Query) -> float:
    """No row beyond it is among the k nearest. FAR until k rows have been measured."""
    return float(query.nearest[query.radius_place])


@inlined
def edge(query: Query) -> float:
    """The same for the pool."""
    return float(query.nearest[query.edge_place])


@kernel
def measure(space: Space, shelf: Shelf, query: Query, slots: Indices, distances: Floats) -> None:
    """Find the squared distances to the slots' sketches, and shortlist those that may be nearest.

    `distances` has room for a multiple of 32.
    """
    records, size, words, doubts = shelf.records, shelf.record_size, query.words, query.doubts
    norm, step, ahead = f32(query.norm), f32(-2 * query.word_step), 1 + BYTES_AHEAD // size
    doubt, per_scale, per_rounding = f32(query.doubt), f32(query.scale_doubt), f32(query.rounding_doubt)
    for slot in slots[:ahead]:
        fetch(records, slot * size, size)
    for start in range(0, len(slots), 32):
        for i in range(start, min(start + 32, len(slots))):
            if i + ahead < len(slots):
                fetch(records, slots[i + ahead] * size, size)
            at, sums = slots[i] * size, splat(0, i32, 16)
            for j in range(0, size - SKETCH, 64):
                for half in (j, j + 32):
                    sketch = cast(load(records, at + SKETCH + half, i8, 32), i16)
                    sums += word_products(load(words, half, i16, 32), sketch)
            scale, length = read(records, at + SCALE, f32), read(records, at + NORM, f32)
            rounding = read(records, at + ROUNDING, f32)
            distances[i] = norm + length + step * scale * total(cast(sums, f32))
            doubts[i - start] = doubt + abs(length) * f32(SLOP) + per_scale * scale + per_rounding * rounding
        _list_nearest(query, slots[start : start + 32], distances[start:])
        if query.listed > 2 * query.k + SPARE and _thin(query) > query.k + query.k // 2 + SPARE // 2:
            rank_shortlist(space, shelf, query)


@inlined
def _list_nearest(query: Query, slots: Indices, distances: Floats) -> None:
    """Let up to 32 measured rows tighten the radius, and list those that may lie within it."""
    present, doubts, listed = (1 << len(slots)) - 1, query.doubts, query.listed
    middles, margins = load(distances, 0, f32, 32), load(doubts, 0, f32, 32)
    mask = below(middles + margins, edge(query)) & present
    query.gained += bit_count(mask)
    while mask:
        i, mask = lowest_bit(mask), mask & (mask - 1)
        if query.k <= LONGEST_SORTED:
            insert_sorted(query.nearest, query.pool, distances[i] + doubts[i])
        else:
            insert_in_heap(query.nearest, query.pool, distances[i] + doubts[i])
    mask = ~below(splat(radius(query), f32, 32), middles - margins) & present
    while mask:
        i, mask = lowest_bit(mask), mask & (mask - 1)
        query.shortlist[listed], query.floors[listed] = slots[i], distances[i] - doubts[i]
        listed += 1
    query.listed = listed


@kernel
def _thin(query: Query) -> int:
    """Drop the listed rows that the radius has since left behind, and return how many remain."""
    shortlist, floors, bound, kept = query.shortlist, query.floors, radius(query), 0
    for i in range(query.listed):
        shortlist[kept], floors[kept] = shortlist[i], floors[i]
        kept += not floors[i] > bound
    query.listed = kept
    return kept


@inlined
def _true_distance(space: Space, shelf: Shelf, query: Query, slot: int) -> float:
    """In float64, and in the metric's own terms."""
    vectors, origin, vector, at = shelf.vectors, shelf.byte_origin, query.vector, slot * shelf.vector_size
    squares = products = splat(0, f64, 16)
    for j in range(0, space.dim, 16):
        if len(origin):
            x = cast(cast(load(vectors, at + j, i8, 16), i32), f64) + load(origin, j, f64, 16)
        else:
            x = cast(load(vectors, at + 4 * j, f32, 16), f64)
        if space.metric == L2:
            x -= load(vector, j, f64, 16)
        else:
            products += x * load(vector, j, f64, 16)
        squares += x * x
    length: float = np.sqrt(total(squares))
    product: float = total(products)
    if space.metric == COSINE:
        return min(2.0, max(0.0, 1 - product * query.shrink / length))
    return length if space.metric == L2 else 0 - product


@kernel
def rank_shortlist(space: Space, shelf: Shelf, query: Query) -> None:
    """Empty the shortlist into the ranking, which keeps the k nearest in order, ties by row."""
    count, shortlist, size = _thin(query), query.shortlist, shelf.vector_size
    distances, rows = query.distances[query.ranked :], query.rows[query.ranked :]
    ahead = 1 + BYTES_AHEAD // size
    for i in range(-ahead, count):
        if i + ahead < count:
            fetch(shelf.vectors, shortlist[i + ahead] * size, size)
            prefetch(shelf.rows, shortlist[i + ahead])
        if i >= 0:
            distances[i] = _true_distance(space, shelf, query, shortlist[i])
            rows[i] = shelf.rows[shortlist[i]]
    query.listed = 0
    if count:
        count += query.ranked
        sort_ranking((query.distances, query.rows), (query.spare_distances, query.spare_rows), count)
        query.ranked = min(count, query.k)


@inlined
def report(query: Query, found: bool, k: int, number: int, rows: Longs, distances: Doubles) -> bool:
    """Write the answer to query `number`. One that falls short is marked by row −1, and gives False."""
    if not found or query.ranked < k:
        rows[number * k] = -1
        return False
    for i in range(k):
        rows[number * k + i], distances[number * k + i] = query.rows[i], query.distances[i]
    return True
