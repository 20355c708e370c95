"""Choosing the least of many values, with few branches. Arrays are padded to 32 lanes with FAR.

Masks are always written in one pass and turned into positions in another: where speculative store
bypass is off, as on most cloud machines, a store to a computed place holds up every later load.
"""

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from annserve.kernels.instructions import MASK_STEP, set_bits
from annserve.kernels.jit import inlined, kernel
from annserve.kernels.layout import FAR
from annserve.kernels.simd import (
    Lanes,
    below,
    bit_count,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    ones_below,
    read,
    shift_in,
    smallest,
    splat,
    store,
    total,
    where,
)
from annserve.kernels.structs import Bytes, Floats, Indices

PRESENT = FAR / 2  # padding and hidden lanes are above this
ALL = 0xFFFFFFFF


@inlined
def bits_at(bits: Bytes, first: int) -> int:
    """The mask of 32 flags from `first` on. `bits` ends in 8 spare bytes, or is empty for all set."""
    mask: int = read(bits, first >> 3, np.int64) >> (first & 7) & ALL if len(bits) else ALL
    return mask


@inlined
def lane_minima(values: Floats, size: int) -> Lanes:
    minima = splat(FAR, f32, 32)
    for i in range(0, size, 32):
        minima = minimum(minima, load(values, i, f32, 32))
    return minima


@inlined
def count_below(values: Floats, size: int, bound: float) -> int:
    counts = splat(0, i32, 32)
    for i in range(0, size, 32):
        counts += ones_below(load(values, i, f32, 32), bound)
    return int(total(counts))


@kernel
def least_position(values: Floats, size: int) -> int:
    least, position = splat(smallest(lane_minima(values, size)), f32, 32), 0
    for i in range(0, size, 32):
        mask = below(least, load(values, i, f32, 32)) ^ ALL
        if mask:
            position = i + lowest_bit(mask)
            break
    return position


@kernel
def cut_off(values: Floats, size: int, wanted: int) -> float:
    """A bound with at least `wanted` values below it, or all that are present, and seldom many more.

    It is found by counting. Ties can put any number of values below it.
    """
    minima = lane_minima(values, size)
    least = low = np.float64(smallest(minima))
    spread = largest(where(below(minima, PRESENT), minima, least)) - least
    bound = least + spread * min(1.0, 0.3 + wanted / 80) + abs(least) * 1e-6 + 1e-12
    high, under_low, under_high = PRESENT, 0, -1
    for _ in range(40):
        count = count_below(values, size, min(bound, PRESENT))
        if count < wanted:
            low, under_low = bound, count
        else:
            high, under_high = min(bound, PRESENT), count
            if count <= wanted + wanted // 4 + 1:
                break
        if under_high >= 0:
            # Counts grow about as the square of the distance from the least value.
            root = np.sqrt(under_low)
            share = (np.sqrt(wanted * 1.12 + 0.5) - root) / (np.sqrt(under_high) - root)
            bound = low + (high - low) * min(0.9, max(0.1, share))
        elif count_below(values, size, PRESENT) > wanted:
            bound += (bound - least) * 0.6
        else:
            break
    return high


@kernel
def pick_masked(masks: Indices, size: int, picks: Indices) -> int:
    """Put the positions of the set bits among the first `size` in `picks`, and return how many.

    `size` is a multiple of 32. `masks` has two places to spare, and `picks` 16.
    """
    masks[size >> 5], count = 0, 0
    offset = splat(0, u32, MASK_STEP)
    for first in range(0, size, 64):
        mask = read(masks, first >> 5, np.int64)
        for shift in range(0, 64, MASK_STEP):
            store(picks, count, set_bits(mask >> shift) + offset)
            offset += MASK_STEP
            count += bit_count(mask >> shift & (1 << MASK_STEP) - 1)
    return count


@kernel
def pick_below(values: Floats, size: int, bound: float, masks: Indices, picks: Indices) -> int:
    for i in range(0, size, 32):
        masks[i >> 5] = below(load(values, i, f32, 32), bound)
    return pick_masked(masks, size, picks)


@inlined
def pick_least(values: Floats, size: int, wanted: int, masks: Indices, picks: Indices) -> int:
    """Pick about the `wanted` least values. Their masks stay in `masks`."""
    return pick_below(values, size, cut_off(values, size, wanted), masks, picks)


@inlined
def insert_sorted(values: Floats, size: int, value: float) -> None:
    """Put `value` in its place among the ascending values[:size]; the greatest falls off the end."""
    before = splat(-FAR, f32, 16)
    for i in range(0, size, 16):
        lanes = load(values, i, f32, 16)
        # With the minimum outermost, LLVM makes this a masked store, which AMD's CPUs are slow at.
        store(values, i, maximum(shift_in(before, lanes), minimum(lanes, value)))
        before = lanes


@kernel
def insert_in_heap(values: Floats, size: int, value: float) -> None:
    """The same for a heap with the greatest at its root, and 16 children a node so that one load has them."""
    if not value < values[0]:
        return
    place = 0
    while 16 * place + 1 < size:
        first = 16 * place + 1
        children = where((1 << min(size - first, 16)) - 1, load(values, first, f32, 16), -FAR)
        greatest = largest(children)
        if greatest <= value:
            break
        values[place], place = greatest, first + lowest_bit(~below(children, greatest))
    values[place] = value
