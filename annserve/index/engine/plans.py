"""From one number, the *level*, to all the settings of a clique search.

The powers below follow the cheapest settings that a search over all of them found at each recall, on
image descriptors, pixels and text embeddings. What differs between sets is the Shape, which the build
chooses. Stored recall curves are by level, so these formulas are part of the index format.
"""

import math

import msgspec

from annserve.kernels.layout import Plan

_MOST = 2**30  # parts, anchors or rows: more than any index has


class Shape(msgspec.Struct, frozen=True):
    breadth: float  # parts woken at level 1
    caution: float = 1.0  # scales the allowance for the codes' noise
    contrast: float = 1.0  # scales all shares of the edge: distances crowd together in some sets
    onset: float = 0.0  # the level below which so little would fire that voting would only cost


def remembering(shape: Shape, k: int, level: float, least_sigmas: float = 0.0) -> Plan:
    """With the clique memory: few parts are woken, and the votes decide the rest."""
    onset = shape.onset * min(1.0, 10 / k) ** 0.5
    if level < onset:  # scaled so as to end at about the recall that the memory begins with
        return by_centres(shape, k, level / (2 * math.sqrt(onset)), least_sigmas)
    parts = shape.breadth * level**0.5 * k**0.15
    return _plan(shape, k, level, parts, 1.3 * parts**0.55, 1.2 * k**-0.25 * level**0.7, least_sigmas)


def by_centres(shape: Shape, k: int, level: float, least_sigmas: float = 0.0) -> Plan:
    """Without it: the parts with the nearest centres, and no others."""
    parts = 1.6 * shape.breadth * level * k**0.35
    return _plan(shape, k, level, parts, 1.3 * parts**0.67, 0.0, least_sigmas)


def _plan(
    shape: Shape, k: int, level: float, parts: float, anchors: float, gain: float, least_sigmas: float
) -> Plan:
    reach = 0.5 * k**-0.5 * level**0.65
    # At low levels, skipping the rows that would only just enter is the cheapest recall to give up.
    slack = 0.25 * reach / (1 + level / 20) - min(0.15, 0.025 / level) if gain else 0.0
    sigmas = shape.caution * (0.55 + 0.12 * level**0.75 if gain else 0.6 + 0.3 * level**0.6)
    return Plan(
        pool=k,
        anchors=_whole(max(anchors, k / 100)),
        parts=_whole(max(parts, k / 20)),  # enough to hold k rows
        seeds=_whole(k + min(parts, 512) / 6),
        sigmas=max(sigmas, least_sigmas),
        slack=max(slack, 0.0) * shape.contrast if least_sigmas else slack * shape.contrast,
        gain=min(gain, 16.0),
        reach=reach * shape.contrast,
        crowd=(2 * shape.breadth + 150 + 8 * k) * (math.sqrt(level) + level / 4),
    )


def _whole(count: float) -> int:
    return max(1, round(min(count, _MOST)))
