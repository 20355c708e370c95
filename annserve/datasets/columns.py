"""Which of a table's columns are the vectors and the ids. The rest are metadata."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annserve.datasets import text
from annserve.datasets.dataset import Block
from annserve.datasets.ids import as_ids
from annserve.datasets.metadata import from_columns
from annserve.datasets.pipeline import converted
from annserve.errors import InvalidInputError
from annserve.vectors import Place

SAMPLE_ROWS = 100
_VECTOR_NAME = re.compile(r"emb|vec|^values$|^features?$", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:.*[_ .-]id|ids|uuid|guid|pk|key|docid)|.*[a-z](Id|ID)")
_PANDAS_INDEX = ("", "Unnamed: 0", "__index_level_0__")


@dataclass
class Columns:
    """What the user asked for. The first rows settle the rest, for every file that follows."""

    vector_column: str | None = None  # a name, names with commas between, or a pattern such as "dim_*"
    id_column: str | None = None  # "" for none
    for_queries: bool = False  # ids and metadata are not wanted
    with_vectors: bool = True  # False for a metadata file
    id_optional: bool = False  # `id_column` may be in a metadata file instead
    vector_names: list[str] = field(default_factory=list, init=False)
    id_name: str | None = field(default=None, init=False)
    settled: bool = field(default=False, init=False)
    _dim: int | None = field(default=None, init=False)

    def settle(self, table: pa.Table) -> None:
        names = table.column_names
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InvalidInputError(f"two columns are named {twice[0]!r}; rename one")
        if not self.settled:
            sample = table[:SAMPLE_ROWS]
            if self.with_vectors:
                self.vector_names = _asked(self.vector_column, names) or _find_vectors(sample, self.id_column)
                lists = self._lists(sample)
                lengths = [] if lists is None else pc.mode(pc.list_value_length(lists)).to_pylist()
                self._dim = lengths[0]["mode"] if lengths else None
            if self.id_column is None and not self.for_queries:
                self.id_name = _find_ids(table.drop_columns(self.vector_names))
            elif self.id_column and (self.id_column in names or not self.id_optional):
                self.id_name = self.id_column
            self.settled = True
        if missing := {*self.vector_names, self.id_name} - {None, *names}:
            raise InvalidInputError(f"there is no column {min(map(str, missing))!r}; found {_listed(names)}")

    def blocks(self, tables: Iterable[pa.Table]) -> Iterator[Block]:
        def settled() -> Iterator[pa.Table]:
            for number, table in enumerate(tables):
                if not number:
                    self.settle(table)
                yield table

        return converted(self._block, settled())

    def vectors(self, table: pa.Table, place: Place) -> NDArray[Any]:
        lists = self._lists(table)
        if lists is None:
            columns = [_values(table[name], place) for name in self.vector_names]
            return np.array(columns).T if columns else np.empty((len(table), 0), np.float32)
        lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
        dim = self._dim if self._dim is not None else getattr(lists.type, "list_size", 0)
        if len(wrong := np.flatnonzero(lengths != dim)):
            found = lengths[wrong[0]]
            cause = "the vector is missing" if found < 0 else f"expected {dim} values, got {found}"
            raise InvalidInputError(
                f"{place(int(wrong[0]))}: {cause}", code="dimension_mismatch", field="vector"
            )
        return _values(lists.flatten(), lambda value: place(value // dim)).reshape(len(lists), dim)

    def _block(self, table: pa.Table, place: Place) -> Block:
        vectors = self.vectors(table, place)
        if self.for_queries:
            return Block(vectors)
        used = {*self.vector_names, self.id_name, *_PANDAS_INDEX}
        rest = table.select([name for name in table.column_names if name not in used])
        ids = None if self.id_name is None else as_ids(table[self.id_name], place)
        return Block(vectors, ids, from_columns(rest, place))

    def _lists(self, table: pa.Table) -> pa.Array | None:
        return _as_lists(table[self.vector_names[0]]) if len(self.vector_names) == 1 else None


class _Candidate(NamedTuple):
    label: str  # what --vector-column would take
    names: list[str]
    unlikely: bool = False  # lists of uneven length, or a few numbered columns beside a list
    whole: bool = False


def _asked(wanted: str | None, names: list[str]) -> list[str]:
    if wanted is None or wanted in names:
        return [] if wanted is None else [wanted]
    found = []
    for pattern in wanted.split(","):
        if not (matches := [name for name in names if fnmatchcase(name, pattern.strip())]):
            raise InvalidInputError(f"there is no column {pattern!r}; found {_listed(names)}")
        found += matches
    return found


def _find_vectors(sample: pa.Table, id_column: str | None) -> list[str]:
    names = [n for n in sample.column_names if n not in (id_column, *_PANDAS_INDEX) and not _is_id(n)]
    numeric = dict.fromkeys(name for name in names if _is_numeric(sample[name]))
    candidates = [found for name in names if name not in numeric and (found := _list_candidate(name, sample))]
    runs: dict[str, list[tuple[int, str]]] = {}
    for name in numeric:
        if numbered := re.fullmatch(r"(.*?)(\d+)(\D*)", name):
            runs.setdefault(f"{numbered[1]}*{numbered[3]}", []).append((int(numbered[2]), name))
    longest = max(map(len, runs.values()), default=0)
    has_lists = bool(candidates)
    for label, run in runs.items():
        if len(run) > 1 or (len(names) == 1):
            few = len(run) < 4 and (has_lists or longest >= 8)
            candidates.append(_Candidate(label, [name for _, name in sorted(run)], unlikely=few))
    named = [one for one in candidates if _VECTOR_NAME.search(one.label)]
    likely = [one for one in candidates if one in named or not (one.unlikely or (named and one.whole))]
    if len(likely or candidates) == 1:
        return (likely or candidates)[0].names
    if candidates:
        labels = _listed([one.label for one in likely or candidates])
        raise InvalidInputError(
            f"several columns could be the vectors; name one with --vector-column: {labels}"
        )
    coordinates = all(len(name) == 1 for name in numeric) or not any(_is_whole(sample[n]) for n in numeric)
    if numeric and coordinates and len(numeric) == len(names):
        return names
    if numeric:
        raise InvalidInputError(
            "no column holds lists of numbers. If each dimension has a column, name them with "
            f"--vector-column a,b,c or 'prefix*'; the columns of numbers are {_listed(list(numeric))}"
        )
    raise InvalidInputError(f"found no vectors among the columns {_listed(sample.column_names)}")


def _list_candidate(name: str, sample: pa.Table) -> _Candidate | None:
    lists = _as_lists(sample[name])
    if lists is None or not _is_numeric(values := lists.flatten()[:10_000]):
        return None
    if text.is_text(values.type) and not text.is_text(sample[name].type):  # a list of strings, such as tags
        return None
    uneven = pc.count_distinct(pc.list_value_length(lists)).as_py() > 1
    return _Candidate(name, [name], uneven, _is_whole(values))


def _find_ids(table: pa.Table) -> str | None:
    names = table.column_names
    found = [name for name in names if _is_id(name)] or [
        name for name in names if _ID_NAME.fullmatch(name) and _could_be_ids(table[name])
    ]
    if len(found) > 1:
        raise InvalidInputError(
            f"several columns could be the ids; name one with --id-column, or '' for none: {_listed(found)}"
        )
    return next(iter(found or [name for name in names if name in _PANDAS_INDEX]), None)


def _is_id(name: str) -> bool:
    return name.lower() in ("id", "_id")


def _could_be_ids(column: pa.ChunkedArray) -> bool:
    plain = pa.types.is_integer(column.type) or text.is_text(column.type)
    return bool(plain and pc.count_distinct(column).as_py() == len(column))


def _as_lists(column: pa.ChunkedArray) -> pa.Array | None:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(array, pa.ExtensionArray):  # tensors
        array = array.storage
    if isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return array
    # A few cells tell; matching long lists costs as much as parsing them.
    if (
        text.is_text(array.type)
        and text.share_matching(array[:SAMPLE_ROWS].drop_null()[:8], text.LIST) >= 0.5
    ):
        return text.split_lists(array)
    return None


def _is_numeric(column: Any) -> bool:
    if text.is_text(column.type):  # most cells, so that a bad one is reported and does not hide its column
        return text.share_matching(column, rf"(?:{text.NUMBER}|{text.WITH_COMMA})\s*$") >= 0.5
    kind = column.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_whole(column: Any) -> bool:
    if text.is_text(column.type):
        return text.share_matching(column, rf"{text.WHOLE}\s*$") == 1
    return bool(pa.types.is_integer(column.type))


def _values(column: Any, place: Place) -> NDArray[Any]:
    if not text.is_text(column.type) and not _is_numeric(column) and column.null_count < len(column):
        raise InvalidInputError(f"vectors hold numbers, not {column.type}", field="vector")
    if column.type in (pa.uint8(), pa.int8()) and not column.null_count:
        return np.asarray(column)
    return text.floats(column, place)


def _listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:20]) + ", …" * (len(names) > 20)
