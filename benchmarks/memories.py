"""Times the clique network against a straightforward batched NumPy version, and the other memories alone.

    python benchmarks/memories.py

One thread. The two contestants take turns, their answers are compared, and the median time is shown.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from annserve.memories import CliqueNetwork, Hopfield, RecordMemory, Rule, Willshaw
from annserve.reproduce.records import characters
from annserve.reproduce.simulate import Model, random_messages, spoiled

CLUSTERS, NEURONS, LOAD, CUES = 8, 256, 15_000, 1_000


class NumpyNetwork:
    """A Boolean matrix. Storing and membership index it once, and recall is matrix products."""

    def __init__(self) -> None:
        self.weights = np.zeros((CLUSTERS * NEURONS,) * 2, bool)
        self.offsets = NEURONS * np.arange(CLUSTERS)

    def store(self, messages: NDArray[Any]) -> None:
        neurons = messages + self.offsets
        self.weights[neurons[:, :, None], neurons[:, None, :]] = True

    def contains(self, messages: NDArray[Any]) -> Any:
        neurons = messages + self.offsets
        return self.weights[neurons[:, :, None], neurons[:, None, :]].all(axis=(1, 2))

    def recall(self, cues: NDArray[Any], rule: Rule) -> Any:
        weights = self.weights.astype(np.float32)
        np.fill_diagonal(weights, 1)  # γ
        active = cues[:, :, None] == np.arange(NEURONS)
        if rule is Rule.BOOLEAN:
            active[cues < 0] = True
        for _ in range(4):
            state = active.astype(np.float32)
            if rule is Rule.SUM_OF_SUM:
                scores = state.reshape(len(cues), -1) @ weights
            else:
                scores = (state.swapaxes(0, 1) @ weights.reshape(CLUSTERS, NEURONS, -1) > 0).sum(axis=0)
            scores = scores.reshape(active.shape)
            active = scores == (CLUSTERS if rule is Rule.BOOLEAN else scores.max(axis=2, keepdims=True))
        return np.where(active.sum(axis=2) == 1, active.argmax(axis=2), -1)


def race(calls: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The median milliseconds of each call. Each gets a run to warm up, then five at a turn."""
    first, *others = [call() for call in calls]
    if not all(np.array_equal(first, other) for other in others):
        raise SystemExit("the contestants' answers differ")
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(5):
                start = time.perf_counter()
                call()
                taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def against_numpy(rng: np.random.Generator) -> None:
    ours, plain = CliqueNetwork(CLUSTERS, NEURONS), NumpyNetwork()
    messages, strangers = random_messages(ours, LOAD, rng), random_messages(ours, LOAD, rng)
    cues = spoiled(ours, messages[:CUES], rng, erased=4)
    jobs = [
        (f"store {LOAD:,}", "store", messages, {}, 9),
        (f"membership of {LOAD:,} stored", "contains", messages, {}, 9),
        (f"membership of {LOAD:,} random", "contains", strangers, {}, 9),
        *((f"recall {CUES:,}, {rule}", "recall", cues, {"rule": rule}, 1) for rule in Rule),
    ]
    print(
        f"{f'c = {CLUSTERS}, ℓ = {NEURONS}, M = {LOAD:,}':<44}{'ours, ms':>10}{'NumPy, ms':>11}{'ratio':>8}"
    )
    for name, method, batch, options, rounds in jobs:
        fast, slow = race([partial(getattr(net, method), batch, **options) for net in (ours, plain)], rounds)
        print(f"{name:<44}{fast:>10.3f}{slow:>11.2f}{slow / fast:>7.1f}×")


def alone(rng: np.random.Generator, folder: Path) -> None:
    jobs: dict[str, Callable[[], Any]] = {}
    loads: list[tuple[str, Model, int]] = [
        ("clique 8 × 256", CliqueNetwork(8, 256), 15_000),
        ("clique 8 × 1,024", CliqueNetwork(8, 1024), 150_000),
        ("Willshaw 8 of 2,048", Willshaw(2048, 8), 15_000),
        ("Hopfield 790", Hopfield(790), 60),
    ]
    for name, memory, load in loads:
        messages = random_messages(memory, load, rng)
        cues = spoiled(memory, messages[:CUES], rng, erased=memory.length // 2)
        jobs |= {
            f"{name}: store {load:,}": partial(memory.store, messages),
            f"{name}: membership of {load:,}": partial(memory.contains, messages),
            f"{name}: recall {len(cues):,}": partial(memory.recall, cues),
            f"{name}: recall one": partial(memory.recall, cues[0]),
            f"{name}: save": partial(memory.save, folder / "memory.npz"),
            f"{name}: load": partial(memory.load, folder / "memory.npz"),
        }
    table = characters()
    jobs[f"records: store {len(table):,}"] = partial(RecordMemory.of, table)
    jobs["records: complete one"] = partial(RecordMemory.of(table).complete, {"code": ord("é")})
    for name, job in jobs.items():
        print(f"{name:<44}{race([job], 1)[0]:>10.3f}")


if __name__ == "__main__":
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        against_numpy(np.random.default_rng(0))
        print()
        alone(np.random.default_rng(0), Path(scratch))
