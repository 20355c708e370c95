"""The rows that a search may return, in the form that kernels read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from annserve.index.aliases import Mask
from annserve.index.engine.overflow import Overflow
from annserve.index.engine.shelf import SlotArrays
from annserve.kernels.layout import Scope
from annserve.kernels.masks import flag_parts, flip_slots
from annserve.kernels.structs import Bytes, Struct


class Search(NamedTuple):
    """One kind of search, ready to run."""

    kernel: Callable[..., int]
    job: Struct
    k: int
    pool: int  # the nearest rows that a query keeps track of
    cost: float  # roughly, in nanoseconds a query


class Selection:
    """Belongs to the engine that made it."""

    def __init__(
        self, built: SlotArrays, added: Overflow, anchors: int, mask: Mask | None, *, scattered: bool
    ) -> None:
        """`scattered` says that rows were left out at random, and are to be treated as never stored."""
        size = len(built.rows)
        built_bits = part_bits = anchor_bits = np.zeros(0, np.uint8)
        matches = size if mask is None else int(np.count_nonzero(mask[:size]))
        if mask is not None and matches < size:
            built_bits = _slot_bits(built, mask[:size], mostly_set=2 * matches > size)
            parts, in_anchors = np.zeros(len(built.heads), np.bool_), np.zeros(anchors, np.bool_)
            flag_parts(built.packed.address, built_bits, parts, in_anchors)
            part_bits, anchor_bits = _bits(parts), _bits(in_anchors)
        in_overflow = np.zeros(len(added.stored.rows), np.bool_)
        in_overflow[added.slots] = True if mask is None else mask[size:]

        self.count = matches + int(np.count_nonzero(in_overflow))
        self.share = 1.0 if scattered else matches / max(size, 1)  # of the built rows
        self.scattered = scattered
        self.searches: dict[tuple[Any, ...], Search] = {}
        self.scope = Scope(
            built=built.packed,
            built_bits=built_bits,
            part_bits=part_bits,
            anchor_bits=anchor_bits,
            added=added.stored.packed,
            added_bits=_bits(in_overflow),
            newest_added=added.newest,
            earlier_added=added.earlier,
        )


def _slot_bits(built: SlotArrays, mask: Mask, *, mostly_set: bool) -> Bytes:
    """Only the rows of the rarer kind are visited, so a few deletions cost a large index little."""
    unusual = _bits(~mask if mostly_set else mask)
    bits = np.full(len(unusual), 0xFF * mostly_set, np.uint8)
    flip_slots(unusual, built.slots, bits)
    return bits


def _bits(flags: Mask) -> Bytes:
    return np.concatenate([np.packbits(flags, bitorder="little"), np.zeros(16, np.uint8)])
