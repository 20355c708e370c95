"""Immutable arrays, one a file: raw little-endian values, described and checksummed by a record.

These functions need only a folder, so any process may fill a part of an unpublished version and hand its
records to the one that publishes.
"""

import math
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from annserve.alignment import aligned
from annserve.errors import DamagedIndexError
from annserve.storage.disk import unreadable, write_file

ArrayName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]

# A mapping keeps a file descriptor open, and a server may hold hundreds of small indexes.
_SMALLEST_MAPPED = 2**20


class ArrayRecord(msgspec.Struct, frozen=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^(\|[biu]1|<[iuf][248])$")]
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    xxh3: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def write_array(folder: Path, name: str, array: NDArray[Any]) -> ArrayRecord:
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    # One large write lets the page cache hold the file in huge pages.
    write_file(array_file(folder, name), [content])
    return ArrayRecord(array.dtype.str, array.shape, xxhash.xxh3_64_hexdigest(content))


def read_array(folder: Path, name: str, record: ArrayRecord) -> NDArray[Any]:
    """The array, verified, read-only and aligned to a cache line."""
    path = array_file(folder, name)
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size != record.size:
                raise DamagedIndexError(f"{path} is damaged: it has {size:,} bytes, not {record.size:,}")
            if size >= _SMALLEST_MAPPED:
                content = _mapped(file.fileno())
            else:
                content = aligned(size, np.uint8)
                file.readinto(content.data)
    except FileNotFoundError:
        raise DamagedIndexError(f"{path} is missing") from None
    except (PermissionError, IsADirectoryError) as error:
        raise unreadable(path, error) from None
    if xxhash.xxh3_64_hexdigest(content.data) != record.xxh3:
        raise DamagedIndexError(f"{path} is damaged: its checksum does not match")
    content.flags.writeable = False
    return content.view(record.dtype).reshape(record.shape)


def array_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.bin"


def _mapped(descriptor: int) -> NDArray[np.uint8]:
    mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    # A search reads at random, so huge pages save it most of its TLB misses. Only Linux has the advice,
    # and only when built with transparent huge pages.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)
