import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

from annserve.bench import truth
from annserve.bench.recall import Judge
from annserve.confidence import estimate
from annserve.metric import Metric


@pytest.mark.parametrize("metric", Metric)
@pytest.mark.parametrize(("rows", "dim", "k"), [(1, 1, 3), (33, 3, 33), (3000, 97, 10), (2500, 5, 1200)])
def test_truth_matches_a_plain_search(metric, rows, dim, k):
    rng = np.random.default_rng(rows)
    vectors = (rng.normal(size=(rows, dim)) * 10 ** rng.uniform(-2, 2, (rows, 1))).astype(np.float32)
    queries = rng.normal(size=(40, dim)).astype(np.float32)
    x, q = vectors.astype(float), queries.astype(float)
    table = -q @ x.T if metric == "dot" else cdist(q, x, "euclidean" if metric == "l2" else "cosine")

    found, lengths = truth.nearest(vectors, queries, k, metric)

    assert np.array_equal(found, np.argsort(table, axis=1)[:, :k])
    np.testing.assert_allclose(lengths, np.sort(table)[:, :k], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("batch", [1, 2000])
def test_truth_is_right_far_from_the_origin(batch):
    vectors = np.float32([[6, 8], [0, 0], [3, 4]]) + np.float32(1e6)
    rows, lengths = truth.nearest(vectors, np.tile(vectors[1], (batch, 1)), 3, Metric.L2)
    assert rows.tolist() == [[1, 2, 0]] * batch
    assert lengths.tolist() == [[0, 5, 10]] * batch


def test_truth_tells_near_rows_apart_in_clusters_that_are_far_apart():
    rng = np.random.default_rng(0)
    points = np.c_[rng.choice([-1e9, 1e9], 2050), rng.normal(size=(2050, 4))].astype(np.float32)
    rows, _ = truth.nearest(points[50:], points[:50], 5, Metric.L2)
    assert np.array_equal(rows, np.argsort(cdist(points[:50], points[50:]), axis=1)[:, :5])


def test_truth_neither_wraps_bytes_nor_loses_extreme_lengths():
    extremes = np.uint8([[0] * 4096, [255] * 4096])
    assert truth.nearest(extremes, extremes[:1], 2, Metric.L2)[1].tolist() == [[0, 255 * 64]]
    rows, lengths = truth.nearest(np.float32([[0, 1e30], [1e-30, 0]]), np.float32([[1, 0]]), 2, Metric.COSINE)
    assert (rows.tolist(), lengths.tolist()) == ([[1, 0]], [[0, 1]])


def line_judge(positions, **options):
    return Judge.of(np.float32(positions)[:, None], np.float32([[0]]), 10, Metric.L2, **options)


def test_the_best_hit_ten_times_is_a_recall_of_a_tenth():
    assert line_judge(range(30)).recall(np.zeros((1, 10), int), 10).value == 0.1


def test_any_ten_of_twenty_tied_rows_are_right():
    judge = line_judge([1, -1] * 10 + [2] * 5)
    assert judge.recall(np.arange(10, 20)[None], 10).value == 1
    assert judge.recall(np.arange(12, 22)[None], 10).value == 0.8


def test_padding_missing_places_and_extra_places_earn_nothing():
    judge = line_judge(range(29, -1, -1))  # −1 would name the nearest row
    assert judge.recall(np.array([[-1] * 5 + [30] * 5]), 10).value == 0
    assert judge.recall(np.array([[29, 28]]), 10).value == 0.2
    assert judge.recall(np.arange(30)[None], 10).value == 0


def test_a_row_that_the_filter_rejects_is_wrong_however_near():
    judge = line_judge(range(30), allowed=np.arange(30) >= 26)
    assert judge.recall(np.array([[26, 27, 28, 29]]), 10).value == 1
    assert judge.recall(np.array([[0, 1, 2, 26]]), 10).value == 0.25


def test_negative_distances_keep_their_slack():
    judge = Judge.of(np.float32([[1], [5], [3]]), np.float32([[2]]), 1, Metric.DOT)
    assert [judge.recall(np.array([[row]]), 1).value for row in range(3)] == [0, 1, 0]


@pytest.mark.parametrize("hits", [0, 37, 50])
def test_the_interval_at_one_neighbour_is_wilsons(hits):
    expected = binomtest(hits, 50).proportion_ci(method="wilson")
    assert estimate(1.0 * (np.arange(50) < hits), 1) == pytest.approx((hits / 50, *expected), abs=1e-6)


def test_the_interval_covers_the_true_recall_when_places_fail_together():
    rng = np.random.default_rng(0)
    trials = [estimate(rng.binomial(10, rng.beta(2.7, 0.3, 300)) / 10, 10) for _ in range(1000)]
    assert 0.93 < np.mean([low <= 0.9 <= high for _, low, high in trials]) < 0.97
