"""Training the clique method: partition, encode, learn the cliques, and tune."""

from typing import NamedTuple

import msgspec
import numpy as np

from annserve import progress
from annserve.alignment import aligned
from annserve.build import partition
from annserve.build.calibrate import Examiner
from annserve.build.codebook import TRAINING_ROWS, train_codebook
from annserve.build.space import sample, typical
from annserve.build.tune import best_shape
from annserve.build.work import Training
from annserve.index.engine.coder import Anchors, Coder
from annserve.index.engine.plans import Shape
from annserve.index.engine.shelf import SlotArrays
from annserve.index.engine.space import squares
from annserve.kernels.layout import LANES
from annserve.kernels.structs import Indices, Longs
from annserve.kernels.train import learn_cliques
from annserve.threads import spans

NEIGHBOURS = 20  # of each row. With the rows that it is near to, they fill a clique; more add nothing
_LARGEST_CELL = 1024 * partition.FILL  # rows in memory at once; only masses of copies make a larger cell


class _Cell(NamedTuple):
    anchor: int
    slots: slice
    first_part: int


def train_clique(training: Training, queries: np.ndarray | None) -> None:
    nearest = _place_anchors(training)
    shelf = _fill_parts(training, nearest)
    shape = Shape(breadth=len(training) ** (1 / 3) / 2)
    training.settings["shape"] = msgspec.to_builtins(shape)
    neighbours = _find_neighbours(training, shelf)
    examiner = Examiner(training, queries)
    with progress.step("Learning cliques"):
        _learn(shelf, neighbours, ignored=~training.holdout.learnable[shelf.rows])
    training.settings["shape"] = msgspec.to_builtins(best_shape(training, examiner, shape))
    training.settings["calibration"] = examiner.calibration(training.engine())
    if len(training.holdout.probes):
        _learn(shelf, neighbours, ignored=np.zeros(len(training), np.bool_))


def _place_anchors(training: Training) -> Indices:
    """Train the anchors and the codebook, and return each row's anchor."""
    rng, count, learnable = (
        training.rng,
        partition.anchor_count(len(training), training.space.width),
        np.flatnonzero(training.holdout.learnable & training.holdout.originals),
    )
    with progress.step("Placing anchors"):
        points = training.points(sample(learnable, count * partition.ROWS_AN_ANCHOR, rng))
        points = points[typical(np.sqrt(squares(points)))]
        anchors = Anchors(partition.train_anchors(points, count, training.threads, int(rng.integers(2**31))))
    with progress.step("Training codes"):
        points = training.points(sample(learnable, TRAINING_ROWS, rng))
        residuals = points - anchors.rows.floats[anchors.nearest(points)]
        codebook = train_codebook(residuals, training.space.dim, training.threads, rng)

    nearest, lifts = np.empty(len(training), np.uint32), np.empty(len(training), np.float32)

    def assign(span: slice) -> None:
        points, lifts[span] = training.space.points(training.vectors[span])
        nearest[span] = anchors.nearest(points)

    training.each("Assigning rows", assign, training.chunks)
    # A far outlier's lift must not bring its whole anchor near every query.
    floor = np.quantile(lifts, 0.001, method="higher")
    lift_sums = np.zeros(count)
    for span in training.chunks:  # bincount widens all of its input to 64 bits
        lift_sums += np.bincount(nearest[span], lifts[span].clip(floor), count)
    mean_lifts = lift_sums / np.bincount(nearest, minlength=count).clip(1)
    training.arrays |= anchors.rows.arrays("anchors") | codebook.axes.arrays("axes")
    training.arrays |= {"codebook": codebook.codewords, "anchor_lifts": mean_lifts.astype(np.float32)}
    training.settings["noise"] = codebook.noise
    return nearest


def _fill_parts(training: Training, nearest: Indices) -> SlotArrays:
    """Split each anchor's rows into parts, and store the rows, their codes and the codes of the centres."""
    coder, learnable, seed = (
        Coder(training.arrays),
        training.holdout.learnable,
        int(training.rng.integers(2**31)),
    )
    row_counts = np.bincount(nearest, minlength=len(coder.anchors.rows))
    part_counts = partition.part_count(row_counts)
    block_counts = -(-part_counts // LANES)
    first_parts, first_blocks = _starts(part_counts), _starts(block_counts)
    shelf = training.new_shelf(int(part_counts.sum()), coder.block_size)
    shelf.rows[:] = np.argsort(nearest, kind="stable")

    owners = np.repeat(np.arange(len(block_counts)), block_counts)
    centre_heads = np.column_stack(
        [owners, first_parts[owners] + LANES * (np.arange(len(owners)) - first_blocks[owners])]
    )
    centre_codes = aligned((len(owners), coder.block_size), np.uint8)
    coder.clear(centre_codes)
    training.arrays |= {"centre_codes": centre_codes, "centre_heads": centre_heads.astype(np.uint32)}

    def fill(cell: _Cell) -> None:
        rows = shelf.rows[cell.slots].copy()
        vectors = training.vectors[rows]
        points, lifts = training.space.points(vectors)
        residuals = points - coder.anchors.rows.floats[cell.anchor]
        rng = np.random.default_rng([seed, cell.first_part])
        parts, centres = partition.split(residuals, learnable[rows].astype(np.float32), rng)
        order, sizes = np.argsort(parts, kind="stable"), np.bincount(parts, minlength=len(centres))
        own, anchors = slice(cell.first_part, cell.first_part + len(centres)), np.full(len(rows), cell.anchor)

        shelf.rows[cell.slots] = rows[order]
        shelf.write(cell.slots, vectors[order], points[order], lifts[order])
        shelf.heads[own, 0], shelf.heads[own, 1] = cell.anchor, cell.slots.start + _starts(sizes)
        lanes = parts[order] * LANES + np.arange(len(rows)) - _starts(sizes)[parts[order]]
        coder.clear(shelf.codes[own])
        coder.write(shelf.codes[own], lanes, residuals[order], lifts[order], anchors)

        used = np.flatnonzero(sizes)
        lanes = first_blocks[cell.anchor] * LANES + cell.first_part - first_parts[cell.anchor] + used
        mean_lifts = (np.bincount(parts, lifts)[used] / sizes[used]).astype(np.float32)
        coder.write(centre_codes, lanes, centres[used], mean_lifts, anchors[: len(used)])

    cells = [
        _Cell(
            anchor,
            slice(first + span.start, first + span.stop),
            first_parts[anchor] + span.start // partition.FILL,
        )
        for anchor, first in enumerate(_starts(row_counts))
        for span in spans(row_counts[anchor], _LARGEST_CELL)
    ]
    training.each("Filling parts", fill, cells)
    return shelf


def _find_neighbours(training: Training, shelf: SlotArrays) -> Indices:
    """The index searches its own rows, by centres alone. Slot order keeps the cache warm."""
    engine = training.engine(
        {"rows": np.arange(len(training), dtype=np.uint32)}
    )  # so that it answers in slots
    # A row that is its own neighbour teaches nothing. Copies stay so: their searches would be all ties.
    neighbours = training.allocate("neighbours", (NEIGHBOURS, len(training)), np.uint32)
    neighbours[:] = np.arange(len(training), dtype=np.uint32)

    def find(span: slice) -> None:
        slots = span.start + np.flatnonzero(training.holdout.originals[shelf.rows[span]])
        neighbours[:, slots] = engine.search(
            shelf.read(slots), NEIGHBOURS, effort=0.6, threads=1, memory=False
        )[0].T

    training.each("Finding neighbours", find, spans(len(training), 1024))
    return neighbours


def _learn(shelf: SlotArrays, neighbours: Indices, ignored: np.ndarray) -> None:
    sizes = np.diff(shelf.heads[:, 1], append=len(shelf.rows)).astype(np.int64)
    parts = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
    learn_cliques(shelf.records.ravel(), parts, neighbours, ignored, np.zeros(len(parts), np.uint8))


def _starts(sizes: Longs) -> Longs:
    return np.cumsum(sizes) - sizes
