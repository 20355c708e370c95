"""One matrix out of many pieces, which may be larger than memory."""

import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from annserve.threads import chunks

IN_MEMORY_BYTES = 128 * 2**20


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype in (np.uint8, np.int8) else np.dtype(np.float32)


class Spool:
    """Collects rows in memory and, once they are many, in a nameless file that is mapped at the end.

    The system frees that file when the last view of it goes, even if the process is killed.
    """

    def __init__(self, dim: int, dtype: np.dtype[Any]) -> None:
        self.dim, self.dtype, self.rows = dim, dtype, 0
        self._held: list[NDArray[Any]] = []
        self._file: IO[bytes] | None = None
        self._writer = ThreadPoolExecutor(1)  # writes one piece while the next is being read
        self._writing: Future[None] | None = None

    def append(self, rows: NDArray[Any]) -> None:
        if rows.dtype != self.dtype and self.dtype != np.float32:
            self._widen()
        self._held.append(np.ascontiguousarray(rows, self.dtype))
        self.rows += len(rows)
        if self.rows * self.dim * self.dtype.itemsize > IN_MEMORY_BYTES:
            self._file = self._file or tempfile.TemporaryFile(dir=_disk_folder())  # noqa: SIM115
            self._wait()
            self._writing = self._writer.submit(self._file.writelines, [piece.data for piece in self._held])
            self._held = []

    def finish(self) -> NDArray[Any]:
        if self._file is None:
            return np.concatenate([np.empty((0, self.dim), self.dtype), *self._held])
        with self._file as file, self._writer:
            self._wait()
            file.flush()
            return np.memmap(file, self.dtype, "r", shape=(self.rows, self.dim))

    def _wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _widen(self) -> None:
        """Go over to float32, since the rows to come are not of the byte type so far."""
        earlier = self.finish()
        self.dtype, self.rows, self._held, self._file = np.dtype(np.float32), 0, [], None
        self._writer = ThreadPoolExecutor(1)
        for span in chunks(len(earlier), self.dim):
            self.append(earlier[span])


def _disk_folder() -> str | None:
    """/var/tmp unless the user names a folder, because /tmp is often held in memory."""
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else None
