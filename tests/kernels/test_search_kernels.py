"""The steps of a search against their NumPy twins, on small random indexes."""

import numpy as np
import pytest

from annserve.build.train import train
from annserve.index.engine import Engine
from annserve.index.engine.coder import Coder
from annserve.index.engine.space import PointSpace
from annserve.kernels import estimate, query, rank, recall
from annserve.kernels.jit import entry
from annserve.kernels.layout import FAR, Job, Scratch
from annserve.kernels.structs import at
from annserve.metric import Metric
from tests.kernels import twins

CASES = [("l2", 97, False), ("l2", 20, True), ("cosine", 300, False), ("dot", 3, False), ("cosine", 33, True)]
ROWS = 2500


@entry
def aim_and_scan(job_address, scratch_address, values, first, parts):
    job, scratch = at(Job, job_address), at(Scratch, scratch_address)
    group = scratch.group[:1]
    query.accept(job.space, group, values, first)
    estimate.compare(job.space, job.router.anchors, group)
    estimate.multiply(job.router.axes, group, len(job.router.anchors.norms))
    estimate.fill_table(job.router, scratch)
    estimate.scan(job.scope.built.parts, parts, job.scope.built_bits, scratch)


@entry
def measure_and_vote(job_address, scratch_address, slots, own_parts):
    job, scratch = at(Job, job_address), at(Scratch, scratch_address)
    query.round_finely(job.space, scratch.query, True)
    rank.begin(scratch.query, job.k, job.k)
    recall.forget(scratch)
    for part in own_parts:
        recall.first_time(scratch, part)
    for i in range(len(slots)):
        scratch.slots[i] = slots[i]
    scratch.fresh = len(slots)
    rank.measure(job.space, job.scope.built, scratch.query, slots, scratch.distances)
    for i in range(len(slots)):
        scratch.visible[i] = scratch.distances[i]  # voting overwrites them
    recall.vote(job.plan, job.scope.built, scratch)
    return rank.edge(scratch.query)


class Case:
    def __init__(self, metric, dim, whole):
        rng = np.random.default_rng(dim)
        rows = rng.normal(size=(ROWS + 8, 6)) @ rng.normal(size=(6, dim)) + 0.2 * rng.normal(
            size=(ROWS + 8, dim)
        )
        rows = (np.rint(rows * 6) + 300 if whole else rows).astype(np.float32)
        self.metric, self.vectors, self.queries = metric, rows[:ROWS], rows[ROWS:] + np.float32(0.25)
        self.arrays, self.settings = train(self.vectors, Metric(metric), threads=1)
        self.engine = Engine(self.arrays, self.settings)
        self.space = PointSpace.load(self.arrays, self.settings)
        self.job = self.engine.route.search(self.engine.select(None), 10, 1.0, 0.05, 0.0, True).job
        self.parts = np.arange(len(self.arrays["heads"]), dtype=np.uint32)
        self.sizes = np.diff(self.arrays["heads"][:, 1], append=ROWS).astype(int)

    def point(self, vector):
        length = 1 if self.metric == "l2" else np.linalg.norm(vector.astype(float))
        padded = np.pad(vector.astype(float) / length, (0, self.space.width - len(vector)))
        return (padded - self.space.centre) * self.space.gain

    def squared_distances(self, vector):
        """By slot, between points."""
        points, lifts = self.space.points(self.vectors[self.arrays["rows"]])
        return ((points - self.point(vector)) ** 2).sum(1) + lifts

    def scanned(self, vector):
        scratch = self.engine.route.new_scratch(10)
        aim_and_scan(self.job.address, scratch.address, vector, np.zeros(1, int), self.parts)
        return scratch


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return Case(*request.param)


def test_anchors_and_estimates_match(case):
    for vector in case.queries:
        scratch, point = case.scanned(vector), case.point(vector)
        expected = twins.to_anchors(case.arrays, point)
        assert scratch.query.products[: len(expected)] == pytest.approx(expected, abs=1e-4)
        expected, scales, step = twins.estimates(
            case.arrays, case.arrays["codes"], case.arrays["heads"], point
        )
        found, used = scratch.estimates[: expected.size].reshape(-1, 32), np.arange(32) < case.sizes[:, None]
        assert (scratch.scales[: expected.size] == scales.ravel()).all()
        # A table entry that falls on a half may round either way.
        assert (abs(found - expected) <= 2.1 * step * scales + 1e-4)[used].all()
        assert np.median(abs(found - expected)[used]) < 1e-4 or abs(found - expected)[used].mean() < step
        assert (found[~used] > FAR / 2).all()


def test_estimates_follow_the_true_distances(case):
    vector = case.queries[0]
    found = case.scanned(vector).estimates[: 32 * len(case.parts)]
    assert np.corrcoef(found[found < FAR / 2], case.squared_distances(vector))[0, 1] > 0.98


def test_points_go_to_their_nearest_anchor(case):
    anchors, points = Coder(case.arrays).anchors, case.space.points(case.vectors[:99])[0]
    unlifted = case.arrays | {"anchor_lifts": 0}
    for point, nearest in zip(points, anchors.nearest(points), strict=True):
        distances = twins.to_anchors(unlifted, point)
        assert distances[nearest] <= distances.min() + 1e-4


def test_sketches_give_the_distances_and_votes_fire_the_right_parts(case):
    part_of, cliques = np.repeat(case.parts, case.sizes), twins.cliques_of(case.arrays["records"])
    firings = 0
    for vector in case.queries:
        scratch, expected = case.scanned(vector), case.squared_distances(vector)
        slots = np.argsort(expected)[:90:2].astype(np.uint32)
        own = np.unique(part_of[slots])
        edge = measure_and_vote(case.job.address, scratch.address, slots, own)
        found, plan = scratch.visible[: len(slots)], case.job.plan
        assert found == pytest.approx(
            expected[slots], abs=0.02 * (1 + np.linalg.norm(case.point(vector))) ** 2
        )
        assert edge >= expected[slots[9]] - 1e-5
        fired = scratch.parts[: scratch.current("opened")].tolist()
        assert sorted(fired) == sorted(
            twins.fired(cliques[slots], found, edge, plan.reach * max(edge, 0) + 1e-30, plan.gain, own)
        )
        firings += len(fired)
    assert firings or case.space.dim == 3


@pytest.mark.parametrize("k", [1, 17, 256, 1300])
def test_exact_search_ranks_as_numpy_does(case, k):
    mask = np.random.default_rng(k).random(ROWS) < 0.6
    for allowed in (np.ones(ROWS, bool), mask):
        rows, distances = case.engine.search(
            case.queries, k, exact=True, selection=case.engine.select(allowed)
        )
        for vector, own_rows, own_distances in zip(case.queries, rows, distances, strict=True):
            expected = np.where(allowed, twins.true_distances(case.vectors, vector, case.metric), np.inf)
            assert own_distances == pytest.approx(np.sort(expected)[:k], rel=1e-12, abs=1e-14)
            assert own_distances == pytest.approx(expected[own_rows], rel=1e-12, abs=1e-14)


def test_a_selection_flags_the_slots_parts_and_anchors_with_a_match(case):
    mask = np.random.default_rng(0).random(ROWS) < 0.02
    scope, by_slot = case.engine.select(mask).scope, mask[case.arrays["rows"]]
    parts = np.unique(np.repeat(case.parts, case.sizes)[by_slot])
    expected = np.flatnonzero(by_slot), parts, np.unique(case.arrays["heads"][parts, 0])
    for bits, flagged in zip((scope.built_bits, scope.part_bits, scope.anchor_bits), expected, strict=True):
        assert np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist() == flagged.tolist()
