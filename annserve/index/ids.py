"""The ids of a version's built rows: from row to id, and back by binary search."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from annserve.index.aliases import Arrays
from annserve.index.strings import Strings

ABSENT = -1
_ROW_BITS = 2**32 - 1


class Ids(Protocol):
    @property
    def order(self) -> Sequence[int]:
        """The rows, by increasing id."""

    def at(self, rows: NDArray[np.int64]) -> NDArray[Any]: ...

    def find(self, ids: list[Any]) -> NDArray[np.int64]:
        """Each id's row, or ABSENT."""


class RowNumbers:
    def __init__(self, rows: int) -> None:
        self.order = range(rows)

    def at(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return rows.copy()

    def find(self, ids: list[Any]) -> NDArray[np.int64]:
        wanted = np.array(ids, np.int64)
        return np.where((wanted >= 0) & (wanted < len(self.order)), wanted, ABSENT)


class IntegerIds:
    def __init__(self, arrays: Arrays) -> None:
        self._values = arrays["ids.values"]
        self._order = arrays["ids.order"]
        self.order = self._order.data

    def at(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return self._values[rows]

    def find(self, ids: list[Any]) -> NDArray[np.int64]:
        wanted = np.array(ids, np.int64)
        rows = self._order.take(self._values.searchsorted(wanted, sorter=self._order), mode="clip")
        return np.where(self._values[rows] == wanted, rows, ABSENT)


class StringIds:
    def __init__(self, arrays: Arrays) -> None:
        self.strings = Strings.stored(arrays, "ids")
        self._table = arrays["ids.table"]
        self.order = arrays["ids.order"].data

    def at(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        ids = np.fromiter(self.strings.texts(rows.ravel().tolist()), object, rows.size)
        return ids if rows.ndim == 1 else ids.reshape(rows.shape)

    def find(self, ids: list[Any]) -> NDArray[np.int64]:
        wanted = [id.encode() for id in ids]
        hashes = _hashes(wanted, len(wanted))
        starts, ends = self._table.searchsorted(hashes), self._table.searchsorted(hashes | _ROW_BITS, "right")
        rows, table = np.full(len(ids), ABSENT), self._table.data
        for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            for entry in table[start:end] if start < end else ():
                if self.strings[entry & _ROW_BITS] == wanted[i]:
                    rows[i] = entry & _ROW_BITS
        return rows


def _hashes(ids: Iterable[bytes], count: int) -> NDArray[np.uint64]:
    """The high half of each id's hash. The table keeps the row in the low half, and is sorted."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, ids), np.uint64, count) & ~np.uint64(_ROW_BITS)


def stored_ids(arrays: Arrays, rows: int) -> Ids:
    if "ids.values" in arrays:
        return IntegerIds(arrays)
    return StringIds(arrays) if "ids.data" in arrays else RowNumbers(rows)


def id_arrays(ids: Any) -> dict[str, NDArray[Any]]:
    """What to store for an Arrow array of distinct ids. Row numbers need nothing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_integer(ids.type):
        values = ids.to_numpy()
        if np.array_equal(values, np.arange(len(values))):
            return {}
        return {"ids.values": values, "ids.order": np.argsort(values)}
    if not len(ids):
        return {}
    order = pc.sort_indices(ids).to_numpy().view(np.int64)
    strings = Strings.of_arrow(ids)
    table = np.sort(_hashes(strings, len(ids)) | np.arange(len(ids), dtype=np.uint64))
    return {**strings.to_arrays("ids"), "ids.order": order, "ids.table": table}
