"""Inputs that break other vector search products."""

import numpy as np
import pytest

from annserve import AnnserveError
from tests.index.engine.measures import METRICS, cloud, distance_table, engine_of, recall_of

f32 = np.float32
METHODS = ["clique", "hybrid", "exact"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rows", [0, 1, 2, 33, 255])
@pytest.mark.parametrize("dim", [1, 3, 97, 1009])
@pytest.mark.parametrize("metric", METRICS)
def test_tiny_sets_are_searched_exactly(rows, dim, metric, rng):
    vectors, queries = cloud(rng, rows, dim), cloud(rng, 9, dim)
    engine = engine_of(vectors, metric)
    found, distances = engine.search(queries, 40, effort=0.001)
    assert found.shape == (9, min(40, rows))
    assert distances == pytest.approx(np.sort(distance_table(queries, vectors, metric))[:, :40], abs=1e-11)
    assert engine.search(queries[0], 40)[0].tolist() == found[0].tolist()
    assert (engine.vectors(np.arange(rows)) == vectors).all()


@pytest.mark.parametrize("dim", [1, 3, 97, 1100])
def test_any_dimension_is_routed_and_reaches_its_recall(dim, rng):
    vectors, queries = cloud(rng, 4000, dim), cloud(rng, 200, dim)
    engine = engine_of(vectors)
    assert engine.describe()["parts"] > 0
    assert recall_of(engine.search(queries, 10)[0], distance_table(queries, vectors)) >= 0.94


@pytest.mark.parametrize("rows", [1000, 6000])
@pytest.mark.parametrize("method", METHODS)
def test_the_least_effort_still_fills_every_place(rows, method, rng):
    vectors, queries = cloud(rng, rows, 24), cloud(rng, 10, 24)
    engine, table = engine_of(vectors, method=method), distance_table(queries, vectors)
    for k in (50, 500, 10_000):
        found, distances = engine.search(queries, k, effort=1e-9)
        assert found.shape == (10, min(k, rows))
        assert recall_of(found, table) > 0.05
        assert (np.diff(distances) >= 0).all()
    assert recall_of(engine.search(queries, 10, effort=1e18)[0], table) == 1


@pytest.mark.parametrize("method", METHODS)
def test_masses_of_copies_spoil_nothing(method, rng):
    distinct, queries = cloud(rng, 6000, 24), cloud(rng, 400, 24)
    vectors = np.concatenate([distinct, np.repeat(distinct[:1], 5000, axis=0)])
    engine = engine_of(vectors, method=method)
    assert recall_of(engine.search(queries, 10)[0], distance_table(queries, vectors)) >= 0.94
    assert engine.search(distinct[0], 5001)[0].tolist() == [0, *range(6000, 11_000)]
    assert engine.search(distinct[0], 100)[1].tolist() == [0] * 100


def test_rows_that_all_come_twice_do_not_flatter_the_calibration(rng):
    vectors, queries = np.repeat(cloud(rng, 5000, 24), 2, axis=0), cloud(rng, 1500, 24)
    assert recall_of(engine_of(vectors).search(queries, 1)[0], distance_table(queries, vectors)) >= 0.94


def test_a_set_of_one_repeated_row_works():
    engine = engine_of(np.ones((3000, 5), f32))
    assert engine.search(np.zeros(5, f32), 3)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [1e3, 1e7, 3e38])
@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("method", ["clique", "hybrid"])
def test_a_far_outlier_is_found_and_spoils_nothing(size, metric, method, rng):
    vectors, queries = cloud(rng, 5000, 24), cloud(rng, 300, 24)
    vectors[7] = size
    engine = engine_of(vectors, metric, method=method)
    assert engine.search(vectors[7], 1)[0].tolist() == [7]
    assert recall_of(engine.search(queries, 10)[0], distance_table(queries, vectors, metric)) >= 0.94


@pytest.mark.parametrize("size", [1e-30, 1e4, 1e30])
def test_a_query_of_any_size_gets_exact_answers(size, rng):
    vectors, queries = cloud(rng, 3000, 24), cloud(rng, 5, 24) * f32(size)
    engine, table = engine_of(vectors), distance_table(queries, vectors)
    assert engine.search(queries, 10, exact=True)[1] == pytest.approx(np.sort(table)[:, :10], rel=1e-12)
    found, distances = engine.search(queries, 10)
    assert distances == pytest.approx(np.take_along_axis(table, found, 1), rel=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_dot_products_are_ranked_truly_whatever_the_lengths(method, rng):
    vectors, queries = (
        cloud(rng, 8000, 24) * 10 ** rng.uniform(-2, 2, (8000, 1)).astype(f32),
        cloud(rng, 400, 24),
    )
    engine = engine_of(vectors, "dot", method=method)
    assert recall_of(engine.search(queries, 10)[0], distance_table(queries, vectors, "dot")) >= 0.94
    assert engine.search(np.zeros(24, f32), 3)[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("others", [0, 3000])
def test_data_far_from_the_origin_keeps_its_distances(others, rng):
    vectors = np.concatenate([[[0, 0], [3, 4], [6, 8]], rng.uniform(50, 500, (others, 2))]).astype(f32) + f32(
        1e6
    )
    engine = engine_of(vectors)
    assert engine.search(vectors[0], 3, recall=1.0)[1].tolist() == [0, 5, 10]
    assert (engine.search(np.tile(vectors[0], (2000, 1)), 3, effort=8)[1] == [0, 5, 10]).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, f32])
@pytest.mark.parametrize("metric", METRICS)
def test_whole_numbers_are_stored_as_bytes_and_lose_nothing(dtype, metric, rng):
    vectors = rng.integers(0, 256, (2500, 40)).astype(dtype)
    queries = rng.uniform(-300, 600, (10, 40)).astype(f32)
    engine = engine_of(vectors, metric)
    expected = np.sort(distance_table(queries, vectors, metric))[:, :5]
    assert engine.search(queries, 5, exact=True)[1] == pytest.approx(expected, rel=1e-12)
    assert (engine.vectors(np.arange(2500)) == vectors).all()
    grown = engine.extended(queries)
    assert (grown.vectors(np.arange(2500, 2510)) == queries).all()
    assert grown.search(queries, 1, recall=0.99)[0].ravel().min() >= 2500


@pytest.mark.parametrize("dim", [4096, 16_384])
def test_no_accumulator_wraps(dim):
    vectors = np.repeat(np.array([[0], [255]], np.uint8), dim, axis=1)
    distances = engine_of(vectors).search(vectors.astype(f32), 2)[1]
    assert distances.tolist() == [[0, 255 * dim**0.5]] * 2


@pytest.mark.parametrize("rows", [50, 3000])
def test_cosine_ignores_extreme_lengths(rows, rng):
    vectors = cloud(rng, rows, 24) * rng.choice([1e-30, 1, 1e30], (rows, 1)).astype(f32)
    engine = engine_of(vectors, "cosine")
    found, distances = engine.search(vectors[:50], 5, recall=0.99)
    assert (found[:, 0] == np.arange(50)).all()
    assert distances == pytest.approx(
        np.take_along_axis(distance_table(vectors[:50], vectors, "cosine"), found, 1), abs=1e-12
    )


@pytest.mark.parametrize("rows", [0, 50, 3000])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (0, "zero vector")])
def test_an_invalid_query_is_named(rows, value, cause, rng):
    engine, queries = engine_of(cloud(rng, rows, 24), "cosine"), cloud(rng, 20, 24)
    queries[13] = value
    with pytest.raises(AnnserveError, match=f"query 13.*{cause}"):
        engine.search(queries, 3)
    with pytest.raises(AnnserveError, match=cause):
        engine.search(queries[13], 3)


def test_added_rows_are_seen_only_by_the_engines_that_have_them(rng):
    vectors, more, other = cloud(rng, 3000, 24), cloud(rng, 700, 24), cloud(rng, 40, 24)
    engines = [engine_of(vectors)]
    for start in range(0, 700, 35):
        engines.append(engines[-1].extended(more[start : start + 35]))
    branch = engines[5].extended(other)
    for engine, held in [(engines[5], more[:175]), (engines[-1], more), (branch, np.r_[more[:175], other])]:
        held = np.concatenate([vectors, held])
        assert (engine.vectors(np.arange(len(held))) == held).all()
        table = distance_table(np.r_[more, other], held)
        assert recall_of(engine.search(np.r_[more, other], 3, exact=True)[0], table) == 1
        assert recall_of(engine.search(np.r_[more, other], 10)[0], table) >= 0.94


@pytest.mark.parametrize("length", [1e4, 1e6, 1e8, 1e14])
def test_a_few_very_long_rows_are_ranked_exactly_under_dot_product(length, rng):
    vectors, queries = cloud(rng, 1000, 32), cloud(rng, 200, 32)
    vectors[:5] *= f32(length)
    expected = np.argsort(distance_table(queries, vectors, "dot"))[:, :3]
    assert (engine_of(vectors, "dot").search(queries, 3)[0] == expected).all()


def test_added_rows_leave_the_account_of_the_rounds_alone(rng):
    engine, query = engine_of(cloud(rng, 6000, 24)), cloud(rng, 1, 24)[0]
    rounds = engine.explain(query, 10)["rounds"]
    assert rounds
    assert engine.extended(cloud(rng, 500, 24)).explain(query, 10)["rounds"] == rounds
