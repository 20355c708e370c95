"""The Arrow IPC streams that the server and the client exchange."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve.errors import InvalidInputError
from annserve.vectors import as_vectors

ARROW = b"application/vnd.apache.arrow.stream"

_LISTS = (pa.FixedSizeListType, pa.ListType, pa.LargeListType)


def write_table(columns: Mapping[str, Any], **notes: bytes) -> memoryview:
    """One record batch, with `notes` as its schema's metadata."""
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns), metadata=notes)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return memoryview(sink.getvalue())


def read_table(body: bytes | bytearray) -> pa.Table:
    """A stream from anyone: its offsets are checked, and it cannot unpack to more than its own size."""
    buffer = pa.py_buffer(body)
    try:
        if any(map(_is_packed, pa.ipc.MessageReader.open_stream(buffer))):
            raise InvalidInputError("send Arrow without compression or dictionaries", code="malformed_body")
        table = pa.ipc.open_stream(buffer).read_all()
        table.validate(full=True)
        table.column_names  # noqa: B018 - decodes them
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInputError(
            f"the body is not an Arrow IPC stream: {error}", code="malformed_body"
        ) from None
    return table


def vector_column(vectors: NDArray[np.float32]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(plain_column(vectors), vectors.shape[-1])


def plain_column(numbers: NDArray[Any]) -> pa.Array:
    """All of the values, in order. Unlike `pa.array`, it does not import pandas."""
    numbers = np.ascontiguousarray(numbers)
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, pa.py_buffer(numbers)]
    )


def whole_columns(table: pa.Table) -> dict[str, pa.Array]:
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def read_ids(column: pa.Array) -> NDArray[Any]:
    return np.array(column.to_pylist(), object) if column.type == pa.string() else np.from_dlpack(column)


def read_vectors(column: pa.Array, dim: int) -> NDArray[np.float32]:
    """A column of lists as a matrix. That is no copy if they are float32."""
    kind = column.type.value_type if isinstance(column.type, _LISTS) else pa.null()
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise InvalidInputError(
            f"the column vector must hold lists of numbers, not {column.type}", field="vector"
        )
    if column.null_count or column.values.null_count:
        raise InvalidInputError("the column vector holds a null", field="vector")
    fixed = isinstance(column.type, pa.FixedSizeListType)
    lengths = np.array([column.type.list_size]) if fixed else np.diff(np.from_dlpack(column.offsets))
    if len(wrong := np.flatnonzero(lengths != dim)):
        raise InvalidInputError(
            f"row {wrong[0]}: expected {dim} values, got {lengths[wrong[0]]}",
            code="dimension_mismatch",
            field="vector",
        )
    return as_vectors(np.from_dlpack(column.flatten()).reshape(-1, dim))


def _is_packed(message: pa.Message) -> bool:
    """Whether a message is a dictionary or compressed. pyarrow would unpack it before saying so."""
    if message.type != "record batch":
        return bool(message.type != "schema")
    header = message.metadata

    def follow(at: int) -> int:
        return at + int(struct.unpack_from("<I", header, at)[0])

    def place(table: int, field: int) -> int:
        """Where a FlatBuffers table keeps a field: 0 if it is absent."""
        layout = table - struct.unpack_from("<i", header, table)[0]
        size, slot = struct.unpack_from("<H", header, layout)[0], 4 + 2 * field
        return int(struct.unpack_from("<H", header, layout + slot)[0]) if slot < size else 0

    root = follow(0)
    batch = follow(root + place(root, 2))  # Message.header
    return place(batch, 3) != 0  # RecordBatch.compression
