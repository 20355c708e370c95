"""The types of metadata that was written as text. Only a whole column can show them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from annserve.datasets.metadata import ROWS_AT_ONCE, from_records
from annserve.datasets.text import share_matching, typed_ids
from annserve.errors import InvalidInputError
from annserve.threads import spans
from annserve.vectors import Place

_MISSING = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"]  # pa.array imports pandas
_BOOLEAN = r"(?i:true|false)$"
_PLAIN_NUMBER = r"-?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?$"
_CODE = r"(?:\+\d|0\d|-?\d{16})[\d.]*$"  # as a number, it would lose a sign, zeros or digits
_FORMATTED = r"-?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|[$€£¥] ?[\d,.]+|[\d,.]+ ?[%€])$"


def typed(texts: pa.Table, place: Place) -> pa.Table:
    """A stray word among numbers stays a word, and the numbers around it are still numbers to a filter."""
    columns, strays = {}, {}
    for name in texts.column_names:
        columns[name], words = _split(name, texts[name].combine_chunks(), place)
        if words is not None:
            strays[name] = words
    table = pa.table(columns)
    if not strays:
        return table
    others = pa.table(strays)
    return from_records(
        row | {name: word for name, word in words.items() if word is not None}
        for span in spans(len(table), ROWS_AT_ONCE)
        for row, words in zip(table[span].to_pylist(), others[span].to_pylist(), strict=True)
    )


def _split(name: str, texts: pa.Array, place: Place) -> tuple[pa.Array, pa.Array | None]:
    """The column's values, and its stray texts if it has any. Each is null where the other is not."""
    cells = pc.if_else(pc.is_in(texts, pa.array(_MISSING, texts.type)), None, texts)
    if cells.null_count == len(cells):
        return texts, None
    if (integers := typed_ids(cells)).type == pa.int64():
        return integers, None
    for pattern, convert in ((_PLAIN_NUMBER, _numbers), (_BOOLEAN, _booleans)):
        fits = _matches(cells, pattern)
        if not (count := fits.true_count):
            continue
        words = pc.if_else(fits, None, cells)
        if count <= pc.count_distinct(words).as_py() or share_matching(words, _CODE):
            break
        if convert is _numbers and (row := pc.index(_matches(words, _FORMATTED), True).as_py()) >= 0:
            raise InvalidInputError(
                f"{place(row)}: {name!r:.40} is {words[row].as_py()!r:.40} here, and a plain number "
                "elsewhere; write it without separators or units, so that filters can compare it",
                field="metadata",
            )
        values = convert(pc.ascii_trim_whitespace(pc.if_else(fits, cells, None)))
        return values, words if fits.false_count else None
    return texts, None


def _matches(cells: pa.Array, pattern: str) -> Any:
    return pc.match_substring_regex(pc.ascii_trim_whitespace(cells), f"^(?:{pattern})")


def _numbers(cells: pa.Array) -> pa.Array:
    integers = typed_ids(cells)
    return integers if integers.type == pa.int64() else cells.cast(pa.float64())


def _booleans(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.ascii_lower(cells), "true")
