"""Fresh queries miss at most 1.2 times what was allowed, on the bundled real descriptors."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from annserve import datasets
from tests.index.engine.measures import METRICS, cloud, distance_table, engine_of, recall_of

SAMPLES = Path(__file__).parents[4] / "shared" / "samples"
QUERIES = 1000


@cache
def sample():
    data = datasets.read("sample")
    rows = np.concatenate([data.vectors, data.queries]).astype(np.float32)
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    return rows[QUERIES:], rows[:QUERIES]


@pytest.fixture(scope="module", params=METRICS)
def case(request):
    vectors, queries = sample()
    return engine_of(vectors, request.param), distance_table(queries, vectors, request.param)


@pytest.fixture(scope="module")
def plain():
    vectors, queries = sample()
    return engine_of(vectors), distance_table(queries, vectors)


def keeps_its_promise(engine, queries, table, mask=None):
    selection = None if mask is None else engine.select(mask)
    table = table if mask is None else np.where(mask, table, np.inf)
    for k in (1, 10, 100):
        for recall in (0.9, 0.95, 0.99):
            rows, _ = engine.search(queries, k, recall=recall, selection=selection)
            assert rows.shape[1] == min(k, np.isfinite(table[0]).sum())
            assert 1 - recall_of(rows, table) <= 1.2 * (1 - recall), (k, recall)


def test_without_a_filter(case):
    keeps_its_promise(case[0], sample()[1], case[1])


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0001])
@pytest.mark.parametrize("tied_to_a_region", [False, True])
def test_under_a_filter(case, share, tied_to_a_region):
    (engine, table), (vectors, queries) = case, sample()
    keys = (
        ((vectors - vectors[5]) ** 2).sum(1)
        if tied_to_a_region
        else np.random.default_rng(1).random(len(vectors))
    )
    keeps_its_promise(engine, queries[:400], table[:400], keys <= np.quantile(keys, share))


@pytest.mark.parametrize("method", ["clique", "hybrid"])
@pytest.mark.parametrize("rows", [3500, 10_000])
def test_a_small_index_keeps_it_at_large_k(method, rows):
    """There an exact search costs little more than the first levels that the build measures."""
    vectors, queries = sample()[0][:rows], sample()[1][:200]
    engine, table = engine_of(vectors, method=method), distance_table(queries, vectors)
    for k in (30, 100, 400, 1000):
        assert recall_of(engine.search(queries, k)[0], table) >= 0.94, k


def clusters(count, rows, queries):
    rng = np.random.default_rng(1)
    centres = 2 * rng.normal(size=(count, 64))[rng.integers(count, size=rows + queries)]
    return np.split((centres + rng.normal(size=centres.shape)).astype(np.float32), [rows])


def test_clusters_of_twice_k_rows_keep_it():
    """Holding rows out makes these much easier to search."""
    vectors, queries = clusters(300, 6000, 3000)
    rows, _ = engine_of(vectors).search(queries, 10)
    assert recall_of(rows, distance_table(queries, vectors)) >= 0.945


def test_no_effort_above_the_default_loses_the_target():
    """On these rows, the lowest levels fall back on a search that finds more than the next ones."""
    vectors, queries = clusters(40, 12_000, 500)
    engine, table = engine_of(vectors), distance_table(queries, vectors)
    for effort in (1, 2, 5, 8, 12):
        assert recall_of(engine.search(queries, 100, effort=effort)[0], table) >= 0.945, effort


def test_the_memory_is_used_and_opens_fewer_parts_than_centres_alone(plain):
    (engine, table), queries = plain, sample()[1]

    def parts_for(recall, memory):
        for effort in 0.3 * 1.2 ** np.arange(40):
            if recall_of(engine.search(queries, 10, effort=effort, memory=memory)[0], table) >= recall:
                return np.mean(
                    [engine.explain(q, 10, effort=effort, memory=memory)["parts"] for q in queries[:200]]
                )
        raise AssertionError("never reached")

    assert parts_for(0.99, memory=True) < 0.9 * parts_for(0.99, memory=False)
    causes = [one["cause"] for one in engine.explain(queries[0], 10, recall=0.99)["rounds"]]
    assert causes[0] == "woken"
    assert set(causes[1:]) == {"fired"}


def test_more_effort_finds_more_until_it_finds_all(plain):
    engine, table = plain
    recalls = [
        recall_of(engine.search(sample()[1], 10, effort=effort)[0], table) for effort in (0.1, 0.4, 1, 4, 500)
    ]
    assert recalls == sorted(recalls)
    assert recalls[0] < 0.8
    assert recalls[-1] == 1


def test_beyond_what_was_measured_the_search_is_exact(plain):
    (engine, table), queries = plain, sample()[1][:100]
    assert recall_of(engine.search(queries, 10, recall=0.99999)[0], table[:100]) == 1
    assert recall_of(engine.search(queries, 3000)[0], table[:100]) == 1


def test_hits_depend_on_neither_the_batch_nor_the_threads(plain):
    engine, queries = plain[0], sample()[1]
    rows, _ = engine.search(queries, 10, threads=1)
    assert (engine.search(queries[::-1].copy(), 10, threads=2)[0][::-1] == rows).all()
    assert (np.array([engine.search(query, 10)[0] for query in queries]) == rows).all()
    assert (
        engine.search(np.tile(queries, (10, 1)), 10, threads=1)[0][-QUERIES:] == rows
    ).all()  # past a reset of the inputs


def test_hiding_a_querys_nearest_rows_gives_the_next(plain):
    (engine, table), queries = plain, sample()[1]
    recalls = []
    for query, distances in zip(queries[:100], table, strict=False):
        mask = distances > np.sort(distances)[199]
        rows, _ = engine.search(query, 10, selection=engine.select(mask))
        recalls.append(recall_of(rows[None], np.where(mask, distances, np.inf)[None]))
    assert np.mean(recalls) >= 0.94


def test_a_filter_that_keeps_a_few_far_rows_gives_them(plain):
    (engine, table), query = plain, sample()[1][0]
    farthest = np.argsort(table[0])[-12:]
    rows, _ = engine.search(query, 10, selection=engine.select(np.isin(np.arange(table.shape[1]), farthest)))
    assert rows.tolist() == farthest[:10].tolist()


def test_rows_added_from_elsewhere_are_found_and_the_old_ones_too(plain):
    vectors, queries = sample()
    shuffle = np.random.default_rng(0).permutation(vectors.shape[1])
    added, queries = vectors[:, shuffle].copy(), np.concatenate([queries[:300], queries[:300, shuffle]])
    table = distance_table(queries, np.concatenate([vectors, added]))
    grown = plain[0].extended(added)
    keeps_its_promise(grown, queries[:300], table[:300])
    keeps_its_promise(grown, queries[300:], table[300:])


def test_queries_of_another_kind_get_their_recall_when_given():
    rng = np.random.default_rng(0)
    vectors, queries = cloud(rng, 20_000, 48), 4 * rng.normal(size=(2000, 48)).astype(np.float32)
    engine = engine_of(vectors, queries=queries[:1000])
    assert engine.describe()["calibration"]["queries"] == "the queries given"
    keeps_its_promise(engine, queries[1000:], distance_table(queries[1000:], vectors))


def test_the_same_seed_builds_the_same_index():
    vectors, queries = sample()
    first, second = (engine_of(vectors[:5000], seed=3) for _ in range(2))
    assert first.describe() == second.describe()
    assert (first.search(queries, 10, effort=0.2)[0] == second.search(queries, 10, effort=0.2)[0]).all()


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="TEXMEX's siftsmall is not part of the project")
def test_siftsmall_matches_its_published_truth_and_reaches_the_target():
    vectors = datasets.read(SAMPLES / "siftsmall_base.fvecs").vectors
    queries = datasets.read_queries(SAMPLES / "siftsmall_query.fvecs")
    published = np.fromfile(SAMPLES / "siftsmall_groundtruth.ivecs", "<i4").reshape(100, 101)[:, 1:]
    engine, table = engine_of(vectors), distance_table(queries, vectors)
    rows, distances = engine.search(queries, 100, exact=True)
    assert (distances == np.take_along_axis(table, published, 1)).all()
    assert (rows == published).mean() > 0.99
    for k in (1, 10, 100):
        assert recall_of(engine.search(queries, k)[0], table) >= 0.95
