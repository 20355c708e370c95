"""Metadata in the two forms that `Dataset` describes: typed columns, or one JSON object a row."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annserve import json_text, limits
from annserve.errors import InvalidInputError, LimitError
from annserve.threads import spans
from annserve.vectors import Place

JSON_COLUMN = "$json"
ROWS_AT_ONCE = 16_384  # as Python objects


def records(table: pa.Table) -> list[dict[str, Any]]:
    """The rows of a metadata table, as they were given."""
    if table.column_names == [JSON_COLUMN]:
        return [msgspec.json.decode(text) for text in table[JSON_COLUMN].to_pylist()]
    return list(table.to_pylist())


def json_texts(table: pa.Table) -> pa.Array:
    """The rows of a metadata table, each as the text of a JSON object."""
    if table.column_names != [JSON_COLUMN]:
        pieces = [from_records(records(table[span])) for span in spans(len(table), ROWS_AT_ONCE)]
        table = pa.concat_tables([from_records([]), *pieces])
    return table[JSON_COLUMN].combine_chunks()


def from_records(rows: Iterable[Any], place: Place = "row {}".format) -> pa.Table:
    """Dicts, or None for a row with no metadata."""
    texts = []
    for row, record in enumerate(rows):
        try:
            if record is not None and not isinstance(record, dict | Mapping):
                raise TypeError(f"it is {type(record).__name__}, not a dict")
            texts.append(json_text.encode(record or {}))
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(
                f"{place(row)}: the metadata is not a JSON object: {error}", field="metadata"
            ) from None
    return pa.table({JSON_COLUMN: pa.array(texts, pa.large_binary()).view(pa.large_string())})


def from_columns(table: pa.Table, place: Place = "row {}".format) -> pa.Table | None:
    """Typed columns of any kind. A lone column of objects named `metadata` stands for its contents."""
    if not table.num_columns:
        return None
    if table.column_names == ["metadata"] and _holds_objects(table["metadata"].type):
        return from_records(_objects(table["metadata"], place), place)
    columns = {name: _with_json_type(table[name]) for name in table.column_names}
    if all(column is not None for column in columns.values()) and JSON_COLUMN not in columns:
        return pa.table(columns)
    values = [_objects(table[name] if col is None else col, place) for name, col in columns.items()]
    return from_records((dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)), place)


def stacked(tables: Sequence[pa.Table | None], lengths: Sequence[int]) -> pa.Table | None:
    """One table after another; None stands for that many rows with no metadata."""
    if all(table is None for table in tables):
        return None
    full = [from_records([None] * n) if t is None else t for t, n in zip(tables, lengths, strict=True)]
    if any(table.schema != full[0].schema for table in full):  # a common schema would change values
        full = [pa.table({JSON_COLUMN: json_texts(table)}) for table in full]
    return pa.concat_tables(full)


def merged(first: pa.Table, second: pa.Table) -> pa.Table:
    """The fields of both, row by row. The second wins where they share a name."""
    if JSON_COLUMN not in first.column_names + second.column_names:
        return pa.table({name: table[name] for table in (first, second) for name in table.column_names})
    pairs = (zip(records(first[s]), records(second[s]), strict=True) for s in spans(len(first), ROWS_AT_ONCE))
    return from_records(a | b for batch in pairs for a, b in batch)


def check_sizes(table: pa.Table, place: Place) -> None:
    """Refuse an item past the limit. Only rows that might be are written out as JSON to see."""
    most = sum(_most_bytes(table[name]) + 6 * len(name) + 4 for name in table.column_names)
    suspects = np.flatnonzero(np.asarray(most) > limits.METADATA_BYTES)
    for span in spans(len(suspects), 256):
        sizes = pc.binary_length(json_texts(table.take(suspects[span]))).to_numpy()
        if sizes.max() > limits.METADATA_BYTES:
            raise LimitError(
                f"{place(int(suspects[span][sizes.argmax()]))}: {sizes.max():,} bytes of metadata is past "
                f"the limit of {limits.METADATA_BYTES:,} an item",
                field="metadata",
            )


def _most_bytes(column: pa.ChunkedArray) -> Any:
    """For each value, a bound on the length of its JSON."""
    if pa.types.is_large_string(column.type):
        return 6 * pc.binary_length(column).fill_null(0).to_numpy() + 4  # a byte may become \u0000
    if pa.types.is_large_list(column.type):
        ends = np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())
        totals = np.concatenate([[0], np.cumsum(_most_bytes(pc.list_flatten(column)) + 1)])
        return np.diff(totals[ends], prepend=0) + 4
    if pa.types.is_struct(column.type):
        fields = zip(column.type.names, column.flatten(), strict=True)
        return sum(_most_bytes(values) + 6 * len(name) + 4 for name, values in fields) + 4
    return np.full(len(column), 25)


def _with_json_type(column: Any) -> Any:
    """The column in a type that JSON has, or None if only Python objects can carry it over."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _with_json_type(column.dictionary_decode())
    if types.is_null(kind) or types.is_boolean(kind):
        return column
    if types.is_integer(kind):
        return column.cast(pa.int64()) if (pc.max(column).as_py() or 0) < 2**63 else None
    if types.is_floating(kind) or types.is_decimal(kind):
        if kind != pa.float64():  # through text, so that a float32 0.1 is still found by 0.1
            column = column.cast(pa.string()).cast(pa.float64())
        return pc.if_else(pc.is_finite(column), column, None)
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or types.is_date(kind):
        return column.cast(pa.large_string())
    if types.is_timestamp(kind):
        in_utc = column.cast(pa.timestamp(kind.unit)).cast(pa.large_string())
        text = pc.replace_substring_regex(
            in_utc, r" (.{8})(?:\.0+$|(\.\d+))?", r"T\1\2" + "Z" * bool(kind.tz)
        )
        return text.cast(pa.large_string())
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        if (values := _with_json_type(column.flatten())) is None:
            return None
        ends = np.cumsum(column.value_lengths().fill_null(0).to_numpy(), dtype=np.int64)
        return pa.LargeListArray.from_arrays(np.concatenate([[0], ends]), values, mask=column.is_null())
    if types.is_struct(kind) and kind.num_fields:
        fields = [_with_json_type(field) for field in column.flatten()]
        if all(field is not None for field in fields):
            return pa.StructArray.from_arrays(fields, kind.names, mask=column.is_null())
    return None


def _holds_objects(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType | pa.StructType | pa.MapType)


def _objects(column: Any, place: Place) -> list[Any]:
    if not isinstance(column.type, pa.JsonType):
        plain = _with_json_type(column)
        return list((column if plain is None else plain).to_pylist(maps_as_pydicts="lossy"))
    values = []
    for row, text in enumerate(column.to_pylist()):
        try:
            values.append(msgspec.json.decode(text or "null"))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidInputError(f"{place(row)}: {error}", field="metadata") from None
    return values
