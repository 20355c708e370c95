"""Numbers written as text, and the files that hold them."""

import gzip
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annserve.errors import InvalidInputError
from annserve.vectors import Place

CHUNK_BYTES = 2**21
NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
WITH_COMMA = r"[+-]?\d[\d.]*,\d+"  # a number in some locale's way, which must not pass for a list of two
WHOLE = r"[+-]?\d+"
# As JSON, NumPy, PostgreSQL and people write one. Only the start is matched: a later fault gets its error.
LIST = rf'"?(?:[\[({{]\s*{NUMBER}(?:[,\s\])}}]|$)|{NUMBER}(?:[,\s]+{NUMBER})+\s*"?$)'
_AROUND_A_LIST = '[](){}" \t\r\n'


def opened(path: Path, mode: str = "rt") -> IO[Any]:
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding="utf-8-sig" if mode == "rt" else None)


def line_chunks(path: Path) -> Iterator[bytes]:
    """The file in pieces that end where a line does."""
    with opened(path, "rb") as file:
        chunk = file.read(CHUNK_BYTES).removeprefix(b"\xef\xbb\xbf")
        while chunk:
            yield chunk + file.readline()
            chunk = file.read(CHUNK_BYTES)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def share_matching(texts: Any, pattern: str) -> float:
    """The share of the cells present that begin with `pattern`."""
    return float(pc.mean(pc.match_substring_regex(texts, rf"^\s*(?:{pattern})")).as_py() or 0)


def floats(values: Any, place: Place) -> NDArray[np.float32]:
    """Numbers, or their text, as float32. A missing one becomes NaN."""
    try:
        return np.asarray(values.cast(pa.float32(), safe=False))
    except pa.ArrowInvalid:
        values = pc.utf8_trim_whitespace(values)
    wrong = pc.index(pc.match_substring_regex(values, f"^{NUMBER}$"), False).as_py()
    if wrong >= 0:
        cell = values[wrong].as_py()
        hint = "; the vector was shortened when it was printed, so save it again in full" * (cell == "...")
        raise InvalidInputError(f"{place(wrong)}: {cell!r:.40} is not a number{hint}", field="vector")
    return np.asarray(values.cast(pa.float32()))


def split_lists(texts: pa.Array) -> pa.Array:
    """Cells such as "[1, 2]", "1,2" or "[1. 2.]", as lists of the numbers' texts."""
    bare = pc.ascii_trim(texts, _AROUND_A_LIST)
    present = bare.drop_null()
    first = present[0].as_py() if len(present) else ""
    if "," not in first and len(first.split()) > 1:
        return pc.ascii_split_whitespace(bare)
    # Splitting on the space too saves trimming each number, provided that every comma has one.
    spaced = ", " in first and pc.count_substring(bare, ", ").equals(pc.count_substring(bare, ","))
    return pc.split_pattern(bare, ", " if spaced else ",")


def typed_ids(texts: pa.Array) -> pa.Array:
    """Integers if every id prints back the same, so that 007 stays a string."""
    try:
        numbers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts
    return numbers if numbers.cast(texts.type).equals(texts) else texts
