"""The build's inner loops: filling parts, and learning cliques."""

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from annserve.kernels.jit import entry, inlined
from annserve.kernels.layout import CLIQUE, FAR, LANES
from annserve.kernels.recall import read_clique, write_clique
from annserve.kernels.simd import below, cast, magnitude, splat, where
from annserve.kernels.structs import Bytes, Floats, Indices, Longs


@entry
def find_regrets(costs: Floats, regrets: Floats) -> None:
    """What each row loses if it cannot have its cheapest part."""
    for i in range(len(costs)):
        first = second = f32(FAR)
        for cost in costs[i]:
            first, second = min(first, cost), min(second, max(first, cost))
        regrets[i] = second - first


@entry
def fill_parts(costs: Floats, order: Longs, parts: Longs, sizes: Longs) -> None:
    """Each row in turn joins the cheapest part that has room. There must be room for all."""
    for i in order:
        best, lowest = -1, f32(0)
        for part in range(len(sizes)):
            if sizes[part] < LANES and (best < 0 or costs[i, part] < lowest):
                best, lowest = part, costs[i, part]
        parts[i] = best
        sizes[best] += 1


@entry
def add_to_groups(values: Floats, groups: Longs, weights: Floats, sums: Floats) -> None:
    for i in range(len(values)):
        row, into = values[i], sums[groups[i]]
        for j in range(len(row)):
            into[j] += row[j] * weights[i]


@inlined
def _connect(records: Bytes, size: int, sizes: Bytes, slot: int, part: int) -> None:
    """Add a part to a row's clique, unless it is there or the clique is full."""
    if sizes[slot] < CLIQUE:
        clique = read_clique(records, slot * size)
        if not below(magnitude(cast(clique, f32) - part), 0.5):  # part numbers have 24 bits, as float32 has
            write_clique(records, slot * size, where(1 << sizes[slot], splat(part, np.uint32, 16), clique))
            sizes[slot] += 1


@entry
def learn_cliques(
    records: Bytes, parts: Indices, neighbours: Indices, ignored: NDArray[np.bool_], sizes: Bytes
) -> None:
    """A row's clique is the parts of its nearest rows and of the rows that it is near to, nearest first.

    neighbours[rank, slot] is a slot. Unused places hold the row's own part, which needs no vote.
    """
    size = len(records) // len(parts)
    for slot in range(len(parts)):
        write_clique(records, slot * size, splat(parts[slot], np.uint32, 16))
    for others in neighbours:
        for slot in range(len(parts)):
            other = others[slot]
            if parts[other] != parts[slot] and not (ignored[slot] or ignored[other]):
                _connect(records, size, sizes, slot, parts[other])
                _connect(records, size, sizes, other, parts[slot])
