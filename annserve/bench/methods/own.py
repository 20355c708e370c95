"""annserve's methods, called as any user calls them."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import annserve
from annserve.bench.methods.base import Filter, Ladder, Method, Params, Searcher, Vectors

DEFAULT_SEARCH: Params = {"effort": 1.0}
_EFFORTS = (0.04, 0.07, 0.12, 0.2, 0.3, 0.45, 0.67, 1.0, 1.4, 2.0, 2.8, 4.0, 6.0, 9.0, 14.0, 20.0, 30.0, 60.0)
_REHEARSAL_ROWS = 5_000


def index_path(folder: Path, method: str) -> Path:
    """Beside the method's scratch folder, since other methods and the server use the index too."""
    return folder.parent / "indexes" / method


class Own(Method):
    can_filter = True
    kind: ClassVar[str]  # the `method` that it is built with
    memory: ClassVar[bool] = True

    @property
    def path(self) -> Path:
        return index_path(self.task.folder, self.kind)

    @cached_property
    def index(self) -> "annserve.Index":
        return annserve.open(self.path)

    def default_settings(self) -> Params:
        return {"target_recall": 0.95}

    def rehearse(self) -> None:
        """Build a small index, so that compiling the kernels is not counted as building."""
        self._build(self.task.vectors[:_REHEARSAL_ROWS], self.task.folder / "rehearsal")

    def build(self) -> None:
        self._build(self.task.vectors, self.path, metadata=self.task.metadata)

    def _build(self, vectors: Any, path: Path, metadata: Any = None) -> None:
        task = self.task
        shutil.rmtree(path, ignore_errors=True)
        options: dict[str, Any] = {"metric": task.metric, "threads": task.threads, "seed": task.seed}
        annserve.build(vectors, path, method=self.kind, metadata=metadata, **self.settings | options)

    def size(self) -> int:
        return int(self.index.info()["bytes"])

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"effort": effort} for effort in _EFFORTS]]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        search, effort, memory = self.index.search, params["effort"], self.memory
        where = only.expression if only else None
        return Searcher(
            lambda queries: search(queries, k, effort=effort, filter=where, memory=memory, threads=1).ids,
            lambda query: search(query, k, effort=effort, filter=where, memory=memory).ids,
        )


class Clique(Own):
    kind = "clique"

    def parts_opened(self, queries: Vectors, k: int, params: Params) -> float:
        """The mean over `queries`."""
        told = (
            self.index.explain(query, k, effort=params["effort"], memory=self.memory) for query in queries
        )
        return float(np.mean([account["parts"] for account in told]))


class Centres(Clique):
    memory = False


class Hybrid(Own):
    kind = "hybrid"


class Exact(Own):
    kind = "exact"

    def ladders(self, k: int) -> list[Ladder]:
        return [[DEFAULT_SEARCH]]
