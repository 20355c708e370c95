"""Recall@k: the share of the k places filled by distinct rows no farther than the true k-th neighbour."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.bench import truth
from annserve.confidence import SLACK, Estimate, estimate
from annserve.metric import Metric


@dataclass(frozen=True)
class Judge:
    """Queries, and the true distances that answers to them are held to. It believes no method's distances."""

    vectors: NDArray[Any]
    queries: NDArray[np.float32]
    metric: Metric
    reach: NDArray[np.float64]  # from each query to its true neighbours, nearest first
    allowed: NDArray[np.bool_] | None = None  # the rows that a filter keeps

    @classmethod
    def of(
        cls,
        vectors: NDArray[Any],
        queries: NDArray[np.float32],
        k: int,
        metric: Metric,
        allowed: NDArray[np.bool_] | None = None,
    ) -> Self:
        """A judge of answers with up to k places."""
        candidates = vectors if allowed is None else vectors[allowed]
        return cls(vectors, queries, metric, truth.nearest(candidates, queries, k, metric)[1], allowed)

    def only(self, span: slice) -> Self:
        return type(self)(self.vectors, self.queries[span], self.metric, self.reach[span], self.allowed)

    def shares(self, answers: NDArray[Any], k: int) -> NDArray[np.float64]:
        """Each query's recall@k, given the rows returned for the first len(answers) queries."""
        places = min(k, self.reach.shape[1])
        rows = np.sort(np.asarray(answers, np.int64)[:, :places], axis=1)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        if self.allowed is not None:
            rows[~self.allowed.take(rows, mode="clip")] = -1
        reach = self.reach[: len(rows), places - 1, None]
        found = truth.distances(self.vectors, self.queries, rows, self.metric) <= reach + SLACK * abs(reach)
        return np.asarray(found.sum(1) / places)

    def recall(self, answers: NDArray[Any], k: int) -> Estimate:
        return estimate(self.shares(answers, k), k)
