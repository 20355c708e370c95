"""Gripon and Berrou's clique network."""

import math
from enum import StrEnum
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from annserve.errors import InvalidInputError
from annserve.memories import theory
from annserve.memories.base import ITERATIONS, Symbols, as_setting
from annserve.memories.binary import BinaryMemory
from annserve.memories.links import Dynamics, Links


class Rule(StrEnum):
    """How a clique network retrieves."""

    # A neuron counts its active neighbours, plus γ if it is active. Each cluster keeps its maxima.
    SUM_OF_SUM = "sum_of_sum"
    # The same, but each cluster gives at most one vote, however many of its neurons are on.
    SUM_OF_MAX = "sum_of_max"
    # Erased clusters start all on, and a neuron stays on while every other cluster has an active neighbour of
    # it. This rule trusts the cue: one that fits no clique is answered with nothing, rather than mended.
    BOOLEAN = "boolean"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InvalidInputError(f"unknown rule {value!r}; use one of {', '.join(cls)}", field="rule")


class CliqueNetwork(BinaryMemory):
    """`clusters` clusters of `neurons` neurons.

    A message picks one neuron in each cluster, and is stored by joining them all to one another.
    `contains` never misses a stored message, and accepts others at about `theory.false_accepts`.
    """

    KIND = "clique"

    def __init__(self, clusters: int, neurons: int) -> None:
        self.clusters = as_setting(clusters, "clusters", 2)
        self.neurons = as_setting(neurons, "neurons", 1)
        super().__init__(self.clusters, Links(self.clusters, self.neurons))

    @classmethod
    def sized(cls, messages: int, *, error: float, clusters: int = 8, erased: int = 0) -> Self:
        """An empty network with room for this many random messages; see `theory.neurons_needed`."""
        return cls(clusters, theory.neurons_needed(messages, error=error, clusters=clusters, erased=erased))

    def recall(
        self, cues: ArrayLike, *, iterations: int = 4, rule: Rule | str = Rule.SUM_OF_SUM, gamma: int = 1
    ) -> Symbols:
        """The message that each cue leads to, with −1 where a cluster ends with no winner or several.

        A cue marks erased symbols with −1. Both sum rules also mend wrong symbols. `gamma` is their memory
        effect: the score that a neuron gets for being active already.
        """
        batch, single = self._batch(cues, "cues", erasures=True)
        answers = self._answers(batch, *self._dynamics(iterations, Rule(rule), gamma))
        return answers[0] if single else answers

    def activity(
        self, cues: ArrayLike, *, iterations: int = 4, rule: Rule | str = Rule.SUM_OF_SUM, gamma: int = 1
    ) -> NDArray[np.bool_]:
        """The neurons that `recall` leaves on, ties included: (clusters, neurons) flags for each cue."""
        batch, single = self._batch(cues, "cues", erasures=True)
        active = self._activity(batch, *self._dynamics(iterations, Rule(rule), gamma))
        return active[0] if single else active

    @property
    def bits(self) -> int:
        return theory.clique_bits(self.clusters, self.neurons)

    @property
    def message_bits(self) -> float:
        return self.clusters * math.log2(self.neurons)

    def _dynamics(self, iterations: int, rule: Rule, gamma: int) -> tuple[Dynamics, bool]:
        """The rule in the kernel's terms, and whether erased clusters start all on."""
        iterations, gamma = as_setting(iterations, "iterations", 1, ITERATIONS), as_setting(gamma, "gamma", 0)
        if rule is Rule.BOOLEAN:  # its own vote, and one from each other cluster
            return Dynamics(iterations, one_vote=True, gamma=1, threshold=self.clusters), True
        return Dynamics(iterations, one_vote=rule is Rule.SUM_OF_MAX, gamma=gamma), False

    def _header(self) -> dict[str, Any]:
        return {"settings": {"clusters": self.clusters, "neurons": self.neurons}}
