"""The actor that keeps one shard of one version.

It holds nothing that cannot be had again. The built rows come from shared storage. Added rows and masks come
from the asker, who sends them when the keeper says that it lacks them. So a keeper that was just restarted
answers exactly as the old one did.
"""

import threading
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from annserve.errors import AnnserveError
from annserve.index.engine import Engine, Selection
from annserve.index.shards import Question, open_shard
from annserve.kernels.structs import Bytes, Floats
from annserve.storage.version import Version

_REMEMBERED_VIEWS = 64


class Lacking(NamedTuple):
    """In place of an answer: the keeper does not know the view."""

    rows: int  # that it has


class Update(NamedTuple):
    """What makes a view: the shard's first `rows` rows, of which `mask` keeps some."""

    rows: int
    latest: Floats  # the last of those rows
    mask: Bytes | None  # packed


class Keeper:
    def __init__(self, version: Version, number: int, threads: int) -> None:
        self._version, self._number, self._threads = version, number, threads
        self._engine: Engine | None = None
        self._views: OrderedDict[int, tuple[Engine, Selection | None]] = OrderedDict()
        self._lock = threading.Lock()
        # Ray never restarts an actor whose constructor failed. The next call tries again, and says why.
        with suppress(AnnserveError, OSError):
            self._newest()

    def describe(self) -> dict[str, Any] | AnnserveError:
        try:
            with self._lock:
                return self._newest().describe()
        except AnnserveError as error:
            return error

    def answer(self, question: Question[Any], view: int, update: Update | None) -> Any:
        """The answer, or Lacking, or the error that the asker is to raise."""
        with self._lock:
            if view not in self._views:
                engine = self._newest()
                if update is None or update.rows - len(update.latest) > engine.rows:
                    return Lacking(engine.rows)
                self._views[view] = self._viewed(engine, update)
                if len(self._views) > _REMEMBERED_VIEWS:
                    self._views.popitem(last=False)
            self._views.move_to_end(view)
            engine, selection = self._views[view]
        try:
            return question(engine, selection, self._threads)
        except AnnserveError as error:
            return error

    def _newest(self) -> Engine:
        if self._engine is None:
            engine = open_shard(self._version, self._number)
            for exact in (False, True):  # loads or compiles the kernels, which no request should wait for
                engine.search(np.ones(engine.dim, np.float32), 1, exact=exact)
            engine.select(np.zeros(engine.rows, np.bool_))
            engine.extended(np.ones((1, engine.dim), np.float32))
            self._engine = engine
        return self._engine

    def _viewed(self, engine: Engine, update: Update) -> tuple[Engine, Selection | None]:
        if update.rows > engine.rows:
            engine = self._engine = engine.extended(update.latest[engine.rows - update.rows :])
        if update.mask is None and update.rows == engine.rows:
            return engine, None
        # Rows are only ever appended, so an earlier moment is the newest engine less its last rows.
        mask = np.zeros(engine.rows, np.bool_)
        mask[: update.rows] = True if update.mask is None else np.unpackbits(update.mask, count=update.rows)
        return engine, engine.select(mask)
