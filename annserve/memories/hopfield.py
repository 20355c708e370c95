"""Hopfield's network of dense ±1 patterns."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from annserve.memories import theory
from annserve.memories.base import ITERATIONS, Memory, Symbols, as_setting, check_size, refuse_symbols
from annserve.memories.files import check_like

Float = TypeVar("Float", bound=np.floating[Any])


def outer_sum(vectors: NDArray[Float]) -> NDArray[Float]:
    """Σ x xᵀ over the rows x: (..., n, d) gives (..., d, d), in the same type."""
    total: NDArray[Float] = vectors.mT @ vectors
    return total


class Hopfield(Memory):
    """`neurons` neurons. A message gives each of them −1 or 1, and W is Σ x xᵀ with a zero diagonal.

    `contains` asks whether a pattern is stable. Unlike the binary memories, a crowded Hopfield network
    forgets stored patterns; it also holds the opposite of each one.
    """

    KIND = "hopfield"
    ERASED = 0

    def __init__(self, neurons: int) -> None:
        self.neurons = as_setting(neurons, "neurons", 2)
        super().__init__(self.neurons)
        check_size(self.neurons**2 * 8)
        # Integers, held as floats for BLAS. In float64 their sums stay exact, so ties are real ties.
        self._weights = np.zeros((self.neurons, self.neurons))

    def recall(self, cues: ArrayLike, *, iterations: int = 4) -> Symbols:
        """Replace each cue x by sgn(Wx), all neurons at once. 0 is an erased or undecided symbol."""
        batch, single = self._batch(cues, "cues", erasures=True)
        states = batch.astype(np.float64)
        moving = np.arange(len(states))
        for _ in range(as_setting(iterations, "iterations", 1, ITERATIONS)):
            before = states[moving]
            states[moving] = after = np.sign(before @ self._weights)
            moving = moving[(after != before).any(axis=1)]
        answers = states.astype(np.int64)
        return answers[0] if single else answers

    @property
    def density(self) -> float:
        return int(np.count_nonzero(self._weights)) / (self.neurons * (self.neurons - 1))

    @property
    def bits(self) -> float:
        return theory.hopfield_bits(self.neurons, self.stored)

    @property
    def message_bits(self) -> float:
        return self.neurons

    @property
    def nbytes(self) -> int:
        return self._weights.nbytes

    def _store(self, messages: Symbols) -> None:
        self._weights += outer_sum(messages.astype(np.float64))
        np.fill_diagonal(self._weights, 0)

    def _contains(self, messages: Symbols) -> NDArray[np.bool_]:
        return np.asarray((messages @ self._weights * messages > 0).all(axis=1))

    def _check(self, batch: Symbols, name: str, erasures: bool) -> None:
        wrong = (batch < -1) | (batch > 1)
        if erasures:
            refuse_symbols(wrong, batch, name, "-1 or 1, or 0 for an erased symbol")
        else:
            refuse_symbols(wrong | (batch == 0), batch, name, "-1 or 1")

    def _header(self) -> dict[str, Any]:
        return {"settings": {"neurons": self.neurons}}

    def _connections(self) -> NDArray[np.int64]:
        return self._weights[self._upper()].astype(np.int64)

    def _restore(self, header: dict[str, Any], connections: NDArray[Any]) -> None:
        check_like(connections, self._connections())
        self._weights[self._upper()] = connections
        self._weights += self._weights.T

    def _upper(self) -> NDArray[np.bool_]:
        return ~np.tri(self.neurons, dtype=np.bool_)
