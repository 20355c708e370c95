"""From checked vectors to the arrays and settings that an Engine searches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.metric import Metric


class Trained(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    settings: dict[str, Any]  # plain JSON


def train(
    vectors: NDArray[Any],
    metric: Metric,
    *,
    method: str = "clique",
    target_recall: float = 0.95,
    queries: NDArray[np.float32] | None = None,
    threads: int | None = None,
    seed: int = 0,
) -> Trained:
    settings = {"metric": metric.value, "target_recall": target_recall}
    return Trained({"vectors": np.ascontiguousarray(vectors, np.float32)}, settings)
