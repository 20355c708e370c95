"""annserve as an algorithm of ann-benchmarks or VIBE. docs/benchmarks.md says where this folder goes."""

import tempfile
from pathlib import Path
from typing import Any

import annserve

from ..base.module import BaseANN

METRICS = {"euclidean": "l2", "angular": "cosine", "cosine": "cosine", "normalized": "cosine", "ip": "dot"}


class Annserve(BaseANN):
    def __init__(self, metric: str, method: str = "clique") -> None:
        self.metric, self.method, self.effort = METRICS[metric], method, 1.0

    def fit(self, X: Any) -> None:
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "index")
        self.index = annserve.build(X, path, metric=self.metric, method=self.method)
        # The index is mapped from disk: this brings it in, and compiles the kernels, before any timing.
        self.index.search(X[:10_000], 10)

    def set_query_arguments(self, effort: float) -> None:
        self.effort = effort

    def query(self, v: Any, n: int) -> Any:
        return self.index.search(v, n, effort=self.effort).ids

    def batch_query(self, X: Any, n: int) -> None:
        self.res = self.index.search(X, n, effort=self.effort).ids

    def get_memory_usage(self) -> float:
        """In kilobytes. The harness subtracts the figure before `fit` from the one after."""
        return self.index.info()["bytes"] / 1024 if hasattr(self, "index") else 0

    def __str__(self) -> str:
        return f"annserve(method={self.method}, effort={self.effort})"
