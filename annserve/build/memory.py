"""Keeping a build within a limit on its *working memory*: the pages that no file stands behind.

Mapped files, such as the input, do not count, since the system takes their pages back when it needs them.
The arrays that grow with the rows go into such files too, once the limit has no room for them.
"""

import math
import mmap
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import ByteSize, TypeAdapter, ValidationError

from annserve.alignment import aligned
from annserve.build.partition import ROWS_AN_ANCHOR, anchor_count
from annserve.build.space import sample
from annserve.datasets.spool import IN_MEMORY_BYTES
from annserve.errors import InvalidInputError, LimitError
from annserve.index.aliases import Mask
from annserve.index.engine.space import padded
from annserve.index.fields import Fields
from annserve.index.strings import Strings
from annserve.threads import spans

# Bytes, from measured peaks. `benchmarks/scale.py run` measures a real build.
PROCESS = 260 * 10**6  # Python and the libraries, with the kernels being compiled
_A_THREAD = 40 * 10**6
_A_ROW = {"clique": 30, "hybrid": 70, "exact": 0}
_SAMPLE_COPIES = 2.2  # of the rows that anchors and codes are trained on
_AN_ID = 40
_ITEM_COPIES = 5  # of ids and metadata, while they are joined, checked and indexed
_FEW_ITEM_BYTES = 2**24  # so many are read whatever the limit, for the sake of a full estimate
_A_VALUE, _A_DISTINCT_VALUE = 70, 250  # of metadata, while it is indexed
_DEFAULT_SHARE = 0.8  # of the memory that is free
_SAMPLED_ITEMS = 20_000
_ZEROS_AT_ONCE = 2**23


def as_size(value: Any) -> int:
    """A number of bytes, or text such as 500MB or 2GiB."""
    with suppress(ValidationError):
        if not isinstance(value, bool) and (size := int(TypeAdapter(ByteSize).validate_python(value))) > 0:
            return size
    raise InvalidInputError(
        f"the memory limit is a size such as 500MB or 2GB, not {value!r:.40}", field="memory_limit"
    )


def in_words(size: float) -> str:
    """Rounded up, so that it can be given back as a limit."""
    return f"{math.ceil(size / 1e6)}MB" if size < 1e9 else f"{math.ceil(size / 1e8) / 10}GB"


def default_limit() -> int:
    """Most of what is free on the machine and in the container, on top of this process."""
    return PROCESS + int(_DEFAULT_SHARE * min([psutil.virtual_memory().available, *container_room()]))


def container_room(root: Path = Path("/")) -> list[int]:
    """For each control group that limits this process, the limit less the working memory in use."""
    rooms = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller not in ("", "memory"):  # of version 2, and of version 1
                continue
            limit, used = ("memory.limit_in_bytes", "total_rss") if controller else ("memory.max", "anon")
            for level in (own := Path(group.lstrip("/")), *own.parents):
                folder = root / "sys/fs/cgroup" / controller / level
                with suppress(OSError, ValueError):  # a container sees only its own level; "max" is no limit
                    (in_use,) = re.findall(rf"^{used} (\d+)", (folder / "memory.stat").read_text(), re.M)
                    rooms.append(max(0, int((folder / limit).read_text()) - int(in_use)))
    return rooms


def for_training(rows: int, dim: int, method: str, threads: int) -> int:
    """The least that training needs, with its large arrays in files."""
    sampled = 0 if method == "exact" else min(rows, max(anchor_count(rows, dim) * ROWS_AN_ANCHOR, 30_000))
    samples = _SAMPLE_COPIES * sampled * padded(dim, 64) * 4
    return int(samples + rows * _A_ROW[method] + min(threads * _A_THREAD, 32 * rows * padded(dim, 64)))


def for_reading(size: int) -> tuple[int, int]:
    """What vectors of this many bytes may take while they are read, and from then on."""
    return (2 * size, size) if size <= IN_MEMORY_BYTES else (IN_MEMORY_BYTES, 0)


def sampled(rows: int) -> Mask:
    """The rows whose metadata stands for all in `for_items`."""
    chosen = np.zeros(rows, np.bool_)
    chosen[sample(rows, _SAMPLED_ITEMS, np.random.default_rng(0))] = True
    return chosen


def for_items(rows: int, ids: pa.Array | None, some_metadata: Strings | None) -> tuple[int, int]:
    """What ids and metadata take while they are read and indexed, and from then on."""
    held = indexing = 0
    if ids is not None:
        held, indexing = ids.nbytes, (_ITEM_COPIES - 1) * ids.nbytes + rows * _AN_ID
    if some_metadata:
        scale, arrays = rows / len(some_metadata), Fields.of(some_metadata, len(some_metadata)).arrays
        values, distinct = np.count_nonzero(arrays["fields.codes"]), arrays["fields.starts"][-1, 0]
        size = int(some_metadata.size * scale)
        held += 2 * (size + 8 * rows)  # as a table, and as text
        indexing += (_ITEM_COPIES - 2) * size + int(
            (values * _A_VALUE + distinct * _A_DISTINCT_VALUE) * scale
        )
    return held + indexing, held


def check_items_read(limit: int | None, rows: int, size: int) -> None:
    """Stop reading once the ids and metadata so far, `size` bytes, would break the limit by themselves."""
    if size > _FEW_ITEM_BYTES and PROCESS + _ITEM_COPIES * size > (allowed := limit or default_limit()):
        raise LimitError(
            f"the ids and metadata of the first {rows:,} rows alone need more than the "
            f"{in_words(allowed)} of working memory that this build may use. Raise --memory-limit past "
            f"{in_words(PROCESS)} plus {_ITEM_COPIES * size // rows:,} bytes a row, or leave out some fields",
            code="memory_limit",
            field="memory_limit",
        )


class Allocator:
    """Arrays of zeros: in memory while `spare` bytes last, and then in nameless files in `folder`."""

    def __init__(self, spare: int, folder: Path) -> None:
        self._spare, self._folder = spare, folder

    def __call__(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= max(self._spare, 0):
            self._spare -= size
            return aligned(shape, dtype)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            # Written out, because a full disk under a sparse mapping kills the process without a word.
            zeros = memoryview(bytes(min(size, _ZEROS_AT_ONCE)))
            file.writelines(zeros[: span.stop - span.start] for span in spans(size, _ZEROS_AT_ONCE))
            file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)
