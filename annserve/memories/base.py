"""What every memory offers, and the checks on what it is given."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from annserve.counts import as_count
from annserve.errors import InvalidInputError, LimitError
from annserve.memories.files import Saved

Symbols = NDArray[np.int64]

MEMORY_BYTES = 4 * 2**30  # of one memory's connections
ITERATIONS = 10_000


class Memory(Saved, ABC):
    """An associative memory of messages that are `length` symbols long.

    Every method takes one message or a batch, a row each, and answers in the same form. Any number of
    threads may read a memory at once, but not while one stores.
    """

    ERASED: ClassVar[int]  # marks an unknown symbol in a cue, and an unresolved one in an answer

    def __init__(self, length: int) -> None:
        self.length = length
        self.stored = 0  # messages, repeats included

    def __len__(self) -> int:
        return self.stored

    def store(self, messages: ArrayLike) -> None:
        """Add messages to those already held. If any is refused, none is stored."""
        batch, _ = self._batch(messages, "messages", erasures=False)
        self._store(batch)
        self.stored += len(batch)

    def contains(self, messages: ArrayLike) -> NDArray[np.bool_]:
        """Whether the memory recognises each message."""
        batch, single = self._batch(messages, "messages", erasures=False)
        found = self._contains(batch)
        return found[0] if single else found

    def __contains__(self, message: ArrayLike) -> bool:
        if np.ndim(message) != 1:
            raise InvalidInputError("`in` takes one message; use contains() for a batch", field="messages")
        return bool(self.contains(message))

    @abstractmethod
    def recall(self, cues: ArrayLike, *, iterations: int = 4) -> Symbols:
        """The message that each cue leads to. A cue may hold erased and wrong symbols."""

    @property
    @abstractmethod
    def density(self) -> float:
        """The share of the possible connections that are in use."""

    @property
    @abstractmethod
    def bits(self) -> float:
        """The size of the memory as the papers count it: what its possible connections can hold."""

    @property
    @abstractmethod
    def message_bits(self) -> float:
        """The information in one message drawn at random."""

    @property
    def efficiency(self) -> float:
        """Bits of the stored messages for each bit of memory. It says nothing of how well they come back."""
        return self.stored * self.message_bits / self.bits

    @abstractmethod
    def _store(self, messages: Symbols) -> None: ...

    @abstractmethod
    def _contains(self, messages: Symbols) -> NDArray[np.bool_]: ...

    @abstractmethod
    def _check(self, batch: Symbols, name: str, erasures: bool) -> None:
        """Refuse symbols that this memory has no neuron for."""

    def _batch(self, values: ArrayLike, name: str, erasures: bool) -> tuple[Symbols, bool]:
        """`values` as checked rows, and whether they were a single message."""
        expected = f"{name} must be one row of {self.length} symbols, or a table of such rows"
        try:
            given = np.asarray(values)
        except ValueError:
            raise InvalidInputError(f"{expected}; these rows differ in length", field=name) from None
        if given.shape == (0,):
            given = np.empty((0, self.length), np.int64)
        if given.ndim not in (1, 2) or given.shape[-1] != self.length:
            raise InvalidInputError(f"{expected}; got the shape {given.shape}", field=name)
        batch = _integers(np.atleast_2d(given), name)
        self._check(batch, name, erasures)
        return batch, given.ndim == 1


def _integers(given: NDArray[Any], name: str) -> Symbols:
    if given.dtype.kind not in "iuf":
        raise InvalidInputError(f"{name} must hold integers, not {given.dtype.name} values", field=name)
    with np.errstate(invalid="ignore"):
        batch = np.ascontiguousarray(given, np.int64)
    if not np.can_cast(given.dtype, np.int64):
        refuse_symbols(batch != given, given, name, "a 64-bit integer")
    return batch


def refuse_symbols(wrong: NDArray[np.bool_], batch: NDArray[Any], name: str, expected: str) -> None:
    """Raise an error about the first symbol that `wrong` marks, if there is one."""
    if wrong.any():
        row, place = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InvalidInputError(
            f"{name}: symbol {place} of row {row} is {batch[row, place]}; expected {expected}", field=name
        )


def as_setting(value: Any, name: str, least: int, most: int = 2**31) -> int:
    """A count that always has a bound, since the formulas take it into floats."""
    return as_count(value, name, most, least)


def check_size(size: int) -> None:
    if size > MEMORY_BYTES:
        raise LimitError(
            f"these connections would take {size / 2**30:,.1f} GiB, and a memory may take "
            f"{MEMORY_BYTES // 2**30} GiB; use fewer neurons"
        )
