"""From a built method to its curve: choose settings on the tuning queries, and measure them on others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from annserve.bench import curve, timing
from annserve.bench.methods.base import Filter, Ladder, Method, Params
from annserve.bench.methods.own import DEFAULT_SEARCH, Clique, Own
from annserve.bench.recall import Judge
from annserve.bench.results import Run
from annserve.confidence import estimate

_LOWEST, _HIGHEST = 0.4, 0.999  # the recalls that a curve should span
_SCAN_RATE = 1e10  # bytes a second; a setting slower than a plain scan is of no use to anyone
_EXPLAINED = 500  # queries


@dataclass(frozen=True)
class Sweep:
    name: str
    method: Method
    k: int
    point_seconds: float
    only: Filter | None = None

    def runs(self, tuning: Judge, reported: Judge) -> Iterator[Run]:
        ladder, at_top = self.choose(tuning), 0
        for params in ladder:
            run = self.measure(params, reported)
            yield run
            # A few lucky queries can seem to reach the top, so they get a second setting to confirm it.
            if run.recall >= _HIGHEST:
                at_top += 2 if run.recall_low >= 0.99 or run.queries == len(reported.queries) else 1
            if at_top >= 2 or self._too_slow(1 / run.qps):
                break
        if isinstance(self.method, Own) and DEFAULT_SEARCH not in ladder[: ladder.index(params) + 1]:
            yield self.measure(DEFAULT_SEARCH, reported)

    def choose(self, tuning: Judge) -> Ladder:
        """The best settings of all the method's ladders, without those of uselessly low recall."""
        ladders = self.method.ladders(self.k)
        enough = _HIGHEST if len(ladders) > 1 else _LOWEST
        queries = self.method.prepare(tuning.queries)
        onward: list[Ladder] = []  # each setting tried, with the rest of its ladder
        points: list[curve.Point] = []
        for ladder in ladders:
            for step, params in enumerate(ladder):
                search = self.method.searcher(self.k, params, self.only).many
                answers, seconds = timing.in_batches(search, queries, self.k, self.point_seconds / 6)
                onward.append(ladder[step:])
                points.append((tuning.recall(answers, self.k).value, seconds[0]))
                if points[-1][0] >= enough or self._too_slow(seconds[0]):
                    break
        best = _thinned(points)
        return [onward[place][0] for place in best[:-1]] + onward[best[-1]]

    def measure(self, params: Params, judge: Judge) -> Run:
        k, queries = self.k, self.method.prepare(judge.queries)
        searcher = self.method.searcher(k, params, self.only)
        batched = timing.in_batches(searcher.many, queries, k, self.point_seconds / 2)
        # Single calls start from the other end, so that a slow method is judged on twice as many queries.
        single = timing.one_by_one(searcher.one, queries[::-1], k, self.point_seconds / 2)
        unseen = len(queries) - len(batched.answers)
        backwards = judge.only(slice(None, None, -1))
        shares = np.r_[judge.shares(batched.answers, k), backwards.shares(single.answers[:unseen], k)]
        recall = estimate(shares, k)
        parts = None
        if isinstance(self.method, Clique) and not self.only:
            parts = self.method.parts_opened(queries[:_EXPLAINED], k, params)
        return Run(
            method=self.name,
            k=k,
            params=params,
            recall=recall.value,
            recall_low=recall.low,
            recall_high=recall.high,
            queries=len(shares),
            qps=1 / float(batched.seconds.mean()),
            single_qps=1 / float(single.seconds.mean()),
            parts=parts,
            **timing.percentiles_ms(single.seconds),
        )

    def _too_slow(self, seconds: float) -> bool:
        return seconds > max(0.005, 4 * self.method.rows * self.method.dim / _SCAN_RATE)


def _thinned(points: list[curve.Point]) -> list[int]:
    """The frontier from its last point below the lowest recall, with both ends but no crowding between."""
    frontier = curve.frontier(points)
    too_low = sum(points[place][0] < _LOWEST for place in frontier)
    first, *rest = frontier[max(too_low - 1, 0) :]
    kept = [first]
    for place in rest:
        if points[place][1] > 1.15 * points[kept[-1]][1] or place == rest[-1]:
            kept.append(place)
    return kept
