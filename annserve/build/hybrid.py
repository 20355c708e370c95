"""Training the hybrid method of Gripon, Löwe and Vermet (2018).

A row's *cue* x is its point on the leading principal axes, at unit length. A part remembers
W = Σ x xᵀ, and scores a cue y by yᵀWy over its size: the mean squared cosine between y and its rows.
"""

import math

import numpy as np
from threadpoolctl import threadpool_limits

from annserve import progress
from annserve.build.calibrate import Examiner
from annserve.build.space import sample, typical
from annserve.build.work import Training
from annserve.index.engine.space import squares
from annserve.kernels.hybrid import MEMORIES, NEURONS
from annserve.kernels.structs import Floats, Longs
from annserve.memories import outer_sum
from annserve.threads import spans, spread

_AXES_ROWS = 20_000
_ROWS_AT_ONCE = 256
_LONGEST_TURN = 32_768  # rows allocated between two updates of the memories


def train_hybrid(training: Training, queries: Floats | None) -> None:
    axes = _principal_axes(training)
    parts, memories = _allocate(training, axes)
    # So many rows an anchor balances the time spent on anchors with the time spent on their rows.
    learnable, spacing = training.holdout.learnable, math.sqrt(len(training) / MEMORIES) / 2
    drawn = []
    for part in range(MEMORIES):
        rows = np.flatnonzero(parts == part)
        eligible = rows[learnable[rows]]
        drawn.append((rows, sample(eligible, math.ceil(len(eligible) / spacing), training.rng)))
    attached = training.each("Attaching rows", lambda part: _attach(training, *part), drawn)
    ordered, sizes = zip(*attached, strict=True)

    shelf = training.new_shelf()
    shelf.rows[:] = np.concatenate(ordered)

    def store(slots: slice) -> None:
        vectors = training.vectors[shelf.rows[slots]]
        shelf.write(slots, vectors, *training.space.points(vectors))

    training.each("Storing rows", store, training.chunks)
    i, j = np.triu_indices(NEURONS)  # W is symmetric, so each pair of neurons is kept once
    training.arrays |= {
        "axes": axes,
        "weights": np.ascontiguousarray((memories[:, i, j] * np.where(i == j, 1, 2)).T, np.float32),
        "first_anchors": np.cumsum([0, *map(len, sizes)], dtype=np.uint32),
        "first_slots": np.cumsum(np.concatenate([[0], *sizes]), dtype=np.uint32),
    }
    training.settings["calibration"] = Examiner(training, queries).calibration(training.engine())


def _principal_axes(training: Training) -> Floats:
    """(width, NEURONS), by subspace iteration, which never forms a width × width matrix."""
    points = training.points(sample(np.flatnonzero(training.holdout.learnable), _AXES_ROWS, training.rng))
    points = points[typical(np.sqrt(squares(points)))]
    axes = training.rng.standard_normal((training.space.width, NEURONS), np.float32)
    with threadpool_limits(1):  # so that the result does not depend on the thread count
        for _ in range(6):
            axes = np.linalg.qr(points.T @ (points @ axes).astype(np.float64)).Q.astype(np.float32)
    return np.ascontiguousarray(axes)


def _allocate(training: Training, axes: Floats) -> tuple[Longs, Floats]:
    """Each row's part, and each part's W over its size.

    Random rows seed the parts, and every further row joins the part that scores it highest. Rows
    take turns in groups small enough that the memories change little meanwhile.
    """
    order = training.rng.permutation(np.flatnonzero(training.holdout.learnable))
    parts, sizes = np.empty(len(training), np.int64), np.ones(MEMORIES)

    def cues(rows: Longs) -> Floats:
        projected = training.points(rows) @ axes
        return np.asarray(projected / np.sqrt(squares(projected) + np.float32(1e-30))[:, None])

    def place(rows: Longs) -> Floats:
        """Give the rows their parts, and return their cues."""
        means = np.hstack(list((sums / sizes[:, None, None]).astype(np.float32)))

        def choose(span: slice) -> Floats:
            y = cues(rows[span])
            parts[rows[span]] = np.matvec((y @ means).reshape(len(y), MEMORIES, NEURONS), y).argmax(axis=1)
            advance(len(y))
            return y

        return np.concatenate(spread(choose, spans(len(rows), _ROWS_AT_ONCE), training.threads))

    with progress.step("Allocating rows to parts", len(training)) as advance, threadpool_limits(1):
        parts[order[:MEMORIES]] = np.arange(MEMORIES)
        sums = outer_sum(cues(order[:MEMORIES])[:, None]).astype(np.float64)
        while (done := int(sizes.sum())) < len(order):
            rows = order[done : done + min(done // 16, _LONGEST_TURN)]
            placed, chosen = place(rows), parts[rows]
            for part in np.unique(chosen):
                sums[part] += outer_sum(placed[chosen == part])
            sizes += np.bincount(chosen, minlength=MEMORIES)
        if len(held_out := np.flatnonzero(~training.holdout.learnable)):
            place(held_out)
    return parts, (sums / sizes[:, None, None]).astype(np.float32)


def _attach(training: Training, rows: Longs, anchors: Longs) -> tuple[Longs, Longs]:
    """A part's rows, ordered by nearest anchor with each anchor first, and how many each anchor has."""
    others, centres = np.setdiff1d(rows, anchors, assume_unique=True), training.points(anchors)
    halves = squares(centres) / 2
    nearest = np.concatenate(
        [np.arange(len(anchors))]
        + [
            (halves - training.points(others[span]) @ centres.T).argmin(axis=1)
            for span in spans(len(others), 2048)
        ]
    )
    return np.concatenate([anchors, others])[np.argsort(nearest, kind="stable")], np.bincount(nearest)
