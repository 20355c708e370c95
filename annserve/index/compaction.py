"""When pending writes are folded into a new version, and by whom. The building itself is handed in."""

import atexit
import logging
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic

from annserve import children
from annserve.errors import DamagedIndexError
from annserve.index.follower import Follower, continues
from annserve.index.snapshot import Snapshot
from annserve.storage.folder import Folder

Rebuild = Callable[[Folder, Snapshot, int | None], None]  # the last is the thread count

LEAST_DUE = 2_000  # rows; fewer cost a search little even when they are all scanned
DUE_SHARE = 0.1  # of the built rows
BACKLOG_VALUES = 2**25  # 128 MiB of pending vectors in every process, or half of the built rows if more
RETRY_AFTER = 30.0  # seconds

log = logging.getLogger("annserve")


def is_due(snapshot: Snapshot) -> bool:
    return max(snapshot.pending, snapshot.deleted) >= max(LEAST_DUE, DUE_SHARE * snapshot.items.built)


def is_needed(snapshot: Snapshot, *, if_due: bool) -> bool:
    return is_due(snapshot) if if_due else bool(snapshot.pending or snapshot.deleted)


def is_backlogged(snapshot: Snapshot) -> bool:
    return snapshot.pending >= max(BACKLOG_VALUES // snapshot.dim, snapshot.items.built // 2, LEAST_DUE)


def compact(follower: Follower, rebuild: Rebuild, threads: int | None, *, if_due: bool) -> bool:
    """Fold in every write made so far, after any compaction that is running. False if there was no need."""
    folder = follower.folder
    while True:
        version = folder.current()
        with ExitStack() as stack:
            try:
                stack.enter_context(version.compaction_lock())
            except FileNotFoundError:
                if not folder.has_replaced(version):
                    raise DamagedIndexError(f"{version.path} is missing") from None
            snapshot = follower.settled()
            if folder.has_replaced(version):
                continue
            if follower.refused:
                # This process may hold the only sound copy of the items, and then compacting is the repair.
                if not continues(version, snapshot):
                    raise DamagedIndexError(follower.refused)
                version.log.read(snapshot.sequence)
            elif not is_needed(snapshot, if_due=if_due):
                return False
            rebuild(folder, snapshot, threads)
        follower.settled()
        return True


class Compactor:
    """Runs `annserve compact` as a child process.

    Training then takes neither this process's GIL nor its memory, and a kill at any point is harmless.
    """

    def __init__(self, folder: Folder) -> None:
        self.failure: str | None = None
        self._folder = folder
        self._child: subprocess.Popen[str] | None = None
        self._watcher = threading.Thread()  # not alive in a forked process, which must leave the child alone
        self._starting = threading.Lock()
        self._not_before = 0.0

    @property
    def running(self) -> bool:
        return self._watcher.is_alive() or self._folder.current().is_being_compacted()

    def start_if_idle(self) -> None:
        """Start a compaction that is due, but not straight after one that failed."""
        if monotonic() >= self._not_before and not self.running:
            self._start("--if-due")

    def start(self) -> None:
        self._start()

    def _start(self, *options: str) -> None:
        if not self._starting.acquire(blocking=False):
            return
        try:
            if not self._watcher.is_alive():
                self._spawn(options)
        except OSError as error:
            self._fail(str(error))
        finally:
            self._starting.release()

    def _spawn(self, options: tuple[str, ...]) -> None:
        self._child = child = children.start("annserve", "compact", *options, str(self._folder.path))
        with suppress(OSError):  # searches come first
            os.setpriority(os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + 5)
        self._watcher = threading.Thread(target=self._watch, args=(child,), daemon=True)
        self._watcher.start()
        atexit.register(self.stop)

    def _watch(self, child: "subprocess.Popen[str]") -> None:
        _, errors = child.communicate()
        atexit.unregister(self.stop)
        if (cause := children.failure(child, errors)) is None:
            self.failure = None
        elif self._child is child:  # else it was stopped on purpose
            self._fail(cause)

    def _fail(self, cause: str) -> None:
        self.failure, self._not_before = cause, monotonic() + RETRY_AFTER
        log.warning("the compaction of %s failed: %s", self._folder.path, cause)

    def stop(self) -> None:
        child, self._child = self._child, None
        if child and self._watcher.is_alive():
            child.kill()
            self._watcher.join()
