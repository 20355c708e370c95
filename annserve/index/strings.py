"""Many byte strings as two arrays, so that a million of them open without being read."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.index.aliases import Arrays


class Strings:
    """String i is data[offsets[i]:offsets[i + 1]], as in Arrow."""

    def __init__(self, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self._arrays = data, offsets
        self.size = len(data)
        self._data = data.data  # a memoryview is indexed several times faster than an array
        self._offsets = offsets.data

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        offsets = np.zeros(len(strings) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=offsets[1:])
        return cls(np.frombuffer(b"".join(strings), np.uint8), offsets)

    @classmethod
    def of_arrow(cls, strings: Any) -> Self:
        """From a large_string array with no nulls, without a copy of the text."""
        if not len(strings):
            return cls.of([])
        _, offset_buffer, data = strings.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
        return cls(np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])

    @classmethod
    def stored(cls, arrays: Arrays, name: str) -> Self:
        return cls(arrays[f"{name}.data"], arrays[f"{name}.offsets"])

    def to_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return {f"{name}.data": self._arrays[0], f"{name}.offsets": self._arrays[1]}

    def to_arrow(self) -> Any:
        """As a large_string array, without a copy."""
        import pyarrow as pa

        data, offsets = map(pa.py_buffer, self._arrays)
        return pa.Array.from_buffers(pa.large_string(), len(self), [None, offsets, data])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> bytes:
        return self._data[self._offsets[position] : self._offsets[position + 1]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        data = self._data
        return (data[start:end].tobytes() for start, end in pairwise(self._offsets))

    def take(self, positions: Iterable[int]) -> list[bytes]:
        """Copies: the garbage collector would track each view, and a long list of those sets it off."""
        data, offsets = self._data, self._offsets
        return [data[offsets[i] : offsets[i + 1]].tobytes() for i in positions]

    def texts(self, positions: Iterable[int]) -> list[str]:
        data, offsets = self._data, self._offsets
        return [data[offsets[i] : offsets[i + 1]].tobytes().decode() for i in positions]
