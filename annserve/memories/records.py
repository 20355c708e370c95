"""A search engine in a clique network, after Jarollahi and others (2014). This is a reconstruction."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.errors import InvalidInputError, LimitError
from annserve.memories.base import Symbols, as_setting
from annserve.memories.files import Saved
from annserve.memories.links import Links
from annserve.threads import spans

Value = str | int | float | bool | None
Record = Mapping[str, Value]

_GROWN_AT_ONCE = 1024  # partial cliques


class _Field:
    """Numbers a field's values as they come, and spells each number in one neuron of each of its clusters."""

    def __init__(self, name: str, room: int, neurons: int) -> None:
        self.name, self.room = name, room
        self.values: list[Value] = []
        self.numbers: dict[tuple[bool, Value], int] = {}
        digits = next(count for count in range(1, 64) if neurons**count >= room)
        base = math.ceil(room ** (1 / digits))
        self.sizes = (*[base] * (digits - 1), -(-room // base ** (digits - 1)))

    def key(self, value: Value) -> tuple[bool, Value]:
        """As in filters, 1 equals 1.0 but not True."""
        plain = value.item() if isinstance(value, np.generic) else value
        if not isinstance(plain, Value) or plain != plain:
            raise InvalidInputError(
                f"field {self.name!r} holds {value!r}; use text, numbers, booleans, or None for no value",
                field=self.name,
            )
        return isinstance(plain, bool), plain

    def learn(self, keys: Iterable[tuple[bool, Value]]) -> None:
        for key in keys:
            if key not in self.numbers:
                self.numbers[key] = len(self.values)
                self.values.append(key[1])

    def spell(self, numbers: list[int]) -> Symbols:
        return np.stack(np.unravel_index(np.array(numbers, np.int64), self.sizes), axis=1)


class RecordMemory(Saved):
    """Holds a table's rows as cliques, and completes a record from some of its fields.

    It never misses a stored record, but may offer records that were never stored: those of which every
    pair of neurons occurs in some stored one.

    `fields` gives the most distinct values that each field may take. Each value has a neuron. A field with
    more values than `neurons` is spelled in several clusters, which takes fewer bits and gives more false
    candidates.
    """

    KIND = "record"

    def __init__(self, fields: Mapping[str, int], neurons: int = 4096) -> None:
        if not isinstance(fields, Mapping) or len(fields) < 2 or not all(isinstance(n, str) for n in fields):
            raise InvalidInputError(
                "fields must map two or more names to the most distinct values that each may take; "
                "RecordMemory.of(table) works them out",
                field="fields",
            )
        self.neurons = as_setting(neurons, "neurons", 2)
        self.stored = 0
        self._fields = {
            name: _Field(name, as_setting(room, f"fields[{name!r}]", 1), self.neurons)
            for name, room in fields.items()
        }
        # Clusters differ in size, so they lie end to end in one group of neurons.
        self._sizes = [size for field in self._fields.values() for size in field.sizes]
        self._starts = np.array([0, *accumulate(self._sizes)])
        self._owners = [name for name, field in self._fields.items() for _ in field.sizes]
        self._links = Links(1, sum(self._sizes))

    @classmethod
    def of(cls, table: Any, neurons: int = 4096) -> Self:
        """A memory that holds `table` and has room for just its values."""
        rows = _rows(table)
        if not rows:
            raise InvalidInputError("the table has no rows to take the fields from", field="table")
        keys = cls(dict.fromkeys(rows[0], 1))._keys(rows)
        memory = cls({name: len(set(column)) for name, column in keys.items()}, neurons)
        memory._store(keys)
        return memory

    def __len__(self) -> int:
        return self.stored

    def store(self, table: Any) -> None:
        """Add rows: dicts, or anything that converts to an Arrow table. If one is refused, none is stored."""
        self._store(self._keys(_rows(table)))

    def complete(self, known: Record, limit: int = 100_000) -> list[dict[str, Value]]:
        """Every record that agrees with the `known` fields and is a clique.

        More than `limit` of them is an error, since a shortened list could miss a stored record.
        """
        limit, found = as_setting(limit, "limit", 1), []
        for numbers in self._candidates(known):
            found += numbers.tolist()
            if len(found) > limit:
                raise LimitError(
                    f"more than {limit:,} records fit; give more fields or a higher limit", field="limit"
                )
        fields = self._fields.values()
        return [{f.name: f.values[n] for f, n in zip(fields, row, strict=True)} for row in sorted(found)]

    def __contains__(self, known: Record) -> bool:
        """Whether `complete` would offer anything."""
        return any(len(numbers) for numbers in self._candidates(known))

    @property
    def bits(self) -> int:
        """A bit for each pair of neurons in different clusters. The lists of distinct values come on top."""
        return sum(a * b for a, b in combinations(self._sizes, 2))

    @property
    def table_bits(self) -> int:
        """The same rows in a plain table: each field as a number of whole bits into the same lists."""
        return self.stored * sum((field.room - 1).bit_length() for field in self._fields.values())

    @property
    def density(self) -> float:
        return self._links.count() / self.bits

    @property
    def nbytes(self) -> int:
        return self._links.nbytes

    def _keys(self, rows: list[Record]) -> dict[str, list[tuple[bool, Value]]]:
        for place, row in enumerate(rows):
            if row.keys() != self._fields.keys():
                raise InvalidInputError(
                    f"row {place} has the fields {list(row)}; expected {list(self._fields)}", field="table"
                )
        return {name: [field.key(row[name]) for row in rows] for name, field in self._fields.items()}

    def _store(self, keys: dict[str, list[tuple[bool, Value]]]) -> None:
        for name, field in self._fields.items():
            needed = len(field.values) + sum(key not in field.numbers for key in set(keys[name]))
            if needed > field.room:
                raise LimitError(
                    f"field {name!r} would have {needed:,} distinct values, and has room for {field.room:,}; "
                    "make a RecordMemory(fields) with more",
                    field=name,
                )
        columns = []
        for name, field in self._fields.items():
            field.learn(keys[name])
            columns.append(field.spell([field.numbers[key] for key in keys[name]]))
        messages = np.hstack(columns) + self._starts[:-1]
        self._links.join(messages)
        self.stored += len(messages)

    def _candidates(self, known: Record) -> Iterator[Symbols]:
        """Batches of records that fit, as the numbers of their values."""
        if not isinstance(known, Mapping):
            raise InvalidInputError("give the known fields as a dict of names and values", field="known")
        fields = [self._field(name) for name in known]
        keys = [field.key(known[field.name]) for field in fields]
        clusters, symbols = [], []
        for field, key in zip(fields, keys, strict=True):
            if key not in field.numbers:
                return
            clusters += self._clusters(field)
            symbols += field.spell([field.numbers[key]])[0].tolist()
        start = (self._starts[clusters] + np.array(symbols, np.int64))[None]
        if not self._links.find(start)[0]:
            return
        # Small clusters first: they branch least, and each choice narrows the large ones.
        rest = sorted(set(range(len(self._sizes))) - set(clusters), key=self._sizes.__getitem__)
        for cliques in self._grow(start, rest):
            yield self._numbers(np.sort(cliques) - self._starts[:-1])

    def _grow(self, cliques: Symbols, clusters: list[int]) -> Iterator[Symbols]:
        """Every way to extend these cliques by one neuron of each of the clusters."""
        if not clusters:
            yield cliques
            return
        first, last = self._starts[clusters[0] : clusters[0] + 2]
        for span in spans(len(cliques), _GROWN_AT_ONCE):
            joined = self._links.unpack(self._links.neighbours(cliques[span]))
            which, neurons = np.nonzero(joined[:, first:last])
            yield from self._grow(np.column_stack([cliques[span][which], neurons + first]), clusters[1:])

    def _numbers(self, messages: Symbols) -> Symbols:
        """Read the fields' numbers back, without the records in which one spells no value."""
        fields = self._fields.values()
        numbers = np.column_stack(
            [np.ravel_multi_index(tuple(messages[:, self._clusters(f)].T), f.sizes) for f in fields]
        )
        return numbers[(numbers < [len(field.values) for field in fields]).all(axis=1)]

    def _clusters(self, field: _Field) -> list[int]:
        return [cluster for cluster, owner in enumerate(self._owners) if owner == field.name]

    def _field(self, name: str) -> _Field:
        if name not in self._fields:
            close = difflib.get_close_matches(str(name), self._fields, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the fields are {list(self._fields)}"
            raise InvalidInputError(f"unknown field {name!r}; {hint}", field="known")
        return self._fields[name]

    def _header(self) -> dict[str, Any]:
        fields = self._fields.items()
        return {
            "settings": {"fields": {name: field.room for name, field in fields}, "neurons": self.neurons},
            "values": {name: field.values for name, field in fields},
        }

    def _connections(self) -> NDArray[np.uint64]:
        return self._links.one_way()

    def _restore(self, header: dict[str, Any], connections: NDArray[Any]) -> None:
        self._links.restore(connections)
        for name, field in self._fields.items():
            field.learn(map(field.key, header["values"][name]))


def _rows(table: Any) -> list[Record]:
    if isinstance(table, list | tuple | Iterator):
        rows = list(table)
        if all(isinstance(row, Mapping) for row in rows):
            return rows
        raise InvalidInputError("each row must be a dict of field names and values", field="table")

    import pyarrow

    try:
        return list(pyarrow.table(table).to_pylist())
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"a table is a list of dicts, a dict of columns, a data frame or an Arrow table ({error})",
            field="table",
        ) from error
