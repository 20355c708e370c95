"""What one worker holds, and the background thread that keeps it in step with the served folder."""

import gc
import logging
import multiprocessing
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from annserve.errors import DamagedIndexError, NotFoundError
from annserve.server.catalog import Catalog
from annserve.server.lanes import Lanes
from annserve.server.live_recall import Auditor
from annserve.server.metrics import Metrics
from annserve.server.settings import Settings

WATCH_SECONDS = 0.5

log = logging.getLogger("annserve")


class Service:
    def __init__(self, settings: Settings, shared: Path) -> None:
        """`shared` is a temporary folder that all of the server's workers see."""
        self.settings = settings
        self.catalog = Catalog(settings)
        self.lanes = Lanes()
        self.metrics = Metrics(settings.workers)
        self.auditor = Auditor(shared)
        self.loaded = False
        self.body_bytes = 0  # of large requests, held right now
        self.stopped = threading.Event()

    def start(self) -> None:
        self.auditor.start()
        threading.Thread(target=self._watch, name="watcher", daemon=True).start()

    def stop(self) -> None:
        self.stopped.set()
        self.lanes.close()
        self.catalog.close()

    def info(self, name: str) -> dict[str, Any]:
        info = self.catalog.index(name).info()
        return info | {"name": name, "live_recall": self.auditor.estimate(name, info["version"])}

    def infos(self) -> list[dict[str, Any]]:
        """Every index's info. One that will not open has only `name` and `refused`."""
        infos = []
        for name in self.catalog.names():
            with suppress(NotFoundError):
                try:
                    infos.append(self.info(name))
                except DamagedIndexError as error:
                    infos.append({"name": name, "refused": str(error)})
        return infos

    def _watch(self) -> None:
        supervisor = multiprocessing.parent_process()
        while not self.stopped.is_set():
            try:
                self.catalog.refresh()
            except Exception as error:
                self.catalog.usable = False
                log.error("cannot read %s: %r", self.settings.path, error)
                self.stopped.wait(5)
            if not self.loaded:
                gc.freeze()  # or each full collection would pause to walk all of Numba's objects
                self.loaded = True
            if supervisor and not supervisor.is_alive():  # an orphan would keep the port from a restart
                signal.raise_signal(signal.SIGTERM)
            self.stopped.wait(WATCH_SECONDS)
