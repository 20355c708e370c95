"""Exact search: measure every row of a scope, with bounds that hold in the worst case."""

from annserve.kernels.jit import entry, merged
from annserve.kernels.layout import GROUP, Query, Scope, Scratch, Shelf, Space
from annserve.kernels.query import accept, round_finely
from annserve.kernels.rank import begin, measure, rank_shortlist, report
from annserve.kernels.select import bits_at
from annserve.kernels.simd import lowest_bit
from annserve.kernels.structs import Bytes, Doubles, Floats, Longs, Struct, at

TILE_BYTES = 1 << 18  # of records, which stay in cache while each query of a group measures them


class ExactJob(Struct):
    space: Space
    scope: Scope
    k: int


@merged
def measure_shelf(space: Space, shelf: Shelf, bits: Bytes, group: Longs, scratch: Scratch) -> None:
    """Have each valid query of the group measure and rank the slots whose bits are set."""
    slots, size, count = scratch.slots, len(shelf.rows), 0
    for first in range(0, size, 32):
        mask = bits_at(bits, first) & ((1 << min(32, size - first)) - 1)
        while mask:
            slots[count] = first + lowest_bit(mask)
            mask, count = mask & (mask - 1), count + 1
        last = first + 32 >= size
        if last or count * shelf.record_size >= TILE_BYTES:
            for address in group:
                query = at(Query, address)
                if query.valid:
                    measure(space, shelf, query, slots[:count], scratch.distances)
                    if last:
                        rank_shortlist(space, shelf, query)
            count = 0


@entry
def search_exactly(
    job_address: int, scratch_address: int, queries: Floats, numbers: Longs, rows: Longs, distances: Doubles
) -> int:
    """Answer the queries with the given numbers, and return how many are invalid."""
    job, scratch, invalid = at(ExactJob, job_address), at(Scratch, scratch_address), 0
    for start in range(0, len(numbers), GROUP):
        chosen = numbers[start : start + GROUP]
        group = scratch.group[: len(chosen)]
        accept(job.space, group, queries, chosen)
        for address in group:
            round_finely(job.space, at(Query, address), certain=True)
            begin(at(Query, address), job.k, job.k)
        measure_shelf(job.space, job.scope.built, job.scope.built_bits, group, scratch)
        measure_shelf(job.space, job.scope.added, job.scope.added_bits, group, scratch)
        for i in range(len(chosen)):
            query = at(Query, group[i])
            invalid += not report(query, query.valid != 0, job.k, chosen[i], rows, distances)
    return invalid
