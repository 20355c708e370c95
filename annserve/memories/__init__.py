"""Associative memories, usable without an index. `annserve.memories.decisive` also needs PyTorch."""

from annserve.memories import theory
from annserve.memories.base import Memory
from annserve.memories.clique import CliqueNetwork, Rule
from annserve.memories.files import DamagedMemoryError
from annserve.memories.hopfield import Hopfield, outer_sum
from annserve.memories.records import RecordMemory
from annserve.memories.willshaw import Willshaw

__all__ = [
    "CliqueNetwork",
    "DamagedMemoryError",
    "Hopfield",
    "Memory",
    "RecordMemory",
    "Rule",
    "Willshaw",
    "outer_sum",
    "theory",
]
