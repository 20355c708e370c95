"""Willshaw's network of sparse binary patterns."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from annserve.memories.base import ITERATIONS, Symbols, as_setting, refuse_symbols
from annserve.memories.binary import BinaryMemory
from annserve.memories.links import Dynamics, Links


class Willshaw(BinaryMemory):
    """`neurons` neurons, of which each pattern x has `active` on. W is the OR of x xᵀ.

    A message lists the pattern's active neurons, in any order. An active neuron always counts itself, which
    stands for W's diagonal.
    """

    KIND = "willshaw"

    def __init__(self, neurons: int, active: int) -> None:
        self.neurons = as_setting(neurons, "neurons", 2)
        self.active = as_setting(active, "active", 2, self.neurons)
        super().__init__(self.active, Links(1, self.neurons))

    def recall(self, cues: ArrayLike, *, iterations: int = 4, threshold: int | None = None) -> Symbols:
        """The neurons that each cue leads to, in increasing order and padded with −1.

        Each step keeps the neurons whose score in Wx reaches `threshold` or, without one, the `active` best
        and their ties. If more than `active` remain, nothing tells them apart, and the answer is all −1.
        """
        batch, single = self._batch(cues, "cues", erasures=True)
        answers = self._answers(batch, self._dynamics(iterations, threshold))
        return answers[0] if single else answers

    def activity(
        self, cues: ArrayLike, *, iterations: int = 4, threshold: int | None = None
    ) -> NDArray[np.bool_]:
        """The neurons that `recall` leaves on, ties included: a flag for each neuron, for each cue."""
        batch, single = self._batch(cues, "cues", erasures=True)
        active = self._activity(batch, self._dynamics(iterations, threshold))[:, 0]
        return active[0] if single else active

    @property
    def bits(self) -> int:
        return math.comb(self.neurons, 2)

    @property
    def message_bits(self) -> float:
        return math.log2(math.comb(self.neurons, self.active))

    def _dynamics(self, iterations: int, threshold: int | None) -> Dynamics:
        return Dynamics(
            as_setting(iterations, "iterations", 1, ITERATIONS),
            keep=self.active,
            threshold=0 if threshold is None else as_setting(threshold, "threshold", 1),
        )

    def _check(self, batch: Symbols, name: str, erasures: bool) -> None:
        super()._check(batch, name, erasures)
        if erasures:  # a wrong symbol in a cue may well repeat a right one
            return
        ordered = np.sort(batch)
        repeats = ordered[:, 1:] == ordered[:, :-1]
        if repeats.any():
            repeated = np.where(repeats, ordered[:, 1:], self.ERASED).max(axis=1, keepdims=True)
            refuse_symbols(batch == repeated, batch, name, "each neuron only once in a row")

    def _header(self) -> dict[str, Any]:
        return {"settings": {"neurons": self.neurons, "active": self.active}}
