"""A sharded index in one process answers as the whole would."""

import itertools

import numpy as np
import pytest

import annserve
from annserve.index.shards import dealt, shards_of, whole_rows
from tests.index.contract import IndexContract
from tests.index.support import points


class TestShardedIndex(IndexContract):
    @pytest.fixture
    def create(self, tmp_path):
        numbers = itertools.count()

        def create(dim, metric="l2"):
            path = tmp_path / f"index{next(numbers)}"
            return annserve.build(no_rows(dim, metric), path, shards=3, auto_compact=False)

        return create


def no_rows(dim, metric):
    from annserve.datasets import Dataset
    from annserve.metric import Metric

    return Dataset("empty", np.empty((0, dim), np.float32), metric=Metric(metric))


def test_the_deal_is_part_of_the_format():
    assert shards_of(np.arange(12), 3).tolist() == [0, 1, 2, 1, 2, 0, 1, 2, 0, 2, 0, 1]
    assert shards_of(np.array([10**9, 2**40]), 100).tolist() == [60, 24]


@pytest.mark.parametrize("count", [1, 2, 7, 256])
def test_a_deal_in_pieces_keeps_each_shards_rows_in_order(count):
    rows = np.arange(5000)
    pieces = [dealt(piece, piece[0], count) for piece in np.split(rows, [1, 10, 777])]
    for shard, shares in enumerate(zip(*pieces, strict=True)):
        own = np.concatenate(shares)
        assert np.array_equal(own, whole_rows(np.arange(len(own)), shard, count))


@pytest.mark.parametrize("period", [2, 4, 8, 1024])
def test_rows_of_a_kind_that_recurs_are_spread_evenly(period):
    shares = np.bincount(shards_of(np.arange(4000) * period, 4)) / 4000
    assert np.abs(shares - 0.25).max() < 0.03


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("rows", [1, 4, 700])
def test_exact_search_over_shards_equals_exact_search_over_the_whole(tmp_path, metric, rows):
    rng = np.random.default_rng(rows)
    vectors, queries = (rng.integers(1, 4, (n, 5)).astype(np.float32) for n in (rows, 50))  # ties abound
    options = {"metric": metric, "metadata": [{"n": row % 7} for row in range(rows)], "auto_compact": False}
    whole, split = (annserve.build(vectors, tmp_path / str(n), shards=n, **options) for n in (1, 5))

    def check():
        for k, keep in itertools.product([1, 10, 1000], [None, {"n": 3}]):
            expected, found = (index.search(queries, k, exact=True, filter=keep) for index in (whole, split))
            assert np.array_equal(found.ids, expected.ids)
            assert np.array_equal(found.distances, expected.distances)
            assert np.array_equal(found.vectors, expected.vectors)

    check()
    for index in (whole, split):
        index.upsert(range(3, 23), queries[:20], [{"n": 3}] * 20)
        index.upsert([10_000], queries[20:21])
        index.delete(range(0, 300, 3))
    check()
    assert whole.compact()
    assert split.compact()
    assert split.info()["shards"] == 5
    check()


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """A file sorted by kind: an easy, flat region, and then a hard one that lies across it."""
    rng = np.random.default_rng(0)

    def draw(count):
        flat = rng.normal(size=(count, 3)) @ np.eye(3, 24)
        return np.concatenate([flat, rng.normal(size=(count, 24)) * np.linspace(1, 0.3, 24)]).astype(
            np.float32
        )

    metadata = [{"hard": row >= 20_000} for row in range(40_000)]
    index = annserve.build(draw(20_000), tmp_path_factory.mktemp("regions"), metadata=metadata, shards=2)
    return index, draw(500)


@pytest.mark.parametrize("keep", [None, {"hard": True}, {"hard": False}])
@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (10, 0.8), (10, 0.95)])
def test_the_recall_promise_holds_over_a_sorted_file(regions, keep, k, recall):
    index, queries = regions
    radii = index.search(queries, k, filter=keep, exact=True).distances[:, -1:]
    assert (index.search(queries, k, filter=keep, recall=recall).distances <= radii).mean() >= recall


def test_explain_and_info_cover_every_shard(regions):
    index, queries = regions
    info, story = index.info(), index.explain(queries[-1], recall=0.8)
    opened = [part for one in story["rounds"] for part in one["parts"]]
    assert len(set(opened)) == story["parts"] < info["parts"]
    assert min(opened) < 0.49 * info["parts"] < 0.51 * info["parts"] < max(opened) < info["parts"]
    assert info["calibration"]["queries"] == "held-out rows, in the first shard"


def test_a_backup_keeps_the_shards(tmp_path):
    index = annserve.build(points(50), tmp_path / "a", shards=4)
    index.backup(tmp_path / "b")
    assert np.array_equal(annserve.open(tmp_path / "b").search(points(5)).ids, index.search(points(5)).ids)
