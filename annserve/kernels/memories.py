"""Binary connections: storing cliques, testing for them, and iterated retrieval.

Neurons come in groups of equal size. `links[g, n]` is a bit set: the neurons of group g that neuron n is
joined to, with n counted through all groups. Symbol i of a message names a neuron of group i % groups, so a
clique network has a group for each symbol and a Willshaw network has one for all of them.

Callers check that symbols are in range. Indices are unsigned where it matters, which spares Numba's test
for a negative one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve.kernels.jit import entry, inlined, kernel
from annserve.kernels.simd import bit_count, lowest_bit

Bits = NDArray[np.uint64]
Symbols = NDArray[np.int64]

ZERO, ONE, ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)


@inlined
def _word(symbol: Any) -> Any:
    return np.uint64(symbol) >> np.uint64(6)


@inlined
def _bit(symbol: Any) -> Any:
    return ONE << (np.uint64(symbol) & np.uint64(63))


@inlined
def _count(bits: Bits) -> int:
    total = 0
    for word in bits:
        total += bit_count(np.int64(word))
    return total


@inlined
def _rows(links: Bits, symbol: int) -> slice:
    """The neurons of this symbol's group."""
    size = links.shape[1] // len(links)
    first = symbol % len(links) * size
    return slice(first, first + size)


@entry
def join(links: Bits, messages: Symbols, both_ways: bool, columns: NDArray[np.uint32]) -> None:
    """Join each symbol's neuron to those of the later symbols, and of the earlier ones if `both_ways`.

    Messages are turned into `columns`, a batch at a time, so that one small block takes many writes in a row.
    """
    length, batch = columns.shape
    for start in range(0, len(messages), batch):
        some = messages[start : start + batch]
        for k in range(len(some)):
            for i in range(length):
                columns[i, k] = some[k, i]
        for i in range(length):
            for j in range(0 if both_ways else i + 1, length):
                if i != j:
                    block = links[j % len(links)][_rows(links, i)]
                    for k in range(len(some)):
                        block[columns[i, k], _word(columns[j, k])] |= _bit(columns[j, k])


@entry
def mirror(links: Bits, tile: Bits) -> None:
    """Copy the connections towards later groups into the way back. `tile` is scratch for 64 words."""
    groups, _, words = links.shape
    for j in range(groups):
        for i in range(j):
            forth, back = links[j][_rows(links, i)], links[i][_rows(links, j)]
            for down in range(words):
                for across in range(words):
                    source = forth[64 * down : 64 * down + 64]
                    target = back[64 * across : 64 * across + 64]
                    for row in range(64):
                        tile[row] = source[row, across] if row < len(source) else ZERO
                    _transpose(tile)
                    for row in range(len(target)):
                        target[row, down] = tile[row]


@inlined
def _transpose(tile: Bits) -> None:
    """Transpose 64 × 64 bits by swapping the off-diagonal quarters of ever smaller squares."""
    _swap_quarters(tile, 32, 0x00000000FFFFFFFF)
    _swap_quarters(tile, 16, 0x0000FFFF0000FFFF)
    _swap_quarters(tile, 8, 0x00FF00FF00FF00FF)
    _swap_quarters(tile, 4, 0x0F0F0F0F0F0F0F0F)
    _swap_quarters(tile, 2, 0x3333333333333333)
    _swap_quarters(tile, 1, 0x5555555555555555)


@inlined
def _swap_quarters(tile: Bits, half: int, left: int) -> None:
    for top in range(0, 64, 2 * half):
        for row in range(top, top + half):
            differ = ((tile[row] >> np.uint64(half)) ^ tile[row + half]) & np.uint64(left)
            tile[row] ^= differ << np.uint64(half)
            tile[row + half] ^= differ


@entry
def find(links: Bits, messages: Symbols, found: NDArray[np.bool_], rows: Bits) -> None:
    """Whether each symbol's neuron is joined to the later symbols'. `rows` is scratch, a word a symbol."""
    groups, neurons, words = links.shape
    # How far the next symbol's group lies in `flat`: as the source of a connection, and as its target.
    source = np.uint64(neurons // groups * words if groups > 1 else 0)
    target = np.uint64(neurons * words if groups > 1 else 0)
    flat = links.flat
    for k in range(len(messages)):
        common = ONE
        for j in range(np.uint64(len(rows))):
            symbol = np.uint64(messages[k, j])
            rows[j] = np.uint64(j) * source + symbol * np.uint64(words)
            column, common = np.uint64(j) * target + _word(symbol), _bit(symbol)
            for i in range(np.uint64(j)):
                common &= flat[rows[i] + column]
            if not common:
                break
        found[k] = common != 0


@entry
def light(cues: Symbols, states: Bits) -> None:
    """Switch on the neurons that each cue names. A state holds a bit set for each group."""
    for k in range(len(cues)):
        for i, symbol in enumerate(cues[k]):
            if symbol >= 0:
                states[k, i % states.shape[1], _word(symbol)] |= _bit(symbol)


@entry
def read(states: Bits, answers: Symbols) -> None:
    """List each group's active neurons in its row of `answers`, unless there are more than the row holds."""
    for k in range(len(states)):
        for group in range(states.shape[1]):
            active, answer = states[k, group], answers[k, group]
            if _count(active) <= len(answer):
                listed = 0
                for word in range(len(active)):
                    bits = np.int64(active[word])
                    while bits:
                        answer[listed] = 64 * word + lowest_bit(bits)
                        listed += 1
                        bits &= bits - 1


@entry
def settle(
    links: Bits,
    states: Bits,
    iterations: int,
    one_vote: bool,
    gamma: int,
    keep: int,
    threshold: int,
    planes: Bits,
    votes: Bits,
) -> None:
    """Score every neuron and keep the winners, `iterations` times or until nothing changes.

    A neuron scores its active neighbours (at most one a group, if `one_vote`), plus `gamma` if it is active.
    The winners are those that reach `threshold` or, if that is 0, each group's best `keep` and their ties.
    A neuron that scores nothing never wins.

    Scores are bit-sliced: `planes[b]` holds bit b of every neuron's score, so that one operation serves 64
    neurons. Here a state is flat. `planes` is scratch of 64 such rows, and `votes` of one.
    """
    groups, _, words = links.shape
    for k in range(len(states)):
        state = states[k]
        for _ in range(iterations):
            depth = _score(links, state, one_vote, gamma, threshold, planes, votes)
            changed = False
            for group in range(groups):
                span = slice(group * words, (group + 1) * words)
                above, level = votes[span], planes[63][span]  # both are free by now
                changed |= _select(planes[:depth, span], keep, threshold, state[span], above, level)
            if not changed:
                break


@kernel
def _score(
    links: Bits, state: Bits, one_vote: bool, gamma: int, threshold: int, planes: Bits, votes: Bits
) -> int:
    """Fill `planes` with the scores, and return how many of them that took."""
    groups, neurons, words = links.shape
    highest, depth = max(gamma + (groups if one_vote else _count(state)), threshold), 0
    while highest >> depth:
        for word in range(len(state)):
            planes[depth, word] = state[word] if gamma >> depth & 1 else ZERO
        depth += 1
    for word in range(len(votes)):
        votes[word] = ZERO
    for group in range(groups):
        for word in range(words):
            bits = np.int64(state[group * words + word])
            while bits:
                _gather(links, group * (neurons // groups) + 64 * word + lowest_bit(bits), votes)
                bits &= bits - 1
                if not one_vote:
                    _add(votes, planes, depth)
        if one_vote:
            _add(votes, planes, depth)
    return depth


@inlined
def _gather(links: Bits, neuron: int, votes: Bits) -> None:
    groups, _, words = links.shape
    for group in range(groups):
        for word in range(words):
            votes[np.uint64(group * words + word)] |= links[group, np.uint64(neuron), word]


@inlined
def _add(votes: Bits, planes: Bits, depth: int) -> None:
    """Add 1 to the scores of the neurons in `votes`, which carries, and ends empty as no score overflows."""
    for plane in range(depth):
        for word in range(len(votes)):
            carry = planes[plane, word] & votes[word]
            planes[plane, word] ^= votes[word]
            votes[word] = carry


@inlined
def _select(planes: Bits, keep: int, threshold: int, state: Bits, above: Bits, level: Bits) -> bool:
    """Make one group's winners its state, and say whether that changed it.

    The scores are compared with a bar, from their highest bit down: `level` holds the neurons that equal it
    so far, and `above` those that have passed it. Without a threshold, each bit of the bar is set if that
    still leaves `keep` neurons.
    """
    words = len(state)
    for word in range(words):
        above[word], level[word] = ZERO, ALL
    bar = 0
    for plane in range(len(planes) - 1, -1, -1):
        left = 0
        for word in range(words):
            left += bit_count(np.int64(above[word] | (level[word] & planes[plane, word])))
        if (threshold >> plane & 1) if threshold else (left >= keep):
            bar |= 1 << plane
            for word in range(words):
                level[word] &= planes[plane, word]
        else:
            for word in range(words):
                above[word] |= level[word] & planes[plane, word]
    changed = False
    for word in range(words):
        winners = above[word] | level[word] if bar else above[word]
        changed |= winners != state[word]
        state[word] = winners
    return changed
