"""Sorting a ranking by distance, and ties by row, without a branch that depends on the values."""

import numpy as np
from numpy import float64 as f64

from annserve.kernels.jit import inlined, kernel
from annserve.kernels.simd import below, bit_count, load, splat, store
from annserve.kernels.structs import Doubles

RUN = 64  # entries; up to here, counting in SIMD is faster than merging

Ranking = tuple[Doubles, Doubles]  # distances, and distinct rows. Each array has 16 places to spare


@kernel
def sort_ranking(ranking: Ranking, spare: Ranking, count: int) -> None:
    """Sort the first `count` entries: short runs by counting, and then by merging them."""
    store(ranking[0], count, splat(np.inf, f64, 16))
    store(ranking[1], count, splat(np.inf, f64, 16))
    for start in range(0, count, RUN):
        _place_by_counting(ranking, spare, start, min(start + RUN, count))
    source, target, length = spare, ranking, RUN
    while length < count:
        for start in range(0, count, 2 * length):
            _merge(source, target, start, min(start + length, count), min(start + 2 * length, count))
        source, target, length = target, source, 2 * length
    for i in range(count):
        ranking[0][i], ranking[1][i] = source[0][i], source[1][i]


@inlined
def _place_by_counting(source: Ranking, target: Ranking, start: int, stop: int) -> None:
    """Each entry's place is the number of those that come before it."""
    distances, rows = source
    for i in range(start, stop):
        place = start
        for j in range(start, stop, 16):
            others = load(distances, j, f64, 16)
            farther = below(splat(distances[i], f64, 16), others)
            earlier = below(load(rows, j, f64, 16), rows[i])
            place += bit_count(below(others, distances[i]) | (earlier & ~farther))
        target[0][place], target[1][place] = distances[i], rows[i]


@inlined
def _merge(source: Ranking, target: Ranking, start: int, middle: int, stop: int) -> None:
    (distances, rows), left, right = source, start, middle
    for place in range(start, stop):
        nearer, tied = distances[right] < distances[left], distances[right] == distances[left]
        from_right = (left == middle) | (right < stop) & (nearer | tied & (rows[right] < rows[left]))
        taken = right if from_right else left
        target[0][place], target[1][place] = distances[taken], rows[taken]
        left, right = left + 1 - from_right, right + from_right
