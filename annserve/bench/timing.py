"""Timing one setting, with a cap: a slow method answers fewer queries."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annserve.bench.methods.base import Vectors

_FEWEST = 20  # queries that are answered, however long they take
_PASSES = 5  # over all the queries, at most


class Timed(NamedTuple):
    answers: NDArray[np.int64]  # to the first so many queries
    seconds: NDArray[np.float64]  # that each query took


def in_batches(search: Callable[[Vectors], Any], queries: Vectors, k: int, cap: float) -> Timed:
    """Batches as large as `cap` seconds allow. A small one, not counted, comes first to learn the pace."""
    answers = np.full((len(queries), k), -1)
    with _no_collection():
        began = perf_counter()
        search(queries[-_FEWEST // 2 :])
        pace = (perf_counter() - began) / min(len(queries), _FEWEST // 2)
        done, spent = 0, 0.0
        while spent < 0.8 * cap and done < _PASSES * len(queries):
            start = done % len(queries)
            batch = queries[start : start + max(_FEWEST, int((cap - spent) / pace))]
            began = perf_counter()
            rows = search(batch)
            took = perf_counter() - began
            answers[start : start + len(batch), : rows.shape[1]] = rows
            done, spent, pace = done + len(batch), spent + took, took / len(batch)
    return Timed(answers[:done], np.full(min(done, len(queries)), spent / done))


def one_by_one(search: Callable[[Vectors], Any], queries: Vectors, k: int, cap: float) -> Timed:
    """A call a query, until the queries or `cap` seconds run out."""
    answers, seconds = np.full((len(queries), k), -1), []
    with _no_collection():
        search(queries[-1])
        deadline = perf_counter() + cap
        for place, query in enumerate(queries):
            began = perf_counter()
            rows = search(query)
            ended = perf_counter()
            seconds.append(ended - began)
            answers[place, : len(rows)] = rows
            if ended > deadline and len(seconds) >= _FEWEST:
                break
    return Timed(answers[: len(seconds)], np.array(seconds))


def percentiles_ms(seconds: NDArray[np.float64]) -> dict[str, float]:
    return {f"p{rank}_ms": float(np.percentile(seconds, rank)) * 1e3 for rank in (50, 95, 99)}


@contextmanager
def _no_collection() -> Iterator[None]:
    """The harness's own garbage must not show in a method's latency."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
