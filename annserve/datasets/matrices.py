"""Binary files that hold a bare matrix. Each is mapped where its layout allows, and read only when sliced."""

import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from annserve.datasets.dataset import Block, Content
from annserve.datasets.ids import as_ids
from annserve.errors import InvalidInputError
from annserve.threads import spans

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BINS = {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}

_ZIP_NAME_LENGTHS = 26  # where a member's header states the lengths of the two fields before its content

Shapes = Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]


class Vecs:
    """TEXMEX's layout: each row is an int32 dimension and then its values."""

    def __init__(self, path: Path) -> None:
        size, dtype = path.stat().st_size, np.dtype(VECS[path.suffix.lower()])
        dim = int(np.fromfile(path, "<i4", 1)[0]) if size >= 4 else 0
        width = 4 + dim * dtype.itemsize
        if dim < 1 or width > size:
            raise InvalidInputError(f"row 0 states {dim:,} values, so this is no whole {path.suffix} file")
        self._rows = np.memmap(path, [("dim", "<i4"), ("values", dtype, (dim,))], "r", shape=size // width)
        self.shape, self.dtype = (size // width, dim), dtype
        if size % width:
            self[:]  # a row of another length is the likelier cause
            raise InvalidInputError(f"row {size // width} is cut short; copy or download the file again")

    def __getitem__(self, span: slice) -> NDArray[Any]:
        rows = np.asarray(self._rows[span])
        wrong = np.flatnonzero(rows["dim"] != self.shape[1])
        if len(wrong):
            row = span.indices(self.shape[0])[0] + wrong[0]
            raise InvalidInputError(f"row {row} states {rows['dim'][wrong[0]]} values, not {self.shape[1]}")
        return rows["values"]


def read_vecs(path: Path) -> Content:
    return Content([Block(Vecs(path))])


def read_bin(path: Path) -> Content:
    """big-ann's layout: uint32 rows, uint32 columns, the values. Its truth has distances after them."""
    size, dtype = path.stat().st_size, np.dtype(BINS.get(path.suffix.lower(), "<i4"))
    if size < 8:
        raise InvalidInputError("the file ends inside its header")
    rows, dim = map(int, np.fromfile(path, "<u4", 2))
    needed = rows * dim * dtype.itemsize
    if size - 8 != needed and not (dtype == "<i4" and size - 8 == 2 * needed):
        raise InvalidInputError(
            f"the header states {rows:,} rows of {dim:,} {dtype.name} values, or {needed + 8:,} bytes, "
            f"but the file has {size:,}"
        )
    return Content([Block(np.memmap(path, dtype, "r", 8, (rows, dim)))])


def read_npy(path: Path) -> Content:
    with path.open("rb") as file:
        _npy_header(file)
    matrix = np.load(path, mmap_mode="r")
    return Content([Block(matrix[None] if matrix.ndim == 1 else matrix)])


def read_npz(path: Path, key: str | None, id_key: str | None, for_queries: bool) -> Content:
    with zipfile.ZipFile(path) as archive:
        shapes = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    shapes[name.removesuffix(".npy")] = _npy_header(member, objects=True)[::2]
    key, id_key, query_key, truth_key = _keys(shapes, key, id_key, for_queries)
    with np.load(path) as arrays:
        ids, queries, truth = (arrays[name] if name else None for name in (id_key, query_key, truth_key))
    ids, mapped = _ids_for(ids, shapes[key][0]), _mapped_member(path, key)
    return Content(
        _npz_blocks(path, key, ids) if mapped is None else [Block(mapped, ids)], None, queries, truth
    )


def read_hdf5(path: Path, key: str | None, id_key: str | None, for_queries: bool) -> Content:
    import h5py

    file = h5py.File(path, "r")  # it closes with the last of its datasets
    names: list[str] = []
    file.visit(names.append)
    arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    shapes = {name: (array.shape or (), array.dtype) for name, array in arrays.items()}
    key, id_key, query_key, truth_key = _keys(shapes, key, id_key, for_queries)
    ids, queries, truth = (arrays[name][:] if name else None for name in (id_key, query_key, truth_key))
    matrix = arrays[key]
    if (offset := matrix.id.get_offset()) is not None:  # stored in one piece, uncompressed
        matrix = np.memmap(path, matrix.dtype, "r", offset, matrix.shape)
    metric = file.attrs.get("distance")
    metric = metric.decode() if isinstance(metric, bytes) else metric
    return Content([Block(matrix, _ids_for(ids, matrix.shape))], metric, queries, truth)


def _keys(
    shapes: Shapes, key: str | None, id_key: str | None, for_queries: bool
) -> tuple[str, str | None, str | None, str | None]:
    """Which of a container's arrays are the vectors, their ids, the queries and the truth."""
    holds = ", ".join(f"{name} {shape} {dtype}" for name, (shape, dtype) in shapes.items()) or "nothing"
    matrices = [name for name, (shape, dtype) in shapes.items() if len(shape) == 2 and dtype.kind in "fiub"]
    candidates = [name for name in matrices if not name.startswith(("neighbors", "distances"))]
    if key is None and (usual := "test" if for_queries else "train") in matrices:
        key = usual
    if key is None and len(candidates) > 1:
        raise InvalidInputError(
            f"several arrays could be the vectors; name one with --vector-column: {holds}"
        )
    if key is None and not candidates:
        raise InvalidInputError(f"found no matrix of vectors; the file holds {holds}")
    key = key or candidates[0]
    if key not in matrices:
        raise InvalidInputError(f"{key!r} is not a matrix of numbers; the file holds {holds}")
    if for_queries:
        return key, None, None, None
    if id_key and id_key not in shapes:
        raise InvalidInputError(f"there is no array {id_key!r}; the file holds {holds}")
    if id_key is None:
        id_key = next((name for name in shapes if name.lower() in ("id", "ids")), None)
    if (
        id_key and shapes[id_key][1] == np.dtype(object) and not shapes[id_key][1].metadata
    ):  # h5py's text has some
        raise InvalidInputError(f"{id_key!r} is pickled, which is unsafe to load; save it with .astype(str)")
    if key == "train" and "test" in matrices:
        return key, id_key, "test", "neighbors" if "neighbors" in matrices else None
    return key, id_key, None, None


def _ids_for(values: NDArray[Any] | None, shape: tuple[int, ...]) -> Any:
    ids = None if values is None else as_ids(values)
    if ids is not None and len(ids) != shape[0]:
        raise InvalidInputError(f"there are {len(ids):,} ids for {shape[0]:,} vectors")
    return ids


def _npy_header(file: IO[bytes], objects: bool = False) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    header = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(
        file
    )
    if header[2].hasobject and not objects:
        raise InvalidInputError(
            "the array is pickled, which is unsafe to load; save np.stack(vectors) instead"
        )
    return header


def _mapped_member(path: Path, key: str) -> NDArray[Any] | None:
    """The matrix where it lies in the archive, if it is uncompressed, as `np.savez` leaves it, and sound."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        entry = archive.getinfo(f"{key}.npy")
        if entry.compress_type != zipfile.ZIP_STORED:
            return None
        file.seek(entry.header_offset + _ZIP_NAME_LENGTHS)
        start = file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
        member = np.memmap(path, np.uint8, "r")[start : start + entry.file_size]
        if zlib.crc32(member.data) != entry.CRC:
            raise zipfile.BadZipFile(f"{key!r} fails its checksum")
        shape, by_column, dtype = _npy_header(file)
        values = member[file.tell() - start :].view(dtype)
        return values.reshape(shape, order="F" if by_column else "C")


def _npz_blocks(path: Path, key: str, ids: Any) -> Iterator[Block]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        (rows, dim), by_column, dtype = _npy_header(member)
        # In Fortran order no row is whole until the last column has been read.
        step = rows if by_column else math.ceil(2**20 / max(dim, 1))
        for span in spans(rows, max(step, 1)) or [slice(0, 0)]:
            count = span.stop - span.start
            values = np.frombuffer(member.read(count * dim * dtype.itemsize), dtype)
            matrix = values.reshape((count, dim), order="F" if by_column else "C")
            yield Block(matrix, None if ids is None else ids[span])
