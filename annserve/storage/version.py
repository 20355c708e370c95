"""One version's folder: its arrays, its log of later writes, and the bell that tells readers to look."""

import math
import mmap
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from annserve.storage import disk
from annserve.storage.arrays import read_array
from annserve.storage.log import Log
from annserve.storage.manifest import Manifest, shard_prefix

LOG = "writes.sqlite"
BELL = "bell"
_BELL_BYTES = 8


class Version:
    def __init__(self, index_folder: Path, manifest: Manifest) -> None:
        self.path = index_folder / manifest.folder
        self.manifest = manifest
        self.content = manifest.content
        self.log = Log(self.path / LOG)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Every array, verified. They stay readable after the version is pruned."""
        return self._read(self.manifest.arrays)

    def item_arrays(self) -> dict[str, NDArray[Any]]:
        """Those that belong to no shard."""
        prefixes = tuple(map(shard_prefix, range(len(self.content.shards))))
        return self._read(name for name in self.manifest.arrays if not name.startswith(prefixes))

    def shard_arrays(self, number: int) -> dict[str, NDArray[Any]]:
        """One shard's, by the names that its engine knows."""
        prefix = shard_prefix(number)
        own = self._read(name for name in self.manifest.arrays if name.startswith(prefix))
        return {name.removeprefix(prefix): array for name, array in own.items()}

    def _read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        return {name: read_array(self.path, name, self.manifest.arrays[name]) for name in names}

    def files(self) -> dict[str, tuple[int, int]]:
        """Each file's size and time of last change."""
        files = {}
        with suppress(FileNotFoundError):
            for path in self.path.iterdir():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files[path.name] = (status.st_size, status.st_ctime_ns)
        return files

    def size(self) -> int:
        return sum(size for size, _ in self.files().values())

    def compaction_lock(self) -> AbstractContextManager[None]:
        return disk.locked(self.path)

    def is_being_compacted(self) -> bool:
        return disk.is_locked(self.path)


class Bell:
    """A shared number, `value[0]`, that every write and publish changes. Reading it is no system call."""

    def __init__(self, version: Version | None = None) -> None:
        # Where none can be mapped, NaN never equals what was last heard, so readers always look.
        self.value: Sequence[float] = (math.nan,)
        self._folder = version.path if version else None
        self._inode: int | None = None
        if version is None:
            return
        path = version.path / BELL
        with suppress(OSError):
            if not path.exists() or path.stat().st_size < _BELL_BYTES:
                ring(version.path)
        self._inode = _inode(path)
        with suppress(OSError, ValueError), path.open("rb") as file:
            self.value = memoryview(mmap.mmap(file.fileno(), _BELL_BYTES, access=mmap.ACCESS_READ)).cast("Q")

    def hangs_in(self, version: Version) -> bool:
        """False also for a copy of the version that was put in its place."""
        return version.path == self._folder and _inode(version.path / BELL) == self._inode


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def ring(version_folder: Path) -> None:
    descriptor = os.open(version_folder / BELL, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        os.pwrite(descriptor, os.urandom(_BELL_BYTES), 0)
    finally:
        os.close(descriptor)
