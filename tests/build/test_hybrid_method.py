import numpy as np
import pytest

import annserve
from annserve.bench.recall import Judge
from annserve.build.train import train
from annserve.index.engine import Engine
from annserve.metric import Metric


def blobs(count, dim=40, seed=0):
    rng = np.random.default_rng(seed)
    centres, mixing = rng.normal(size=(100, 10)), rng.normal(size=(10, dim))
    points = (centres[rng.integers(100, size=count)] + 0.6 * rng.normal(size=(count, 10))) @ mixing
    return points.astype(np.float32)


VECTORS, QUERIES = np.split(blobs(20_400), [20_000])


@pytest.fixture(scope="module")
def trained():
    return train(VECTORS, Metric.L2, method="hybrid")


def recall(engine, vectors, k=10, mask=None, **options):
    rows, _ = engine.search(QUERIES, k, selection=None if mask is None else engine.select(mask), **options)
    return Judge.of(vectors, QUERIES, k, engine.metric, mask).recall(rows, k).value


def test_a_search_does_what_the_paper_describes(trained):
    """The kernel against plain NumPy, with the memories worked out again from their parts' rows."""
    arrays, settings = trained
    engine = Engine(arrays, settings | {"calibration": None})  # an effort of 1/4 is then 8 anchors
    starts, first, rows = arrays["first_slots"], arrays["first_anchors"], arrays["rows"]

    def cues(vectors):
        projected = (vectors - arrays["centre"][:40]) @ arrays["axes"][:40]
        return projected / np.linalg.norm(projected, axis=1, keepdims=True)

    scores = np.column_stack(
        [
            ((cues(QUERIES) @ cues(VECTORS[part]).T) ** 2).mean(1)
            for part in np.split(rows, starts[first[1:-1]])
        ]
    )
    as_near = []
    for query, expected in zip(QUERIES, scores, strict=True):
        (opened,) = (one["parts"] for one in engine.explain(query, 1, effort=0.25)["rounds"])
        # The memories leave out the rows that recall was measured on, so scores differ a little.
        assert expected[opened] == pytest.approx(np.sort(expected)[::-1][:2], abs=0.03)
        anchors = np.concatenate([np.arange(first[part], first[part + 1]) for part in opened])
        nearest = anchors[np.linalg.norm(VECTORS[rows[starts[anchors]]] - query, axis=1).argsort()[:8]]
        seen = np.concatenate([rows[starts[anchor] : starts[anchor + 1]] for anchor in nearest])
        best = np.linalg.norm(VECTORS[seen] - query, axis=1).min()
        as_near.append(engine.search(query, 1, effort=0.25)[1][0] <= best * (1 + 1e-6))
    assert np.mean(as_near) > 0.99  # anchors are ranked on their 8-bit sketches


@pytest.mark.parametrize("k", [1, 10, 100])
@pytest.mark.parametrize("wanted", [0.9, 0.99])
def test_it_keeps_the_recall_promise_without_a_full_scan(trained, k, wanted):
    engine = Engine(*trained)
    assert 1 - recall(engine, VECTORS, k, recall=wanted) <= 1.2 * (1 - wanted) + 0.005
    assert engine.explain(QUERIES[0], k, recall=wanted)["measured"] < len(VECTORS) / 2


@pytest.mark.parametrize("metric", [Metric.COSINE, Metric.DOT])
def test_other_metrics_with_lengths_from_a_hundredth_to_a_hundred(metric):
    vectors = (VECTORS[:6000] * 10 ** np.random.default_rng(1).uniform(-2, 2, (6000, 1))).astype(np.float32)
    assert recall(Engine(*train(vectors, metric, method="hybrid")), vectors) >= 0.94


@pytest.mark.parametrize(
    "mask",
    [np.arange(20_000) % 2 == 0, np.arange(20_000) % 100 == 0, VECTORS[:, 0] > 0],
    ids=["half", "a hundredth", "a region"],
)
def test_the_promise_holds_under_a_filter(trained, mask):
    assert recall(Engine(*trained), VECTORS, mask=mask) >= 0.94


def test_hiding_a_querys_nearest_rows_gives_the_next_ones(trained):
    engine = Engine(*trained)
    for query in QUERIES[:20]:
        order = np.linalg.norm(VECTORS - query, axis=1).argsort()
        selection = engine.select(~np.isin(np.arange(20_000), order[:200]))
        assert set(engine.search(query, 10, selection=selection)[0]) == set(order[200:210])


@pytest.mark.parametrize("dim", [1, 3, 97])
def test_copies_an_outlier_and_the_least_effort(dim):
    distinct = blobs(2500, dim)
    vectors = np.vstack([distinct, np.tile(distinct[0], (5000, 1)), np.full((1, dim), 1e6, np.float32)])
    engine = Engine(*train(vectors, Metric.L2, method="hybrid"))

    assert engine.search(vectors[-1], 1)[0].tolist() == [7500]
    assert np.mean(engine.search(distinct[1:], 1)[1] == 0) > 0.94
    assert set(engine.search(distinct[0], 5001)[0]) == {0, *range(2500, 7500)}
    assert len(set(engine.search(distinct[1], 500, effort=1e-6)[0]) - {-1}) == 500


def test_it_saves_takes_writes_and_compacts_like_any_index(tmp_path):
    built = annserve.build(VECTORS[:5000], tmp_path / "paper", method="hybrid")
    index = annserve.open(tmp_path / "paper")
    assert np.array_equal(index.search(QUERIES).ids, built.search(QUERIES).ids)

    index.upsert([9000], QUERIES[:1])
    index.delete([7])
    for _ in range(2):
        assert index.search(QUERIES[0], 1).ids.tolist() == [9000]
        assert 7 not in index.search(VECTORS[7]).ids
        index.compact()
    assert (index.info()["method"], index.info()["parts"]) == ("hybrid", 64)
    with pytest.raises(annserve.AnnserveError):
        index.search(np.full(40, np.nan))
