import pytest

from annserve.bench import curve, paper, standings
from annserve.bench.results import Run


def run(method, recall, qps, doubt=0.0):
    times = {"qps": qps, "single_qps": qps, "p50_ms": 1, "p95_ms": 1, "p99_ms": 1}
    interval = {"recall_low": recall - doubt, "recall_high": recall + doubt}
    return Run(method=method, k=1, params={}, recall=recall, queries=100, **interval, **times)


def test_a_reading_is_what_mixing_two_settings_would_give():
    assert curve.speed_at([(0.9, 1000), (1.0, 250), (0.92, 100)], 0.95) == pytest.approx(1 / 0.0025)


def test_nothing_is_extrapolated():
    points = [(0.9, 1000), (0.98, 250)]
    assert curve.speed_at(points, 0.99) is None
    assert curve.speed_at(points, 0.5) == 1000
    assert curve.speed_at([], 0.5) is None


def test_tables_mark_bounds_doubt_and_the_fastest():
    runs = [
        run("clique", 0.85, 9000),
        run("clique", 0.95, 3000),
        run("lsh", 0.7, 100),
        run("lsh", 0.95, 50, 0.1),
    ]
    clique, lsh = standings.speed_table(runs, 1, {"": standings.batched}, "").rows
    assert clique == ("clique", "≥9,000", "4,500", "3,000", "–")
    assert lsh == ("lsh", "71.4", "≈55.6", "≈50.0", "–")
    assert [type(row[2]).__name__ for row in (clique, lsh)] == ["Strong", "str"]


def test_a_loss_is_stated_and_a_bound_is_never_passed_off_as_a_ratio():
    runs = [run("clique", 0.95, 1000), run("clique", 0.99, 500), run("scann", 0.99, 2000)]
    bounded, level = standings.verdicts(runs, 1)
    assert "scann, at ≥2,000; clique has ≤0.500× its speed" in bounded
    assert "clique has 0.250× its speed" in level


def test_the_papers_order_is_judged_at_each_recall():
    runs = [
        run("hybrid", 0.6, 900),
        run("hybrid", 0.99, 10),
        run("kd-tree", 0.6, 500),
        run("kd-tree", 0.95, 5),
    ]
    low, _, high = paper.orderings(runs)
    assert low.startswith("At 0.6 the paper's order did not hold")
    assert high == "At 0.95 the paper's order held. Fastest first: hybrid, kd-tree."
    assert "SIFT1M on other" in paper.table(runs).caption
