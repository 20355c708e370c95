"""Recall as measured at build, and the level of work that it says a search needs."""

from typing import Any

import msgspec
import numpy as np

from annserve.confidence import CONFIDENCE


class Point(msgspec.Struct, frozen=True):
    level: float
    recall: float
    low: float
    high: float
    cost: float  # roughly, in nanoseconds a query; counted, not timed


class Calibration(msgspec.Struct, frozen=True):
    queries: str  # what it was measured on
    count: int
    curves: dict[int, list[Point]]  # by k, in order of level

    def level(self, k: int, recall: float) -> float | None:
        """The least measured level from which on recall is surely this, or None past what was measured.

        A k between two measured ones takes the greater of their levels.
        """
        if not self.curves or k > max(self.curves) or recall == 1:
            return None
        levels = [_level_for(self.curves[measured], recall) for measured in self._around(k)]
        return None if None in levels else max(filter(None, levels))

    def default_level(self, k: int, target: float) -> float:
        """What an effort of 1 stands for. Past what was measured, the most that was."""
        return self.level(min(k, max(self.curves)), target) or self.curves[self._around(k)[-1]][-1].level

    def cost(self, k: int, level: float) -> float:
        nearest = self._around(k)[-1]
        levels, costs = np.log([(point.level, point.cost) for point in self.curves[nearest]]).T
        beyond = max(1.0, level / np.exp(levels[-1])) * max(1.0, k / nearest)
        return float(np.exp(np.interp(np.log(level), levels, costs)) * beyond)

    def describe(self, target: float) -> dict[str, Any]:
        def points(k: int) -> list[dict[str, float]]:
            default = self.default_level(k, target)
            return [
                {"effort": p.level / default, "recall": p.recall, "low": p.low, "high": p.high}
                for p in self.curves[k]
            ]

        curves = {str(k): points(k) for k in self.curves}
        return {"queries": self.queries, "count": self.count, "confidence": CONFIDENCE, "curves": curves}

    def _around(self, k: int) -> list[int]:
        """The measured k on either side of this one."""
        below = [measured for measured in sorted(self.curves) if measured <= k]
        above = [measured for measured in sorted(self.curves) if measured >= k]
        return below[-1:] + above[:1]


def _level_for(curve: list[Point], recall: float) -> float | None:
    """A curve can dip: a level too low to fill k places falls back on a wider search than the next has."""
    level = None
    for point in reversed(curve):
        if point.recall < recall:
            break
        if point.low >= recall:
            level = point.level
    return level
