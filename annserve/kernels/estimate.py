"""Cheap estimates of a query's distance to anchors, to parts' centres and to rows."""

from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8
from numpy import uint16 as u16
from numpy import uint32 as u32

from annserve.kernels.instructions import BYTES_AHEAD, WIDE, add_byte_products, lookup
from annserve.kernels.jit import entry, inlined, kernel
from annserve.kernels.layout import GROUP, TERMS, Blocks, Matrix, Query, Router, Scratch, Space
from annserve.kernels.query import accept, round_coarsely
from annserve.kernels.select import bits_at, least_position
from annserve.kernels.simd import (
    Lanes,
    add_halves,
    cast,
    concat,
    fetch,
    largest,
    load,
    magnitude,
    maximum,
    prefetch,
    read,
    splat,
    store,
    view,
)
from annserve.kernels.structs import Bytes, Floats, Indices, Longs, at

TILE = 256  # columns: 64 rows of them stay in the first-level cache for a whole group of queries


@kernel
def multiply(matrix: Matrix, group: Longs, offset: int) -> None:
    """Set query.products[offset:] to matrix · point, for each query of the group."""
    values, width = matrix.values, len(at(Query, group[0]).coarse)
    for first in range(0, len(matrix.steps), 64):
        start = first * (4 + width)
        for left in range(0, width, TILE):
            for address in group:
                query = at(Query, address)
                coarse, out = query.coarse, query.products
                even = load(out, offset + first, i32, 64) if left else load(values, start, i32, 64)
                odd = splat(0, i32, 64)
                for j in range(left, min(left + TILE, width), 8):
                    x, y = splat(read(coarse, j, i32), i32, 64), splat(read(coarse, j + 4, i32), i32, 64)
                    even = add_byte_products(even, view(x, u8), load(values, start + 256 + j * 64, i8, 256))
                    next_four = load(values, start + 512 + j * 64, i8, 256)
                    if WIDE:  # a second sum hides the first's latency, if there are registers for it
                        odd = add_byte_products(odd, view(y, u8), next_four)
                    else:
                        even = add_byte_products(even, view(y, u8), next_four)
                if left + TILE < width:
                    store(out, offset + first, even + odd)
                else:
                    steps = load(matrix.steps, first, f32, 64) * query.coarse_step
                    store(out, offset + first, cast(even + odd, f32) * steps)


@kernel
def compare(space: Space, anchors: Matrix, group: Longs) -> None:
    """Begin each accepted query's products with its squared distances to the anchors."""
    for address in group:
        round_coarsely(space, at(Query, address))
    multiply(anchors, group, 0)
    for address in group:
        products, norm = at(Query, address).products, at(Query, address).coarse_norm
        for i in range(0, len(anchors.norms), 32):
            store(products, i, load(anchors.norms, i, f32, 32) + norm - load(products, i, f32, 32) * 2)


@entry
def find_nearest(space: int, anchors: int, scratch: int, vectors: Floats, numbers: Longs, out: Longs) -> None:
    """out[number] = the anchor nearest to that vector."""
    matrix = at(Matrix, anchors)
    for start in range(0, len(numbers), GROUP):
        chosen = numbers[start : start + GROUP]
        group = at(Scratch, scratch).group[: len(chosen)]
        accept(at(Space, space), group, vectors, chosen)
        compare(at(Space, space), matrix, group)
        for i in range(len(chosen)):
            out[chosen[i]] = least_position(at(Query, group[i]).products, len(matrix.norms))


@kernel
def fill_table(router: Router, scratch: Scratch) -> None:
    """Each symbol's product with the query, as 64 + a 7-bit multiple, so that two add up within a byte."""
    codebook, span, sums, table = router.codebook, router.span, scratch.table_sums, scratch.table
    on_axes, peak = scratch.query.products[len(router.anchors.norms) :], splat(1e-30, f32, 16)
    for subspace in range(router.subspaces):
        x = splat(0, f32, 16)
        for axis in range(subspace * span, (subspace + 1) * span):
            x += load(codebook, axis * 16, f32, 16) * read(on_axes, axis, f32)
        peak = maximum(peak, magnitude(x))
        store(sums, subspace * 16, x)
    per_step = 63 / largest(peak)
    for subspace in range(router.subspaces):
        entries = cast(cast(load(sums, subspace * 16, f32, 16) * per_step + 64.5, i32), u8)
        store(table, subspace * 32, concat(entries, entries))
    scratch.table_step = -2 / per_step
    scratch.table_noise = router.subspaces * scratch.table_step**2 / 12


@inlined
def table_sums(codes: Bytes, start: int, size: int, table: Bytes) -> Lanes:
    """Σ table[subspace, symbol] for each lane of a block.

    Bytes are summed in pairs as uint16, and the odd ones again by themselves, which tells them apart.
    """
    both = odd = splat(0, u16, 32)
    for eight_subspaces in range(0, size, 128):
        for i in (eight_subspaces, eight_subspaces + 64):
            symbols = load(codes, start + i, u8, 64)
            low = lookup(load(table, 2 * i, u8, 64), symbols & 15)
            high = lookup(load(table, 2 * i + 64, u8, 64), view(view(symbols, u16) >> 4, u8) & 15)
            pairs = view(low + high, u16)
            both, odd = both + pairs, odd + (pairs >> 8)
    return cast(cast(concat(add_halves(both - (odd << 8)), add_halves(odd)), i32), f32)


@kernel
def scan(blocks: Blocks, numbers: Indices, bits: Bytes, scratch: Scratch) -> None:
    """Set the estimates, scales and masks of the numbered blocks' lanes.

    estimate = |query − anchor|² + bias − 2 · scale · (query · codeword)
    """
    codes, size, heads, table = blocks.codes, blocks.size, blocks.heads, scratch.table
    estimates, scales, to_anchors = scratch.estimates, scratch.scales, scratch.query.products
    step, offset, ahead = scratch.table_step, 64.0 * ((size - TERMS) // 16), 1 + BYTES_AHEAD // size
    for block in numbers:
        prefetch(heads, 2 * block)
    for block in numbers[:ahead]:
        fetch(codes, block * size, size)
    for i in range(len(numbers)):
        if i + ahead < len(numbers):
            fetch(codes, numbers[i + ahead] * size, size)
        block = numbers[i]
        terms = load(codes, (block + 1) * size - TERMS, u32, 32)
        scale, bias = view(terms << 16, f32), view(terms & 0xFFFF0000, f32)
        sums = table_sums(codes, block * size, size - TERMS, table) - offset
        store(estimates, i * 32, sums * step * scale + (bias + to_anchors[heads[2 * block]]))
        store(scales, i * 32, scale)
        scratch.allowed[i] = bits_at(bits, heads[2 * block + 1])
