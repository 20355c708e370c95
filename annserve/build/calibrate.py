"""Measuring recall against exact search, on queries that the index has not learned from."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from annserve import progress
from annserve.build.work import Training
from annserve.confidence import SLACK, estimate
from annserve.index.engine import Engine
from annserve.index.engine.calibration import Calibration, Point
from annserve.index.engine.route import row_cost
from annserve.kernels.structs import Doubles, Floats
from annserve.threads import spans

# The queries measured at each k. More places a query make its recall steadier, so fewer will do.
QUERIES = {1: 4000, 10: 2000, 100: 500, 1000: 100}
_GIVEN_QUERIES = 10_000  # of the user's, at most, at k = 1
_LEAST_LEVEL, _MOST_LEVEL = 2.0**-6, 2.0**10
_FIXED_COST = 2e3  # of a query, before it opens anything


class Examiner:
    """The user's queries, or else the held-out rows, with their true neighbours' distances."""

    def __init__(self, training: Training, given: Floats | None) -> None:
        self._training = training
        self._mask = training.holdout.learnable
        self._source = "held-out rows" if given is None else "the queries given"
        queries = training.vectors[training.holdout.probes] if given is None else given
        self._queries = queries[training.rng.permutation(len(queries))[:_GIVEN_QUERIES]].astype(np.float32)
        counts = QUERIES | {1: _GIVEN_QUERIES}
        self._counts = {
            k: min(count, len(self._queries)) for k, count in counts.items() if k * 8 <= len(training)
        }
        self._radii = self._true_radii()
        # Without the held-out rows, fewer compete for each place, so a small index seems better than it is.
        # The power was measured on tight clusters, where that shows most.
        self._flattery = (1 - len(training.holdout.probes) / int(training.holdout.originals.sum())) ** -2

    def _true_radii(self) -> dict[int, Doubles]:
        """For each k, how far a hit of each query may be."""
        engine = self._training.engine()
        selection = engine.select(self._mask, scattered=True)
        radii = {k: np.empty(count) for k, count in self._counts.items()}

        def search(span: slice) -> None:
            needed = [k for k, count in self._counts.items() if span.start < count]
            _, distances = engine.search(
                self._queries[span], max(needed), exact=True, selection=selection, threads=1
            )
            for k in needed:
                into = radii[k][span]
                into[:] = distances[: len(into), k - 1]

        self._training.each("Finding true neighbours", search, spans(len(self._queries), 32))
        return {k: radius + SLACK * np.abs(radius) for k, radius in radii.items()}

    def sweep(
        self, engine: Engine, k: int, level: float, ratio: float, most_queries: int = _GIVEN_QUERIES
    ) -> Iterator[Point]:
        """Recall and cost from `level` upwards, until an exact search would cost little more."""
        radii = self._radii[k][:most_queries]
        queries, selection = self._queries[: len(radii)], engine.select(self._mask, scattered=True)
        cost, exact_cost = 0.0, selection.count * row_cost(self._training.space)
        while level <= _MOST_LEVEL and cost < exact_cost / 2:
            before = engine.work_done()
            _, distances = engine.search(
                queries, k, effort=level, selection=selection, threads=self._training.threads
            )
            cost = _FIXED_COST + (engine.work_done() - before) / len(queries)
            recall, low, high = estimate((distances <= radii[:, None]).mean(axis=1), k)
            yield Point(level, recall, max(0.0, 1 - (1 - low) * self._flattery), high, cost)
            level *= ratio if 0.7 < recall < 0.997 else max(ratio, 1.6)

    def calibration(self, engine: Engine) -> Any:
        """The recall curves, as plain JSON."""
        curves: dict[int, list[Point]] = {k: [] for k in self._counts}
        with progress.step("Measuring recall", len(curves)) as advance:
            for k, curve in curves.items():
                for point in self.sweep(engine, k, _LEAST_LEVEL, 1.2 if k < 100 else 1.5):
                    curve.append(point)
                    if point.recall == 1 or point.low > 0.9995:
                        break
                advance(1)
        return msgspec.to_builtins(Calibration(self._source, len(self._queries), curves), str_keys=True)
