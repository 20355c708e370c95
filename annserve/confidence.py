"""How sure a measured recall is."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SLACK = 1e-6  # a hit may be this much farther, relatively, than the true k-th neighbour
CONFIDENCE = 0.95
_Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def fewest_queries(recall: float) -> int:
    """So many queries, all answered perfectly, put the interval's low end at a recall below 1."""
    return math.ceil(_Z**2 * recall / (1 - recall))


def estimate(shares: NDArray[np.float64], k: int) -> Estimate:
    """The mean, with Wilson's 95% interval.

    One query's k places tend to fail together, so they count as between 1 and k trials, as the
    spread between queries shows.
    """
    mean, spread = float(shares.mean()), float(shares.var())
    trials = len(shares) * (min(max(mean * (1 - mean) / spread, 1), k) if spread else 1)
    pull = _Z**2 / trials
    centre = (mean + pull / 2) / (1 + pull)
    half = (pull * mean * (1 - mean) + pull**2 / 4) ** 0.5 / (1 + pull)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))
