"""Live recall: a sample of real queries, searched again exactly in the background.

The request path only looks at `wanted`. After each check the thread rests in proportion to the CPU time that
it took, so the share of queries that is checked follows from the budget, whatever the index and the traffic.
"""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve import confidence
from annserve.server.schema import LiveRecall

CPU_SHARE = 0.015
WINDOW = 1000  # the latest checks of an index's current version

log = logging.getLogger("annserve")


class Sample(NamedTuple):
    name: str
    version: int
    promised: float
    distances: NDArray[np.float64]  # as answered
    true_distances: Callable[[], NDArray[np.float64]]  # searches the same rows exactly


class Auditor:
    def __init__(self, shared: Path) -> None:
        self.wanted = False
        self._database = shared / "recall.sqlite"  # one window for all workers
        self._samples: queue.SimpleQueue[Sample] = queue.SimpleQueue()
        self._execute("CREATE TABLE IF NOT EXISTS checks (name, version, recall, k, promised)")
        self._execute("CREATE INDEX IF NOT EXISTS by_name ON checks (name)")

    def start(self) -> None:
        self.wanted = True
        threading.Thread(target=self._check_forever, name="live recall", daemon=True).start()

    def offer(self, sample: Sample) -> None:
        self.wanted = False
        self._samples.put(sample)

    def estimate(self, index: str, version: int) -> LiveRecall | None:
        checks = self._execute(
            "SELECT recall, k, promised FROM checks WHERE name = ? AND version = ?", index, version
        )
        if not checks:
            return None
        shares, places, promises = np.array(checks).T
        recall, low, high = confidence.estimate(shares, int(places.min()))
        promised = round(float(promises.mean()), 6)
        return LiveRecall(recall, low, high, len(checks), promised, below_target=high < promised)

    def forget(self, index: str) -> None:
        self._execute("DELETE FROM checks WHERE name = ?", index)

    def _check_forever(self) -> None:
        while True:
            started = time.thread_time()
            try:
                self._check(self._samples.get())
            except Exception:
                log.exception("a live recall check failed")
            time.sleep((time.thread_time() - started) * (1 / CPU_SHARE - 1))
            self.wanted = self._samples.empty()

    def _check(self, sample: Sample) -> None:
        truth = sample.true_distances()
        if not len(truth):
            return
        # A hit that ties with the true last neighbour is as good as it.
        found = np.count_nonzero(sample.distances <= truth[-1] + confidence.SLACK * abs(truth[-1]))
        recall = float(found / len(truth))
        self._execute(
            "INSERT INTO checks VALUES (?, ?, ?, ?, ?)", *sample[:2], recall, len(truth), sample.promised
        )
        self._execute(
            "DELETE FROM checks WHERE name = ?1 AND rowid <= "
            "(SELECT rowid FROM checks WHERE name = ?1 ORDER BY rowid DESC LIMIT 1 OFFSET ?2)",
            sample.name,
            WINDOW,
        )

    def _execute(self, statement: str, *values: object) -> list[tuple[float, ...]]:
        with closing(sqlite3.connect(self._database, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")  # it lasts only as long as the server
            return database.execute(statement, values).fetchall()
