"""The writes that a version's arrays do not include yet, as numbered entries in SQLite.

SQLite makes a batch atomic and durable. It does not notice a changed byte, so each entry has a checksum,
and the number of the last one is kept apart from the entries. With a rollback journal the database is one
file at rest, which a read-only folder can serve, and no connection needs to outlive a call.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from annserve.errors import AnnserveError, DamagedIndexError, UnavailableError

_PATIENCE = 60.0  # seconds to wait for another connection
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)


class Write(msgspec.Struct, frozen=True):
    """Distinct ids that were upserted or, with no vectors, deleted."""

    ids: list[Any]  # all int or all str
    vectors: bytes | None = None  # little-endian float32, a row an id
    metadata: list[bytes] | None = None  # a JSON object an id


class _ForkGate:
    """Holds a fork back until no connection is open: SQLite's record of its locks must not be inherited."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    def _reset(self) -> None:
        self._door = threading.Lock()
        self._inside: list[None] = []

    def _close(self) -> None:
        self._door.acquire()
        while self._inside:
            time.sleep(0.001)

    def _open(self) -> None:
        self._door.release()

    def __enter__(self) -> None:
        with self._door:
            self._inside.append(None)

    def __exit__(self, *exception: object) -> None:
        self._inside.pop()


_gate = _ForkGate()


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, sequence: int) -> None:
        """Start a log whose first entry will be number `sequence` + 1."""
        with self._writing("rwc") as database:
            database.execute("CREATE TABLE entries (sequence INTEGER PRIMARY KEY, xxh3 BLOB, body BLOB)")
            database.execute("CREATE TABLE head (sequence INTEGER, xxh3 BLOB)")
            database.execute("INSERT INTO head VALUES (?, ?)", (sequence, _checksum(sequence)))

    def append(self, writes: Iterable[Write], after: int) -> None:
        """Store all of the writes or none. The caller holds the index's lock."""
        with self._writing("rw") as database:
            sequence = after
            for sequence, body in enumerate(map(msgspec.msgpack.encode, writes), after + 1):
                row = (sequence, _checksum(sequence, body), body)
                database.execute("INSERT INTO entries VALUES (?, ?, ?)", row)
            database.execute("UPDATE head SET sequence = ?, xxh3 = ?", (sequence, _checksum(sequence)))

    def read(self, after: int) -> list[Write]:
        """The writes that follow number `after`, verified."""
        with self._connected("rw", timeout=0) as database:
            _begin_reading(database)
            heads = database.execute("SELECT sequence, xxh3 FROM head").fetchall()
            query = "SELECT xxh3, body FROM entries WHERE sequence > ? ORDER BY sequence"
            rows = database.execute(query, (after,)).fetchall()
        last = after + len(rows)
        if heads != [(last, _checksum(last))]:
            raise DamagedIndexError(f"{self.path} is damaged: writes are missing")
        for sequence, (checksum, body) in enumerate(rows, after + 1):
            if not isinstance(body, bytes) or checksum != _checksum(sequence, body):
                raise DamagedIndexError(f"{self.path} is damaged: write {sequence} fails its checksum")
        return [msgspec.msgpack.decode(body, type=Write) for _, body in rows]

    @contextmanager
    def _writing(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._connected(mode, timeout=_PATIENCE) as database:
            # EXTRA also syncs the journal's removal, which is the commit. Plain fsync is too weak on macOS.
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _connected(self, mode: str, timeout: float) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode={mode}"
        try:
            with (
                _gate,
                closing(
                    sqlite3.connect(address, timeout=timeout, isolation_level=None, uri=True)
                ) as database,
            ):
                yield database
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._explained(error, mode) from error

    def _explained(self, error: Exception, mode: str) -> AnnserveError:
        if mode != "rwc" and not self.path.exists():
            return DamagedIndexError(f"{self.path} is missing")
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
            return DamagedIndexError(f"{self.path} is damaged: {error}")
        return UnavailableError(f"cannot use {self.path}: {error}", code="write_failed")


def _begin_reading(database: sqlite3.Connection) -> None:
    """Wait for a commit to end. SQLite's own waits grow to 100 ms, and a search may be behind this one."""
    deadline = time.monotonic() + _PATIENCE
    database.execute("BEGIN")
    while True:
        try:
            database.execute("PRAGMA schema_version").fetchall()
            return
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.0002)


def _checksum(sequence: int, body: bytes = b"") -> bytes:
    return xxhash.xxh3_64_digest(body, seed=sequence)
