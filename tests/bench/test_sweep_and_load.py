import time
from contextlib import nullcontext

import numpy as np
import pytest

from annserve.bench import load, timing
from annserve.bench.methods.base import Method, Searcher, Task
from annserve.bench.recall import Judge
from annserve.bench.sweep import Sweep, _thinned
from annserve.metric import Metric

LINE = np.arange(400, dtype=np.float32)[:, None]


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test adds to it."""
    now = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    return now


def test_a_slow_method_answers_fewer_queries_and_is_timed_rightly(clock):
    def search(queries):
        clock[0] += 0.01 * len(queries)
        return queries.astype(int)

    for timer in (timing.in_batches, timing.one_by_one):
        answers, seconds = timer(search, LINE, 1, 1.0)
        assert 99 <= len(answers) <= 101
        assert np.array_equal(answers, LINE[: len(answers)])
        assert seconds == pytest.approx(0.01)


def test_settings_are_chosen_on_the_tuning_queries_alone(clock, tmp_path):
    class Partial(Method):
        """Right for queries on one side of the line, which differs between its two ladders."""

        default_settings, build, size = dict, None, None

        def ladders(self, k):
            return [[{"right below": True, "cost": 2e-6}], [{"right below": False, "cost": 1e-5}]]

        def searcher(self, k, params, only=None):
            def search(queries):
                clock[0] += params["cost"] * len(queries)
                return np.where((queries < 100) == params["right below"], queries, -1).astype(int)

            return Searcher(search, search)

    judge = Judge.of(LINE, LINE, 1, Metric.L2)
    sweep = Sweep("partial", Partial(Task(LINE, Metric.L2, tmp_path, 1)), 1, 1.0)

    (run,) = sweep.runs(judge.only(slice(100)), judge.only(slice(100, None)))

    assert (run.params["right below"], run.recall, run.queries) == (True, 0, 300)
    assert (run.qps, run.p99_ms) == pytest.approx((5e5, 0.002))


def test_thinning_keeps_both_ends_of_a_flat_curve():
    assert _thinned([(0.1, 0.5), (0.3, 1), (0.9, 1.01), (0.99, 1.02), (0.5, 2)]) == [1, 3]
    assert _thinned([(0.7, 1), (0.9, 1.01), (0.99, 2), (1.0, 2.01)]) == [0, 2, 3]


def test_a_stall_counts_against_every_request_that_was_due_during_it():
    def ask(ticket):
        time.sleep(0.2 if ticket == 0 else 0)
        return ticket

    answers, waits, _ = load.drive(lambda: nullcontext(ask), rate=100, seconds=0.5, connections=1)

    assert answers == list(range(len(answers)))
    assert all(waits[:20] >= 0.2 - np.arange(20) / 100)
