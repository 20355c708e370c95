"""From checked vectors to the arrays and settings that an Engine searches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.alignment import aligned
from annserve.build.calibrate import QUERIES
from annserve.build.clique import train_clique
from annserve.build.holdout import hold_out
from annserve.build.hybrid import train_hybrid
from annserve.build.space import fit_space
from annserve.build.work import Allocate, Training
from annserve.errors import InvalidInputError
from annserve.kernels.structs import Floats
from annserve.metric import Metric
from annserve.threads import usable_cpus

FEWEST_ROUTED = 2048  # distinct rows: among fewer, an exact search is as fast


class Trained(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    settings: dict[str, Any]  # plain JSON


def _train_exact(training: Training, queries: Floats | None) -> None:
    shelf = training.new_shelf()

    def store(span: slice) -> None:
        vectors = training.vectors[span]
        shelf.rows[span] = np.arange(span.start, span.stop)
        shelf.write(span, vectors, *training.space.points(vectors))

    training.each("Storing rows", store, training.chunks)


METHODS: dict[str, Callable[[Training, Floats | None], None]] = {
    "clique": train_clique,
    "hybrid": train_hybrid,
    "exact": _train_exact,
}


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InvalidInputError(f"unknown method {method!r:.40}; use {', '.join(METHODS)}", field="method")


def train(
    vectors: NDArray[Any],
    metric: Metric,
    *,
    method: str = "clique",
    target_recall: float = 0.95,
    queries: Floats | None = None,
    threads: int | None = None,
    seed: int = 0,
    allocate: Allocate = lambda name, shape, dtype: aligned(shape, dtype),
) -> Trained:
    """`vectors` are float32, uint8 or int8. `allocate` makes the arrays that grow with them."""
    check_method(method)
    vectors, rng = np.asarray(vectors), np.random.default_rng(seed)
    queries = queries if queries is not None and len(queries) else None
    holdout = hold_out(vectors[: 0 if method == "exact" else None], QUERIES[1] if queries is None else 0, rng)
    route = method if holdout.originals.sum() >= FEWEST_ROUTED else "exact"
    space = fit_space(vectors, metric, rng)
    settings = space.settings | {
        "method": method,
        "route": route,
        "target_recall": target_recall,
        "calibration": None,
    }
    training = Training(
        vectors, space, holdout, threads or usable_cpus(), rng, allocate, settings, space.arrays
    )
    METHODS[route](training, queries)
    return Trained(training.arrays, training.settings)
