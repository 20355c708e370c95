"""Ids, filters and writes on an index large enough to be searched approximately."""

import numpy as np
import pytest

import annserve
from tests.index.support import exit_code, in_child, points

ROWS, DIM = 12_000, 16
FLOOR = 1 - 1.2 * (1 - 0.95)
VECTORS, QUERIES = points(ROWS, DIM), points(400, DIM, seed=1)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    far = set(np.argsort(-VECTORS[:, 0])[:12].tolist())
    metadata = [{"lot": row % 100, "x": float(x), "far": row in far} for row, x in enumerate(VECTORS[:, 0])]
    index = annserve.build(VECTORS, tmp_path_factory.mktemp("built"), metadata=metadata)
    assert index.explain(QUERIES[0])["rounds"], "these tests need an approximate search"
    return index


@pytest.fixture
def index(built, tmp_path):
    built.backup(tmp_path)
    return annserve.open(tmp_path, auto_compact=False)


def recall(hits, queries, vectors, ids):
    vectors = vectors[ids].astype(float)
    truth = ids[np.argsort((vectors**2).sum(axis=1) - 2 * queries @ vectors.T, axis=1)[:, :10]]
    assert hits.ids.shape == truth.shape
    assert np.isin(hits.ids, ids).all()
    return np.mean([len(set(found) & set(true)) for found, true in zip(hits.ids, truth, strict=True)]) / 10


@pytest.mark.parametrize(
    ("filter", "kept"),
    [
        ({"far": True}, np.argsort(-VECTORS[:, 0])[:12]),
        ({"lot": 7}, np.arange(7, ROWS, 100)),
        ({"lot": {"$lt": 50}}, np.flatnonzero(np.arange(ROWS) % 100 < 50)),
        ({"x": {"$gt": 2.3}}, np.flatnonzero(VECTORS[:, 0] > 2.3)),
    ],
    ids=["12 far rows", "1% at random", "half", "1% in one region"],
)
def test_filtered_searches_keep_their_recall(built, filter, kept):
    assert recall(built.search(QUERIES, filter=filter), QUERIES, VECTORS, kept) >= FLOOR


def test_deleting_most_rows_leaves_the_next_live_ones(index):
    order = np.random.default_rng(0).permutation(ROWS)
    for gone in (ROWS // 20, ROWS * 3 // 4, ROWS * 99 // 100):
        index.delete(order[:gone])
        assert recall(index.search(QUERIES), QUERIES, VECTORS, order[gone:]) >= FLOOR


def test_as_many_rows_again_from_elsewhere_keep_recall_and_are_measured_again(index):
    vectors = np.concatenate([VECTORS, 2 * points(ROWS, DIM, seed=2) + 10])
    before = index.info()["calibration"]
    index.upsert(range(ROWS, 2 * ROWS), vectors[ROWS:])
    queries = np.concatenate([QUERIES, 2 * QUERIES + 10])  # drawn as the rows are, which is what is promised
    for _ in ("pending", "compacted"):
        assert recall(index.search(queries), queries, vectors, np.arange(2 * ROWS)) >= FLOOR
        index.compact()
    assert index.info()["calibration"] not in (None, before)


def test_a_forked_child_can_search_and_train(index):
    expected = index.search(QUERIES, threads=2).ids

    def child():
        assert np.array_equal(index.search(QUERIES, threads=2).ids, expected)
        index.delete(range(3000, ROWS))
        assert index.compact()

    assert exit_code(in_child(child)) == 0
    assert (index.version, len(index)) == (2, 3000)
