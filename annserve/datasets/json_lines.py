"""JSON Lines, and a JSON array of the same rows. A row is an object, or a bare list of numbers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from annserve.datasets import text
from annserve.datasets.columns import SAMPLE_ROWS, Columns
from annserve.datasets.dataset import Block, Content
from annserve.datasets.ids import as_ids
from annserve.datasets.metadata import from_records, json_texts
from annserve.datasets.pipeline import converted, rows_from
from annserve.errors import InvalidInputError
from annserve.threads import spans
from annserve.vectors import Place

# Values stay as text, so that Arrow parses the vectors and no Python float is made for them.
Row = dict[str, msgspec.Raw]
_OBJECT = msgspec.json.Decoder(Row)


def read_json(path: Path, columns: Columns) -> Content:
    return Content(_blocks(_batches(path), columns))


def read_dicts(items: Sequence[Any], columns: Columns) -> Content:
    """Python's form of the same rows."""
    batches = (json_texts(from_records(items[s], rows_from(s.start))) for s in spans(len(items), 1024))
    return Content(
        _blocks(([_OBJECT.decode(row) for row in batch.to_pylist()] for batch in batches), columns)
    )


def _blocks(batches: Iterable[list[Row]], columns: Columns) -> Iterator[Block]:
    def settled() -> Iterator[list[Row]]:
        for rows in filter(None, batches):
            if not columns.settled:
                keys = dict.fromkeys(key for row in rows[:SAMPLE_ROWS] for key in row)
                columns.settle(_texts(rows if len(keys) < 50 else rows[:SAMPLE_ROWS], list(keys)))
            yield rows

    return converted(partial(_block, columns), settled())


def _block(columns: Columns, rows: list[Row], place: Place) -> Block:
    names = columns.vector_names
    vectors = columns.vectors(_texts(rows, names) if names else _blank(rows), place)
    if columns.for_queries:
        return Block(vectors)
    for row in rows:
        for name in names:
            row.pop(name, None)
    rest = _decoded(rows, place)
    ids = None if columns.id_name is None else as_ids([row.pop(columns.id_name, None) for row in rest], place)
    # {"id", "vector", "metadata": {…}} is how this service, and others, write an item.
    rest = [row["metadata"] if _is_wrapper(row) else row for row in rest]
    return Block(vectors, ids, from_records(rest, place) if any(rest) else None)


def _batches(path: Path) -> Iterator[list[Row]]:
    with text.opened(path) as file:
        opening = "".join(file.read(4096).split())[:2]
    if opening in ("[{", "[[", "[]"):
        yield from _array(path)
        return
    line = 1
    for chunk in text.line_chunks(path):
        try:
            yield _OBJECT.decode_lines(chunk)
        except (msgspec.DecodeError, RecursionError):
            numbered = enumerate(chunk.split(b"\n"), line)
            yield [_row(piece, f"line {number}") for number, piece in numbered if piece.strip()]
        line += chunk.count(b"\n")


def _array(path: Path) -> Iterator[list[Row]]:
    try:
        items = msgspec.json.decode(b"".join(text.line_chunks(path)), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(str(error)) from None
    for span in spans(len(items), 1024):
        yield [_row(bytes(item), f"row {row}") for row, item in enumerate(items[span], span.start)]


def _row(piece: bytes, place: str) -> Row:
    try:
        if piece.lstrip().startswith(b"["):
            return {"vector": msgspec.json.decode(piece, type=msgspec.Raw)}
        return _OBJECT.decode(piece)
    except (msgspec.DecodeError, RecursionError) as error:
        strange = b"NaN" in piece or b"Infinity" in piece
        hint = "JSON has no NaN or Infinity" if strange else "each line must be one whole JSON object"
        raise InvalidInputError(f"{place}: {error}; {hint}") from None


def _texts(rows: list[Row], keys: list[str]) -> pa.Table:
    def column(key: str) -> pa.Array:
        cells = (bytes(row.get(key, b"null")) for row in rows)
        return pa.array([None if cell == b"null" else cell for cell in cells], pa.binary()).cast(pa.string())

    return pa.table({key: column(key) for key in keys})


def _blank(rows: list[Row]) -> pa.Table:
    return pa.table({"": pa.nulls(len(rows))})


def _decoded(rows: list[Row], place: Place) -> list[dict[str, Any]]:
    decoded = []
    for number, row in enumerate(rows):
        try:
            decoded.append(msgspec.json.decode(msgspec.json.encode(row)))
        except (msgspec.DecodeError, RecursionError) as error:  # such as 1e999
            raise InvalidInputError(f"{place(number)}: {error}") from None
    return decoded


def _is_wrapper(row: dict[str, Any]) -> bool:
    return len(row) == 1 and "metadata" in row and isinstance(row["metadata"], dict | None)
