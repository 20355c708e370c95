"""Metadata as columns that a filter can scan without reading any JSON.

A field's distinct values are its *terms*, sorted by kind and then by value. A row holds the *codes* of its
values: their places among the terms, from 1. Any comparison is then a range of codes, whatever the values'
types. A field that most rows have once is *dense*, with one code a row and 0 for none. Any other lists a row
beside each code, so that lists and rare fields cost only what they hold.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from annserve.index.aliases import Arrays, Mask
from annserve.index.strings import Strings

Value = bool | int | float | str

_KINDS = {type(None): 0, bool: 1, int: 2, float: 2, str: 3}
_decode = msgspec.json.Decoder().decode


class Field:
    def __init__(
        self, terms: Strings, places: range, codes: NDArray[np.uint32], rows: NDArray[np.uint32], count: int
    ) -> None:
        self._terms, self._places, self._codes, self._rows, self._count = terms, places, codes, rows, count

    def present(self) -> Mask:
        return self._mask(self._codes != 0)

    def among(self, values: Iterable[Value]) -> Mask:
        wanted = {code for value in values if (code := self._code(value))}
        if len(wanted) > 8:  # beyond which a table is faster than comparisons
            table = np.zeros(len(self._places) + 1, np.bool_)
            table[list(wanted)] = True
            return self._mask(table.take(self._codes))
        matches = np.zeros(len(self._codes), np.bool_)
        for code in wanted:
            matches |= self._codes == code
        return self._mask(matches)

    def beyond(self, bound: Value, *, above: bool, inclusive: bool) -> Mask:
        """Rows with a value of the bound's own kind on one side of it."""
        kind = _KINDS[type(bound)]
        cut = (bisect_left if above == inclusive else bisect_right)(
            self._places, (kind, bound), key=self._key
        )
        end = bisect_left(self._places, (kind + above,), key=self._key)
        low, high = (cut, end) if above else (end, cut)
        return self._mask((self._codes > low) & (self._codes <= high))

    def _code(self, value: Value) -> int:
        key = (_KINDS[type(value)], value)
        place = bisect_left(self._places, key, key=self._key)
        return place + 1 if place < len(self._places) and self._key(self._places[place]) == key else 0

    def _key(self, place: int) -> tuple[Any, ...]:
        term = _decode(self._terms[place])
        return _KINDS[type(term)], term

    def _mask(self, matches: Mask) -> Mask:
        if len(self._codes) and not len(self._rows):
            return matches
        mask = np.zeros(self._count, np.bool_)
        mask[self._rows.take(np.flatnonzero(matches))] = True
        return mask


class Fields:
    """All the fields of `count` rows, end to end in shared arrays, by name."""

    def __init__(self, arrays: Arrays, count: int) -> None:
        self.arrays = arrays
        self.count = count
        self._names = Strings.stored(arrays, "fields.names")
        self._terms = Strings.stored(arrays, "fields.terms")

    @classmethod
    def of(cls, texts: Iterable[bytes], count: int) -> Self:
        """From the JSON objects of the first rows; the rest have no metadata."""
        columns = _columns(texts)
        names = sorted(columns)
        terms: list[bytes] = []
        codes, rows = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
        starts = np.zeros((len(names) + 1, 3), np.int64)  # of each field's terms, codes and rows
        for position, name in enumerate(names):
            own_terms, own_codes, own_rows = columns.pop(name).encoded(count)
            terms += own_terms
            codes.append(own_codes)
            rows.append(own_rows)
            starts[position + 1] = len(own_terms), len(own_codes), len(own_rows)
        arrays = {
            **Strings.of([name.encode() for name in names]).to_arrays("fields.names"),
            **Strings.of(terms).to_arrays("fields.terms"),
            "fields.starts": starts.cumsum(axis=0),
            "fields.codes": np.concatenate(codes),
            "fields.rows": np.concatenate(rows),
        }
        return cls(arrays, count)

    def __getitem__(self, name: str) -> Field:
        """A field that no row has is empty."""
        wanted = name.encode()
        first = bisect_left(range(len(self._names)), wanted, key=self._names.__getitem__)
        known = first < len(self._names) and self._names[first] == wanted
        terms, codes, rows = self.arrays["fields.starts"][[first, first + known]].T.tolist()
        return Field(
            self._terms,
            range(*terms),
            self.arrays["fields.codes"][slice(*codes)],
            self.arrays["fields.rows"][slice(*rows)],
            self.count,
        )


class _Mark(Enum):
    """Terms that a set could not hold as they are: Python takes True for 1."""

    CONTAINER = b"null"  # an object or an empty list, which exists but equals nothing
    FALSE = b"false"
    TRUE = b"true"


class _Column:
    def __init__(self) -> None:
        self.rows = array("I")
        self.values: list[Any] = []

    def encoded(self, count: int) -> tuple[list[bytes], NDArray[np.uint32], NDArray[np.uint32]]:
        distinct = set(self.values)
        marks = [mark for mark in _Mark if mark in distinct]
        distinct.difference_update(marks)
        ordered = sorted(v for v in distinct if type(v) is not str) + sorted(
            v for v in distinct if type(v) is str
        )
        terms = [mark.value for mark in marks] + list(map(msgspec.json.encode, ordered))
        code_of = {value: code for code, value in enumerate(marks + ordered, 1)}
        codes = np.fromiter(map(code_of.__getitem__, self.values), np.uint32, len(self.values))
        rows = np.array(self.rows, np.uint32)
        if 4 * len(rows) < count or (rows[1:] == rows[:-1]).any():
            return terms, codes, rows
        dense = np.zeros(count, np.uint32)
        dense[rows] = codes
        return terms, dense, rows[:0]


def _columns(texts: Iterable[bytes]) -> dict[str, _Column]:
    columns: dict[str, _Column] = defaultdict(_Column)
    for row, text in enumerate(texts):
        for name, value in _decode(text).items():
            _add(columns, row, name, value)
    return columns


def _add(columns: dict[str, _Column], row: int, name: str, value: Any) -> None:
    """A list stands for its elements, and an object's members are fields with dotted names."""
    kind = type(value)
    if value is None:
        return
    if kind is bool:
        value = _Mark.TRUE if value else _Mark.FALSE
    elif kind is list:
        for element in value:
            _add(columns, row, name, element)
        if any(element is not None for element in value):
            return
        value = _Mark.CONTAINER
    elif kind is dict:
        for member, inner in value.items():
            _add(columns, row, f"{name}.{member}", inner)
        value = _Mark.CONTAINER
    column = columns[name]
    column.rows.append(row)
    column.values.append(value)
