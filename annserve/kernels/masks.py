"""From one flag a row to the bits that a search reads."""

import numpy as np
from numpy.typing import NDArray

from annserve.kernels.jit import entry
from annserve.kernels.layout import Shelf
from annserve.kernels.select import bits_at
from annserve.kernels.simd import lowest_bit
from annserve.kernels.structs import Bytes, Indices, at


@entry
def flip_slots(unusual_rows: Bytes, slots: Indices, bits: Bytes) -> None:
    """Flip the bit of each row's slot, for the rows whose own bits are set."""
    for first in range(0, len(slots), 32):
        mask = bits_at(unusual_rows, first)
        while mask:
            slot, mask = slots[first + lowest_bit(mask)], mask & (mask - 1)
            bits[slot >> 3] ^= 1 << (slot & 7)


@entry
def flag_parts(shelf_address: int, bits: Bytes, parts: NDArray[np.bool_], anchors: NDArray[np.bool_]) -> None:
    """Flag the parts and anchors that have a slot whose bit is set."""
    shelf = at(Shelf, shelf_address)
    heads = shelf.parts.heads
    for part in range(len(parts)):
        first = heads[2 * part + 1]
        stop = heads[2 * part + 3] if part + 1 < len(parts) else len(shelf.rows)
        parts[part] = bits_at(bits, first) & ((1 << (stop - first)) - 1) != 0
        anchors[heads[2 * part]] |= parts[part]
