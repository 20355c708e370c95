"""The indexes of the served folder, by name. The folder is the truth: other processes change it too."""

import logging
import os
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from annserve import api
from annserve.errors import AnnserveError, DamagedIndexError, InvalidInputError, NotFoundError
from annserve.index.index import Index
from annserve.index.snapshot import Snapshot
from annserve.server.settings import Settings

NAME_BYTES = 200
RETRY_SECONDS = 3  # before an index that would not open is read again

log = logging.getLogger("annserve")


def check_path(path: Path) -> None:
    if not path.is_dir():
        raise NotFoundError(
            f"{path} is not a folder; give an index made by `annserve build`, or a folder of them"
        )


def _is_name(name: str) -> bool:
    """One visible entry of a folder, and so never a way out of it."""
    plain = name.isprintable() and not {"/", "\\"} & set(name) and not name.startswith(".")
    return plain and 0 < len(name.encode()) <= NAME_BYTES


class Catalog:
    """Every method may block. The event loop only reads `opened` and `usable`."""

    def __init__(self, settings: Settings) -> None:
        self.opened: dict[str, Index] = {}
        self.usable = False  # true unless there are indexes and none of them opens
        self._settings = settings
        self._path = Path(os.path.abspath(settings.path))  # noqa: PTH100 - a link keeps its own name
        self._single = api.is_index(self._path)
        self._locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)
        self._failures: dict[str, tuple[float, str]] = {}
        self._logged: dict[str, str] = {}

    def names(self) -> list[str]:
        folders = [self._path] if self._single else sorted(self._path.iterdir())
        return [folder.name for folder in folders if self._holds(folder.name)]

    def index(self, name: str) -> Index:
        """The index, caught up with every process's writes."""
        if (index := self.opened.get(name)) is not None:
            try:
                index.snapshot()
            except NotFoundError:  # dropped elsewhere, and perhaps made again
                self._close(name, index)
            else:
                return index
        folder = self._existing(name)
        with self._locks[name]:
            if name not in self.opened:
                self.opened[name] = self._open(name, folder)
            return self.opened[name]

    def snapshot(self, name: str) -> Snapshot:
        return self.index(name).snapshot()

    def create(self, name: str, dim: int, metric: str, target_recall: float) -> None:
        if self._single and name != self._path.name:
            raise AnnserveError("this server has one index; serve a folder to add more", code="forbidden")
        if (folder := self._folder(name)) is None:
            raise InvalidInputError(
                f"a name has at most {NAME_BYTES} bytes, holds no slash or control character, "
                "does not start with a dot, and is not that of a link",
                field="name",
            )
        api.create(folder, dim, metric, target_recall=target_recall)
        self._failures.pop(name, None)

    def drop(self, name: str) -> None:
        """Also an index that is too damaged to open."""
        folder = self._existing(name)
        if (index := self.opened.get(name)) is not None:
            self._close(name, index)
        api.drop(folder)
        self._failures.pop(name, None)

    def refresh(self) -> None:
        """Open what is new, so that no request has to wait for it, and let go of what is gone."""
        names = self.names()
        for name in {*names, *self.opened}:
            try:
                self._log(name, logging.INFO, f"serving version {self.snapshot(name).version}")
            except NotFoundError:
                self._logged.pop(name, None)
            except AnnserveError as error:
                self._log(name, logging.ERROR, f"not served: {error}")
        self.usable = bool(self.opened) or not any(name in self._failures for name in names)

    def close(self) -> None:
        for name, index in list(self.opened.items()):
            self._close(name, index)

    def _folder(self, name: str) -> Path | None:
        if self._single:
            return self._path if name == self._path.name else None
        return self._path / name if _is_name(name) and not (self._path / name).is_symlink() else None

    def _holds(self, name: str) -> bool:
        try:
            folder = self._folder(name)
            return folder is not None and api.is_index(folder)
        except PermissionError:  # such as a volume's lost+found
            return False

    def _existing(self, name: str) -> Path:
        if (folder := self._folder(name)) is None or not self._holds(name):
            message = f"no index is named {name[:NAME_BYTES]!r}; GET /indexes lists them"
            raise NotFoundError(message, code="index_not_found", field="name")
        return folder

    def _open(self, name: str, folder: Path) -> Index:
        failed_at, cause = self._failures.get(name, (-np.inf, ""))
        if time.monotonic() - failed_at < RETRY_SECONDS:
            raise DamagedIndexError(cause)
        try:
            index = self._settings.opener(folder, not self._settings.read_only)
        except NotFoundError:
            raise
        except (AnnserveError, OSError) as error:
            self._failures[name] = (time.monotonic(), str(error))
            raise DamagedIndexError(str(error)) from error
        for exact in (False, True):  # loads or compiles the kernels
            index.search(np.ones(index.dim, np.float32), exact=exact)
        index.get([])  # imports what reads ids
        return index

    def _close(self, name: str, index: Index) -> None:
        with self._locks[name]:
            if self.opened.get(name) is index:
                del self.opened[name]
        index.close()

    def _log(self, name: str, level: int, state: str) -> None:
        if self._logged.get(name) != state:
            self._logged[name] = state
            log.log(level, "%s: %s", name, state)
