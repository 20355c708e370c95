"""Binary connections, a bit each: what the Willshaw, clique and record memories are made of."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.kernels import memories as kernels
from annserve.kernels.memories import Bits
from annserve.memories.base import Symbols, check_size
from annserve.memories.files import check_like

_BATCH_SYMBOLS = 16_384  # turned into columns at a time
_WRITES_A_TILE = 256  # mirroring 64 × 64 connections costs about as much as writing this many one by one


class Dynamics(NamedTuple):
    """How neurons are scored and which of them win; `kernels.settle` has the meanings."""

    iterations: int
    one_vote: bool = False
    gamma: int = 1
    keep: int = 1
    threshold: int = 0


class Links:
    """`groups` groups of `size` neurons. Symbol i of a message names a neuron of group i % groups.

    Storing and finding need each connection once, from the earlier group to the later. Retrieval also needs
    the way back, which is filled in when it is first needed; until then its pages are not touched. Readers
    that race to fill it write the same words. A single group always holds both ways.

    Symbols must have been checked: the kernels do not.
    """

    def __init__(self, groups: int, size: int) -> None:
        self.groups, self.size, self.words = groups, size, -(-size // 64)
        check_size(groups * groups * size * self.words * 8)
        self._bits = np.zeros((groups, groups * size, self.words), np.uint64)
        self._both_ways = groups == 1

    @property
    def nbytes(self) -> int:
        return self._bits.nbytes

    def count(self) -> int:
        total = sum(int(np.bitwise_count(block).sum()) for block in self._one_way_blocks())
        return total // 2 if self.groups == 1 else total

    def join(self, messages: Symbols) -> None:
        """Join the neurons of each message to one another."""
        count, length = messages.shape
        if self.groups > 1 and count > _WRITES_A_TILE * self.words**2:
            self._both_ways = False
        columns = np.empty((length, max(_BATCH_SYMBOLS // length, 64)), np.uint32)
        kernels.join(self._bits, messages, self._both_ways, columns)

    def find(self, messages: Symbols) -> NDArray[np.bool_]:
        """Whether the neurons of each message are all joined to one another."""
        found = np.empty(len(messages), np.bool_)
        kernels.find(self._bits, messages, found, np.empty(messages.shape[1], np.uint64))
        return found

    def neighbours(self, neurons: Symbols) -> Bits:
        """For each row of a single group's neurons, the bit set of those that are joined to all of them."""
        common = np.tile(self.everyone(), (len(neurons), 1))
        for column in neurons.T:
            common &= self._bits[0, column]
        return common

    def light(self, cues: Symbols) -> Bits:
        """A state for each cue, with its neurons on: a bit set for each group."""
        states = np.zeros((len(cues), self.groups, self.words), np.uint64)
        kernels.light(cues, states)
        return states

    def settle(self, states: Bits, dynamics: Dynamics) -> None:
        if not self._both_ways:
            kernels.mirror(self._bits, np.empty(64, np.uint64))
            self._both_ways = True
        width = self.groups * self.words
        planes, votes = np.empty((64, width), np.uint64), np.empty(width, np.uint64)
        kernels.settle(self._bits, states.reshape(-1, width), *dynamics, planes, votes)

    def read(self, states: Bits, length: int) -> Symbols:
        """States as messages. A group with too many neurons on is left at −1, as is any symbol it lacks."""
        answers = np.full((len(states), self.groups, length // self.groups), -1, np.int64)
        kernels.read(states, answers)
        return answers.reshape(-1, length)

    def everyone(self) -> Bits:
        """The bit set of a whole group."""
        return np.packbits(np.arange(64 * self.words) < self.size, bitorder="little").view("<u8")

    def unpack(self, sets: Bits) -> NDArray[np.bool_]:
        """Bit sets as a flag for each neuron of the group."""
        return np.unpackbits(sets.view(np.uint8), axis=-1, count=self.size, bitorder="little").view(np.bool_)

    def one_way(self) -> Bits:
        """The connections towards each group from the groups before it; all of them if there is one group."""
        return np.concatenate(self._one_way_blocks())

    def restore(self, one_way: Bits) -> None:
        """Fill new links with what `one_way` gave."""
        check_like(one_way, self.one_way())
        if (one_way & ~self.everyone()).any():
            raise ValueError("it joins neurons that do not exist")
        start = 0
        for block in self._one_way_blocks():
            block[:] = one_way[start : start + len(block)]
            start += len(block)

    def _one_way_blocks(self) -> list[Bits]:
        if self.groups == 1:
            return [self._bits[0]]
        return [self._bits[group, : group * self.size] for group in range(1, self.groups)]
