"""Reading request bodies, with errors that name the field, and writing long answers in pieces."""

import difflib
import re
import struct
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NoReturn, TypeVar, get_args, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw
from numpy.typing import NDArray

from annserve import limits, wire
from annserve.errors import InvalidInputError, LimitError

Body = TypeVar("Body")

encode = msgspec.json.Encoder(enc_hook=np.ndarray.tolist).encode
_decoder: Callable[[Any], Any] = cache(msgspec.json.Decoder)


def decode(body: bytes | Raw, kind: type[Body], within: str = "") -> Body:
    """`body` as `kind`, or an error that names the field. `within` is the place of a nested body."""
    try:
        value: Body = _decoder(kind).decode(body)
    except msgspec.ValidationError as error:
        raise _refusal(str(error), kind, within) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        if bytes(body).startswith(BOM_UTF8):
            return decode(bytes(body)[3:].lstrip(BOM_UTF8), kind, within)
        cause = str(error).removeprefix("JSON is malformed: ")
        hint = "; JSON has no NaN or Infinity" if re.search(rb"NaN|Infinity", body) else ""
        raise InvalidInputError(f"the body is not UTF-8 JSON: {cause}{hint}", code="malformed_body") from None
    except RecursionError:
        raise LimitError(f"the body nests too deeply; filters may go {limits.FILTER_DEPTH} deep") from None
    return value


def each(entries: list[Raw], kind: Any, field: str) -> Iterator[Any]:
    return (decode(entry, kind, f"{field}[{place}]") for place, entry in enumerate(entries))


def to_array(vector: list[float] | bytes) -> NDArray[np.float32]:
    return np.frombuffer(_packed(vector, "vector", 0), "<f4")


def to_matrix(vectors: Iterable[list[float] | bytes], dim: int, place: str) -> NDArray[np.float32]:
    """`place` names a row's field, as in "items[{}].vector"."""
    rows = bytearray()
    for row, vector in enumerate(vectors):
        if len(packed := _packed(vector, place, row)) != 4 * dim:
            _refuse_vector(
                place.format(row), f"expected {dim} values, got {len(packed) // 4}", "dimension_mismatch"
            )
        rows += packed
    return np.frombuffer(rows, "<f4").reshape(-1, dim)


def _packed(vector: list[float] | bytes, place: str, row: int) -> bytes:
    if isinstance(vector, list):
        try:
            return struct.pack(f"<{len(vector)}f", *vector)  # quicker than NumPy, and notices overflow
        except OverflowError:
            _refuse_vector(place.format(row), "a value is too large for float32")
    if len(vector) % 4:
        _refuse_vector(place.format(row), f"{len(vector)} bytes are not whole float32 values")
    return vector


def _refuse_vector(field: str, cause: str, code: str | None = None) -> NoReturn:
    raise InvalidInputError(f"{field}: {cause}", code=code, field=field) from None


def columns(table: pa.Table, *needed: str, optional: str | None = None) -> dict[str, pa.Array]:
    """The columns of an Arrow body, which must be just these."""
    names = table.column_names
    if sorted(names) not in (sorted(needed), sorted([*needed, optional or ""])):
        wanted = " and ".join(needed) + (f", and optionally {optional}" if optional else "")
        raise InvalidInputError(f"the Arrow columns must be {wanted}; got {', '.join(names)[:200] or 'none'}")
    if len(table) > limits.BATCH:
        raise LimitError(f"{len(table):,} rows is past the limit of {limits.BATCH:,} a request")
    return wire.whole_columns(table)


def joined(lists: Iterable[list[Any]]) -> Raw:
    """One JSON list from its pieces. Encoding a piece at a time lets other threads run in between."""
    text = bytearray(b"[")
    for piece in filter(None, lists):
        text += b"," * (len(text) > 1) + encode(piece)[1:-1]
        check_answer_bytes(len(text))
    text += b"]"
    return Raw(text)


def check_answer_bytes(size: int) -> None:
    if size > limits.ANSWER_BYTES:
        raise LimitError(
            f"the answer is past the limit of {limits.ANSWER_BYTES // 2**20} MiB; ask for less at once"
        )


# What other products call our fields.
_KNOWN_AS = {
    "k": ("top_k", "topK", "topk", "limit", "top", "n", "n_results", "size"),
    "vector": ("query", "query_vector", "embedding", "values", "vectors"),
    "vectors": ("queries", "query_embeddings", "embeddings", "vector"),
    "filter": ("where",),
    "effort": ("ef", "ef_search", "nprobe"),
    "metadata": ("payload",),
    "items": ("points", "vectors"),
    "metric": ("distance", "space"),
    "dim": ("dimension", "dimensions", "size"),
    "limit": ("k",),
}


def _refusal(text: str, kind: Any, within: str) -> InvalidInputError:
    """One of msgspec's messages, such as "Expected `int` >= 1 - at `$.k`", in our shape."""
    located = re.fullmatch(r"(.*) - at `\$(.*)`", text, re.DOTALL)
    cause, place = located.groups() if located else (text, "")
    place = (within + place).lstrip(".")
    named = re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", cause, re.DOTALL)
    if not named:
        refusal = LimitError if "<=" in cause and place != "recall" else InvalidInputError
        cause = cause[0].lower() + cause[1:200].replace("`", "")
        if place == "k" and "got" in cause:
            cause += f"; k is a whole number from 1 to {limits.K:,}"
        if cause.startswith("invalid enum value"):
            cause += f"; use {', '.join(get_args(get_type_hints(kind)[place]))}"
        return refusal(f"{place or 'the body'}: {cause}", field=place or None)
    name = named[2][:80]
    field = f"{place}.{name}".lstrip(".")
    if named[1] == "missing required":
        return InvalidInputError(f"{field} is missing", field=field)
    fields = kind.__struct_fields__
    likely = [ours for ours in fields if name in _KNOWN_AS.get(ours, ())]
    likely += difflib.get_close_matches(name.lower(), fields)
    advice = f"did you mean {likely[0]}?" if likely else f"this route takes {', '.join(fields) or 'none'}"
    return InvalidInputError(f"unknown field {field}; {advice}", code="unknown_field", field=field)
