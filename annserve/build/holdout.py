"""Choosing the rows that stand in for fresh queries."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.build.space import sample
from annserve.kernels.structs import Longs
from annserve.threads import chunks

_MOST_HELD_OUT = 8  # one distinct row in this many


class Holdout(NamedTuple):
    probes: Longs  # distinct rows
    learnable: NDArray[np.bool_]  # all rows but the probes and their copies, which would give them away
    originals: NDArray[np.bool_]  # the first of each set of equal rows


def hold_out(vectors: NDArray[Any], most: int, rng: np.random.Generator) -> Holdout:
    prints = _fingerprints(vectors, rng)
    firsts = _first_of_each(prints)
    probes = sample(firsts, min(most, len(firsts) // _MOST_HELD_OUT), rng)
    originals = np.zeros(len(vectors), np.bool_)
    originals[firsts] = True
    learnable, held = np.ones(len(vectors), np.bool_), prints[probes]
    for span in chunks(len(prints), 4):
        learnable[span] = np.isin(prints[span], held, invert=True)
    return Holdout(probes, learnable, originals)


def _first_of_each(prints: NDArray[np.uint64]) -> Longs:
    """As `np.unique(return_index=True)`, in half of its memory."""
    order = np.argsort(prints, kind="stable")
    is_first = np.ones(len(prints), np.bool_)
    for span in chunks(max(len(prints) - 1, 0), 4):
        is_first[1:][span] = prints[order[1:][span]] != prints[order[span]]
    return order[is_first]


def _fingerprints(vectors: NDArray[Any], rng: np.random.Generator) -> NDArray[np.uint64]:
    """A hash of each row's bits. A collision would only hold out one row more."""
    weights = rng.integers(2**63, size=vectors.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    bits, prints = vectors.view(f"u{vectors.itemsize}"), np.empty(len(vectors), np.uint64)
    for span in chunks(*vectors.shape):
        prints[span] = np.einsum("ij,j->i", bits[span], weights)
    return prints
