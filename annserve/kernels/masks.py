"""From one flag a row to the bits that a search reads."""

import numpy as np
from numpy.typing import NDArray

from annserve.kernels.jit import entry
from annserve.kernels.layout import Shelf
from annserve.kernels.select import bits_at
from annserve.kernels.structs import Bytes, at


@entry
def flag_slots(shelf_address: int, by_row: NDArray[np.bool_], by_slot: NDArray[np.bool_]) -> None:
    rows = at(Shelf, shelf_address).rows
    for slot in range(len(rows)):
        by_slot[slot] = by_row[rows[slot]]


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
