"""Reading a recall-against-cost curve at a given recall. A cost is time, or any count that adds up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Point = tuple[float, float]  # recall, and cost a query


class Reading(NamedTuple):
    cost: float
    overshoots: bool  # even the cheapest setting is above the recall, so the true cost may be lower


def frontier(points: Sequence[Point]) -> list[int]:
    """The places of the points that no other beats in both recall and cost, cheapest first."""
    kept: list[int] = []
    for place in sorted(range(len(points)), key=lambda i: (points[i][1], -points[i][0])):
        if not kept or points[place][0] > points[kept[-1]][0]:
            kept.append(place)
    return kept


def cost_at(points: Sequence[Point], recall: float) -> Reading | None:
    """The cost at `recall`, or None if no point reaches it. Nothing is extrapolated.

    Between two points the reading is linear in both. That figure can really be had, by sending a
    share of the queries to each of the two settings.
    """
    best = [points[place] for place in frontier(points)]
    if not best or recall > best[-1][0]:
        return None
    recalls, costs = zip(*best, strict=True)
    return Reading(float(np.interp(recall, recalls, costs)), overshoots=recall < recalls[0])


def speed_at(points: Iterable[tuple[float, float]], recall: float) -> float | None:
    """Queries a second at `recall`, from (recall, queries a second) pairs."""
    reading = cost_at([(reached, 1 / speed) for reached, speed in points], recall)
    return 1 / reading.cost if reading else None
