import time

import numpy as np
import pytest

from annserve.server import live_recall
from annserve.server.live_recall import Auditor, Sample
from tests.server.support import QUERY, eventually

TRUTH = np.arange(10.0)


def check(auditor, distances, version=1, truth=lambda: TRUTH):
    eventually(lambda: auditor.wanted)
    auditor.offer(Sample("docs", version, 0.95, np.array(distances, float), truth))
    eventually(lambda: auditor.wanted)


@pytest.fixture
def auditor(tmp_path, monkeypatch):
    monkeypatch.setattr(live_recall, "CPU_SHARE", 1)
    auditor = Auditor(tmp_path)
    auditor.start()
    return auditor


def test_misses_count_ties_do_not_and_workers_share_one_window(auditor, tmp_path):
    check(auditor, [0, 1, 2, 3, 4, 5, 9, 9, 20, 30])
    check(auditor, TRUTH)
    seen = Auditor(tmp_path).estimate("docs", 1)
    assert (seen.estimate, seen.samples, seen.target) == (pytest.approx(0.9), 2, 0.95)
    assert seen.low < 0.9 < 0.95 < seen.high
    assert not seen.below_target  # two queries prove nothing
    assert auditor.estimate("docs", 2) is None


def test_it_says_when_recall_has_fallen_and_forgets_when_it_recovers(auditor, monkeypatch):
    monkeypatch.setattr(live_recall, "WINDOW", 4)
    for _ in range(4):
        check(auditor, TRUTH + 5)
    assert auditor.estimate("docs", 1).below_target
    for _ in range(4):
        check(auditor, TRUTH)
    seen = auditor.estimate("docs", 1)
    assert (seen.estimate, seen.samples, seen.below_target) == (1, 4, False)


def test_it_rests_for_long_enough_to_use_under_two_percent_of_a_cpu(tmp_path):
    def costly():
        started = time.thread_time()
        while time.thread_time() < started + 0.005:
            pass
        return TRUTH

    auditor = Auditor(tmp_path)
    auditor.start()
    started = time.monotonic()
    check(auditor, TRUTH, truth=costly)
    assert time.monotonic() - started > 0.005 / 0.02


def test_real_queries_show_in_the_info_and_the_metrics(api, fresh):
    api.ok(f"{fresh}/upsert", items=[{"id": 1, "vector": QUERY}])
    assert api.info(fresh)["live_recall"] is None
    live = eventually(
        lambda: api.ok(f"{fresh}/search/batch", vectors=[QUERY]) and api.info(fresh)["live_recall"]
    )
    assert (live["estimate"], live["high"], live["target"]) == (1, 1, 0.95)
    assert api.metric("live_recall", index=fresh) == 1


def test_a_real_shortfall_is_reported(api):
    queries = np.random.default_rng(2).normal(size=(1000, 32)).tolist()

    def flagged():
        api.ok("large/search", vector=queries.pop(), effort=0.001)
        time.sleep(0.03)
        return api.metric("live_recall_below_target", index="large")

    eventually(flagged)
    assert api.info("large")["live_recall"]["high"] < 0.95
