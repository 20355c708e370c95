"""What the Willshaw and clique networks have in common: a message is a clique in binary connections."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annserve.kernels.memories import Bits
from annserve.memories.base import Memory, Symbols, refuse_symbols
from annserve.memories.links import Dynamics, Links
from annserve.threads import spans

_STATE_WORDS = 2**17  # settled at a time, so that a long batch of cues needs no more memory than its answers


class BinaryMemory(Memory):
    ERASED = -1

    def __init__(self, length: int, links: Links) -> None:
        super().__init__(length)
        self._links = links

    @property
    def density(self) -> float:
        return self._links.count() / self.bits

    @property
    def nbytes(self) -> int:
        """The bytes set aside in RAM: a bit for each ordered pair of neurons."""
        return self._links.nbytes

    def _store(self, messages: Symbols) -> None:
        self._links.join(messages)

    def _contains(self, messages: Symbols) -> NDArray[np.bool_]:
        return self._links.find(messages)

    def _check(self, batch: Symbols, name: str, erasures: bool) -> None:
        lowest, size = (self.ERASED if erasures else 0), self._links.size
        if batch.size and (batch.min() < lowest or batch.max() >= size):
            expected = f"0 to {size - 1}" + (", or -1 for an erased symbol" if erasures else "")
            refuse_symbols((batch < lowest) | (batch >= size), batch, name, expected)

    def _answers(self, cues: Symbols, dynamics: Dynamics, erased_on: bool = False) -> Symbols:
        answers = np.empty_like(cues)
        for span, states in self._settled(cues, dynamics, erased_on):
            answers[span] = self._links.read(states, self.length)
        return answers

    def _activity(self, cues: Symbols, dynamics: Dynamics, erased_on: bool = False) -> NDArray[np.bool_]:
        active = np.empty((len(cues), self._links.groups, self._links.size), np.bool_)
        for span, states in self._settled(cues, dynamics, erased_on):
            active[span] = self._links.unpack(states)
        return active

    def _settled(self, cues: Symbols, dynamics: Dynamics, erased_on: bool) -> Iterator[tuple[slice, Bits]]:
        links = self._links
        for span in spans(len(cues), max(_STATE_WORDS // (links.groups * links.words), 1)):
            states = links.light(cues[span])
            if erased_on:
                states[cues[span] == self.ERASED] = links.everyone()
            links.settle(states, dynamics)
            yield span, states

    def _connections(self) -> Bits:
        return self._links.one_way()

    def _restore(self, header: dict[str, Any], connections: NDArray[Any]) -> None:
        self._links.restore(connections)
