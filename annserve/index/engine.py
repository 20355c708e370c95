"""Search over one built version's vectors. It knows rows; ids and metadata live above it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.errors import InvalidInputError
from annserve.metric import Metric


@dataclass(frozen=True)
class Selection:
    """The rows that a search may return."""

    mask: NDArray[np.bool_]
    count: int


class Engine:
    """Immutable, and safe to share between threads."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], settings: Mapping[str, Any]) -> None:
        self._vectors = arrays["vectors"]
        self._settings = settings
        self.metric = Metric(settings["metric"])
        self.rows, self.dim = self._vectors.shape

    def search(
        self,
        queries: NDArray[np.float32],
        k: int,
        recall: float | None = None,
        effort: float | None = None,
        exact: bool = False,
        selection: Selection | None = None,
        threads: int | None = None,
        memory: bool = True,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Rows and distances, nearest first and ties by row: (m,) for a (dim,) query, (n, m) for (n, dim)."""
        if queries.ndim == 1:
            rows, distances = self.search(queries[None], k, selection=selection)
            return rows[0], distances[0]
        if not np.isfinite(queries).all() or (self.metric is Metric.COSINE and not queries.any(1).all()):
            raise InvalidInputError("a query is not finite, or is zero under cosine", code="invalid_vector")
        from scipy.spatial.distance import cdist

        kept = np.flatnonzero(selection.mask) if selection else np.arange(self.rows)
        x, q = self._vectors[kept].astype(np.float64), queries.astype(np.float64)
        name = "euclidean" if self.metric is Metric.L2 else "cosine"
        table = -q @ x.T if self.metric is Metric.DOT else cdist(q, x, name)
        order = np.argsort(table, axis=1, kind="stable")[:, :k]
        return kept[order], np.take_along_axis(table, order, 1)

    def select(self, mask: NDArray[np.bool_]) -> Selection:
        """Prepare one flag a row for any number of searches of this engine."""
        return Selection(mask, int(mask.sum()))

    def vectors(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._vectors[rows].astype(np.float32)

    def extended(self, vectors: NDArray[np.float32]) -> Self:
        """An engine that also holds `vectors`, as the next rows. This one stays as it is."""
        other = copy.copy(self)
        other._vectors = np.concatenate([self._vectors, vectors])
        other.rows = len(other._vectors)
        return other

    def describe(self) -> dict[str, Any]:
        return {"method": "exact", "target_recall": self._settings["target_recall"], "calibration": None}
