"""Keeps one process's view of an index level with its folder.

Whoever changes the folder rings its bell before acknowledging the change. A reader notes the bell's value
*before* it looks at the folder, so a change that it missed always leaves the bell different from its note.
"""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from annserve.errors import AnnserveError, DamagedIndexError, NotFoundError, UnavailableError
from annserve.index.shards import OpenEngine
from annserve.index.snapshot import Snapshot
from annserve.storage.folder import Folder
from annserve.storage.log import Write
from annserve.storage.version import Bell, Version

# Some changes ring no bell: a folder that was copied into place, or a writer killed just after its commit.
LOOK_EVERY = 1.0  # seconds

log = logging.getLogger("annserve")
_followers: "weakref.WeakSet[Follower]" = weakref.WeakSet()


class Follower:
    _snapshot: Snapshot
    _live: Version  # whose log takes the writes; newer than the snapshot's while that is being loaded

    def __init__(self, folder: Folder, open_engine: OpenEngine) -> None:
        self.folder = folder
        self._open_engine = open_engine
        self.refused: str | None = None  # why the snapshot is not of the folder's live version
        self._lock = threading.Lock()
        self._bell = Bell()
        self._heard: float | None = None
        self._next_look = 0.0
        self._loader = threading.Thread()
        self._stale = False  # the log no longer continues the snapshot, though its numbers may say so
        self._damage: tuple[Any, str] | None = None  # the files of a version that failed, and how it did
        _followers.add(self)
        self._snapshot = folder.read(self._open)
        self.refresh()

    def _open(self, version: Version) -> Snapshot:
        self._bell, self._live = Bell(version), version
        return self._load(version)

    def _load(self, version: Version) -> Snapshot:
        return Snapshot(version, self._open_engine).after(version.log.read(version.content.sequence))

    def fresh(self) -> Snapshot | None:
        """The snapshot, unless the folder needs a look first."""
        if self._bell.value[0] == self._heard and monotonic() < self._next_look:
            return self._snapshot
        return None

    def current(self) -> Snapshot:
        if self._bell.value[0] == self._heard and monotonic() < self._next_look:  # `fresh`, less a call
            return self._snapshot
        with self._lock:
            return self.fresh() or self._look()

    def refresh(self) -> Snapshot:
        with self._lock:
            return self._look()

    def settled(self) -> Snapshot:
        """`refresh`, waiting also for a compacted version to load."""
        awaited = None
        while True:
            with self._lock:
                snapshot, loader, live = self._look(), self._loader, self._live.manifest.folder
                if self.refused or live in (snapshot.stored.manifest.folder, awaited):
                    return snapshot
            loader.join()
            awaited = loader.name

    @property
    def loading(self) -> bool:
        return self._loader.is_alive()

    def write(self, plan: Callable[[Snapshot], list[Write]]) -> int:
        """Store the writes that `plan` makes of the latest snapshot, all or none. Returns their id count."""
        with self.folder.locked():
            snapshot = self.refresh()
            if self.refused:
                raise DamagedIndexError(f"no writes until the index is repaired: {self.refused}")
            if writes := plan(snapshot):
                after = snapshot.after(writes)  # first, so that the log holds nothing that cannot be applied
                self.folder.prune()
                self._live.log.append(writes, snapshot.sequence)
                with self._lock:
                    if self._snapshot is snapshot:
                        self._snapshot = after
                self.folder.ring()
        return sum(len(write.ids) for write in writes)

    def _look(self) -> Snapshot:
        while True:
            heard, version, refused = self._bell.value[0], None, None
            try:
                version = self.folder.current()
                if not self._bell.hangs_in(version):
                    self._bell = Bell(version)
                    if version.path == self._live.path:  # put back from a copy, with another history
                        self._stale = True
                    continue
                self._catch_up(version)
            except AnnserveError as error:
                if version and self.folder.has_replaced(version):
                    continue
                if isinstance(error, NotFoundError | UnavailableError):
                    self._heard = None
                    raise
                refused = str(error)
            if refused and refused != self.refused:
                log.warning("still answering from version %d: %s", self._snapshot.version, refused)
            self.refused = refused
            self._heard, self._next_look = heard, monotonic() + LOOK_EVERY
            return self._snapshot

    def _catch_up(self, version: Version) -> None:
        snapshot = self._snapshot
        writes = None
        if not self._stale and continues(version, snapshot):
            with suppress(DamagedIndexError):  # if the log is damaged, loading it says so again
                writes = version.log.read(snapshot.sequence)
        if writes is None:
            self._snapshot, self._live, self._stale = self._load_unless_damaged(version), version, False
            return
        self._snapshot, self._live = snapshot.after(writes), version
        if version.path != snapshot.stored.path:
            self._load_behind(version)

    def _load_behind(self, version: Version) -> None:
        """A compaction holds the same items as the snapshot, so no search has to wait while it loads."""
        self._raise_known_damage(version)
        if not self.loading:
            self._loader = threading.Thread(target=self._adopt, args=(version,), name=version.manifest.folder)
            self._loader.start()

    def _adopt(self, version: Version) -> None:
        with suppress(AnnserveError):  # the next look reports it, or finds a newer version
            loaded = self._load_unless_damaged(version)
            loaded = loaded.after(version.log.read(loaded.sequence))  # leaves little to do under the lock
            with self._lock:
                if self._live.path == version.path:
                    self._snapshot = loaded.after(version.log.read(loaded.sequence))

    def _load_unless_damaged(self, version: Version) -> Snapshot:
        self._raise_known_damage(version)
        files = (version.path, version.files())
        try:
            return self._load(version)
        except AnnserveError as error:
            if not isinstance(error, UnavailableError):
                self._damage = files, str(error)
            raise

    def _raise_known_damage(self, version: Version) -> None:
        """A version that failed is verified again only when its files change, as when a copy completes."""
        if self._damage and self._damage[0] == (version.path, version.files()):
            raise DamagedIndexError(self._damage[1])


def continues(version: Version, snapshot: Snapshot) -> bool:
    """Whether the version's log holds every write that the snapshot lacks."""
    return (
        version.content.lineage == snapshot.stored.content.lineage
        and version.manifest.version >= snapshot.version
        and version.content.sequence <= snapshot.sequence
    )


def _unlock_in_child() -> None:
    """The thread that held a lock does not exist in a forked child."""
    for follower in _followers:
        follower._lock = threading.Lock()
        follower._heard = None


os.register_at_fork(after_in_child=_unlock_in_child)
