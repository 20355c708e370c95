"""Durable writes and locks between processes."""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from annserve.errors import AnnserveError, UnavailableError

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
_lock_descriptors: set[int] = set()


def write_file(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Make the folder's list of names survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def unreadable(path: Path, error: OSError) -> AnnserveError:
    return AnnserveError(f"cannot read {path}: {error.strerror}", code="unreadable")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a full, failing or read-only disk into an error that says so."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise UnavailableError(f"cannot write to {path}: {error.strerror}", code="write_failed") from error


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a folder against other threads and processes. Unless it may `wait`, it can raise BlockingIOError.

    The lock is on the folder itself: it needs no file, works on a full disk, and ends with its process.
    """
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        _lock_descriptors.add(descriptor)
        try:
            fcntl.flock(descriptor, mode)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):  # not replaced while we waited
                yield
                return
        finally:
            if descriptor in _lock_descriptors:
                _lock_descriptors.remove(descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


def is_locked(folder: Path) -> bool:
    try:
        with locked(folder, shared=True, wait=False):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True


def _leave_locks_to_parent() -> None:
    """A forked child would otherwise keep its parent's locks alive after the parent's death."""
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())


os.register_at_fork(after_in_child=_leave_locks_to_parent)
