"""Slow work never stands in the way of quick work, and every queue has an end.

The server runs in a thread here, so that a test can hold a search for as long as it likes.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn

import annserve
from annserve.index import compaction
from annserve.index.snapshot import Snapshot
from annserve.server import endpoint, lanes, searching
from annserve.server.app import App
from annserve.server.settings import Settings, open_locally
from annserve.storage.folder import Folder
from tests.server.support import DIM, METADATA, QUERY, VECTORS, Api, error_of, eventually

HELD = [9.0] * DIM  # a search for this waits until the test lets it go


@contextmanager
def in_a_thread(tmp_path, **settings):
    annserve.build(VECTORS, tmp_path / "served" / "docs", metadata=METADATA)
    app = App(Settings(path=tmp_path / "served", **settings), tmp_path)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="loop")
        thread.start()
        try:
            with Api(SimpleNamespace(url=url)) as api:
                yield api
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def api(tmp_path, monkeypatch):
    search, threads, held, go = Snapshot.search, [], [], threading.Event()

    def watched(self, queries, *arguments, **options):
        if threading.current_thread().name not in ("live recall", "watcher"):
            threads.append(threading.current_thread().name)
            if np.ravel(queries)[0] == HELD[0]:
                held.append(queries)
                assert go.wait(60)
        return search(self, queries, *arguments, **options)

    monkeypatch.setattr(Snapshot, "search", watched)
    with in_a_thread(tmp_path) as api, ThreadPoolExecutor(64) as pool:
        api.threads, api.held, api.go = threads, held, go
        api.later = lambda route, **body: pool.submit(api.post, f"/indexes/docs/{route}", json=body)
        yield api
        go.set()


def thread_of(api, **options):
    api.ok("docs/search", vector=QUERY, **options)
    return api.threads[-1]


def test_only_a_kind_of_search_just_seen_to_be_quick_runs_on_the_loop(api, monkeypatch):
    for options in (
        {},
        {"k": 11},
        {"filter": {"row": 1}},
        {"filter": {"row": 2}},
        {"exact": True},
        {"recall": 1},
    ):
        assert thread_of(api, **options) != "loop"
        eventually(lambda options=options: thread_of(api, **options) == "loop")
    api.ok("docs/delete", ids=[0])  # every filter is cold again
    assert thread_of(api, filter={"row": 1}) != "loop"
    monkeypatch.setattr(searching, "QUICK_SECONDS", 0)
    assert "loop" not in {thread_of(api) for _ in range(5)}


def test_a_busy_loop_hands_searches_to_a_bounded_lane(api, monkeypatch):
    eventually(lambda: thread_of(api) == "loop")
    monkeypatch.setattr(lanes, "TURN_SECONDS", 0)
    assert thread_of(api) != "loop"


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("search/batch", {"vectors": [HELD] * 300}),
        ("search", {"vector": HELD, "exact": True}),
        ("search", {"vector": HELD, "k": 10_000}),
        ("search", {"vector": HELD, "filter": {"colour": "red"}}),
    ],
    ids=["batch", "exact", "large k", "cold filter"],
)
def test_slow_searches_stall_neither_small_queries_nor_health_checks(api, route, body):
    slow = [api.later(route, **body) for _ in range(2)]
    eventually(lambda: len(api.held) == 2)
    assert len(api.ok("docs/search", vector=QUERY)["results"]) == 10
    assert len(api.ok("docs/search/batch", vectors=[QUERY] * 2)["results"]) == 2
    assert api.get("/healthz").status_code == api.get("/metrics").status_code == 200
    assert not any(each.done() for each in slow)
    api.go.set()
    assert [each.result().status_code for each in slow] == [200, 200]


def test_a_full_queue_answers_503_at_once_and_then_recovers(api):
    sent = [api.later("search/batch", vectors=[HELD], exact=True) for _ in range(2 + 32 + 1)]
    refused = next(as_completed(sent)).result()
    assert (error_of(refused, 503)["code"], refused.headers["retry-after"]) == ("overloaded", "1")
    api.go.set()
    assert [each.result().status_code for each in sent].count(200) == 34


def test_bodies_in_memory_are_bounded_and_a_stalled_one_is_let_go(api, monkeypatch):
    monkeypatch.setattr(endpoint, "HELD_BODIES", 2**20)
    monkeypatch.setattr(endpoint, "SILENCE_SECONDS", 0.2)
    body = json.dumps({"vector": QUERY}).encode()
    assert error_of(api.post("/indexes/docs/search", content=body.ljust(2**21)), 503)["code"] == "overloaded"
    stalled = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=30)
    stalled.request("POST", "/indexes/docs/search", b" " * 900_000, {"content-length": 10**6})
    assert stalled.getresponse().status == 400
    stalled.close()
    for _ in range(3):
        assert api.post("/indexes/docs/search", content=body.ljust(900_000)).status_code == 200


def test_upserts_wait_for_a_compaction_that_has_fallen_behind(api, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "BACKLOG_VALUES", 0)
    index = annserve.Client(api.server.url).index("docs")
    with Folder(tmp_path / "served" / "docs").current().compaction_lock():
        index.upsert(range(1000, 3400), np.tile(VECTORS, (4, 1)))
        refused = api.later("upsert", items=[{"id": 5000, "vector": QUERY}]).result()
        assert (error_of(refused, 503)["code"], refused.headers["retry-after"]) == ("backlogged", "1")
        assert index.delete([0]) == 1
    assert index.upsert([5000], [QUERY]) == 1  # the client tries again until compaction has caught up
    assert (len(index), index.info()["pending"]) == (3000, 1)


def test_it_is_alive_but_not_ready_until_its_opener_has_opened_the_indexes(tmp_path):
    go = threading.Event()

    def opener(path, writable):
        assert go.wait(60)
        return open_locally(path, writable)

    with in_a_thread(tmp_path, opener=opener) as api:
        assert api.get("/healthz").status_code == 200
        assert error_of(api.get("/readyz"), 503)["code"] == "starting"
        go.set()
        eventually(lambda: api.get("/readyz").status_code == 200)


def test_a_worker_leaves_blas_no_threads_to_spin(tmp_path):
    code = """
import pathlib, sys, threadpoolctl
from annserve.server import run, settings
folder = pathlib.Path(sys.argv[1])
run._worker_app(settings.Settings(path=folder), folder)
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], env=env, text=True) == "{1}\n"
