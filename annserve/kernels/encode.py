"""Writing residuals as the product codes that `scan` reads."""

from numpy import float32 as f32

from annserve.kernels.jit import entry
from annserve.kernels.layout import LANES
from annserve.kernels.simd import below, load, lowest_bit, smallest, splat
from annserve.kernels.structs import Bytes, Floats, Longs


@entry
def choose_symbols(codebook: Floats, directions: Floats, symbols: Bytes, decoded: Floats) -> None:
    """In each subspace, the nearest of its 16 codewords, and that codeword's values."""
    span = directions.shape[1] // symbols.shape[1]
    for i in range(len(directions)):
        for subspace in range(symbols.shape[1]):
            costs = splat(0, f32, 16)
            for axis in range(subspace * span, (subspace + 1) * span):
                gaps = load(codebook, axis * 16, f32, 16) - directions[i, axis]
                costs += gaps * gaps
            symbol = lowest_bit(~below(splat(smallest(costs), f32, 16), costs))
            symbols[i, subspace] = symbol
            for axis in range(subspace * span, (subspace + 1) * span):
                decoded[i, axis] = codebook[axis * 16 + symbol]


@entry
def write_lanes(blocks: Bytes, lanes: Longs, symbols: Bytes, terms: Bytes) -> None:
    """Put each row's symbols and its four bytes of terms in its lane, counted through all blocks.

    Sixty-four bytes hold four subspaces: the low halves of the bytes two, and the high halves two.
    Lanes 0 to 15 take the even bytes and the rest the odd ones, which is how `table_sums` parts them.
    """
    subspaces = symbols.shape[1]
    for i in range(len(lanes)):
        block, lane = blocks[lanes[i] // LANES], lanes[i] % LANES
        for first in range(0, subspaces, 4):
            for j in range(2):
                pair = symbols[i, first + j] | symbols[i, first + j + 2] << 4
                block[first * 16 + j * 32 + lane % 16 * 2 + lane // 16] = pair
        for j in range(4):
            block[subspaces * 16 + lane * 4 + j] = terms[i, j]
