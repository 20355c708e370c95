"""What the harness asks of a contestant."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.metric import Metric

Params = dict[str, Any]
Ladder = list[Params]  # search settings, from the least work to the most
Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Task:
    """What to index. `folder` is scratch space, and `metadata` an Arrow table."""

    vectors: NDArray[Any]
    metric: Metric
    folder: Path
    threads: int
    seed: int = 0
    metadata: Any = None
    overrides: Params = field(default_factory=dict)  # of the method's build settings


class Filter(NamedTuple):
    expression: dict[str, Any]
    allowed: NDArray[np.bool_]


class Searcher(NamedTuple):
    """Each gives rows, on one thread: `many` for a matrix of queries and `one` for a single vector."""

    many: Callable[[Vectors], Any]
    one: Callable[[Vectors], Any]


class Method(ABC):
    """Built once, then searched at many settings."""

    can_filter: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rows, self.dim = task.vectors.shape
        self.settings = self.default_settings() | task.overrides

    @abstractmethod
    def default_settings(self) -> Params:
        """Build settings that suit the shape of the data."""

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def size(self) -> int:
        """The bytes that searching needs, the vectors included."""

    @abstractmethod
    def ladders(self, k: int) -> list[Ladder]:
        """The search settings to try. The harness chooses among several ladders on its tuning queries."""

    @abstractmethod
    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        """Valid until the next call."""

    def prepare(self, queries: Vectors) -> Vectors:
        """The queries as the searcher takes them. This is not timed."""
        return queries


class Peer(Method):
    """Another library's index. Where it lacks the metric or the dimension, the vectors are adapted for it."""

    has_dot: ClassVar[bool] = True
    min_dim: ClassVar[int] = 1
    dim_step: ClassVar[int] = 1

    def __init__(self, task: Task) -> None:
        self._lifted = task.metric is Metric.DOT and not self.has_dot
        dim = task.vectors.shape[1] + self._lifted
        self.width = max(self.min_dim, dim + -dim % self.dim_step)
        super().__init__(task)

    def adapted_rows(self) -> Vectors:
        rows = self.prepare(self.task.vectors)
        if self._lifted:
            # One more coordinate gives all rows one length. The nearest then has the largest product.
            squares = np.vecdot(rows, rows)
            rows[:, self.dim] = np.sqrt(squares.max() - squares)
        return rows

    def prepare(self, queries: Vectors) -> Vectors:
        if self.task.metric is Metric.COSINE:
            lengths = np.sqrt(np.einsum("ij,ij->i", queries, queries, dtype=np.float64))
            queries = np.divide(queries, lengths[:, None], out=np.empty(queries.shape, np.float32))
        if self.width > self.dim:
            queries = np.pad(queries, ((0, 0), (0, self.width - self.dim)))
        return np.ascontiguousarray(queries, np.float32)


def rising(low: float, high: float, ratio: float = 1.5) -> list[int]:
    """Whole numbers from `low` to `high`, each about `ratio` times the one before."""
    steps = math.ceil(math.log(max(high / low, 1), ratio))
    return sorted({round(min(low * ratio**step, high)) for step in range(steps + 1)})


def rerank_counts(k: int) -> list[int]:
    """How many candidates a method with short codes might measure exactly."""
    return [factor * (k + 4) for factor in (1, 2, 4, 8, 24)]
