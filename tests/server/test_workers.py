"""Several processes on one folder: swaps, writers, metrics and overload."""

import http.client
import itertools
import json
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import annserve
from tests.server.support import ARROW, DIM, QUERY, VECTORS, damage, error_of, eventually, serving, stream


def lengths(quick, long):
    return [quick, pytest.param(long, marks=pytest.mark.long)]


def connection_to(api):
    return http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=120)


def connections_to_both(pair):
    """One kept-alive connection to each worker."""
    workers = psutil.Process(pair.server.process.pid).children()
    found = {}

    def try_another():
        connection = connection_to(pair)
        ask(connection, "GET", "/healthz")
        port = connection.sock.getsockname()[1]
        for worker in workers:
            if any(each.raddr and each.raddr.port == port for each in worker.net_connections()):
                found.setdefault(worker.pid, connection)
        return len(found) == 2

    eventually(try_another)
    return list(found.values())


def ask(connection, method, path, body=None):
    connection.request(method, path, body and json.dumps(body))
    answer = connection.getresponse()
    return answer.status, json.load(answer)


def build_edition(path, edition):
    """Every id, every distance and all metadata tell which edition they are of."""
    ids = [f"{edition}-{row}" for row in range(len(VECTORS))]
    vectors = np.full((len(ids), DIM), 0.0)
    vectors[:, 0] = edition
    return annserve.build(vectors, path, ids=ids, metadata=[{"edition": edition}] * len(ids))


@pytest.mark.parametrize("swaps", lengths(6, 100))
def test_swaps_under_16_clients_fail_no_request_and_mix_no_versions(pair, swaps):
    name, stop, published = f"swapped-{swaps}", threading.Event(), [0]
    build_edition(pair.folder / name, 0)

    def client(connection):
        seen = set()
        while not stop.wait(0.005):
            at_least = published[0]
            status, answer = ask(connection, "POST", f"/indexes/{name}/search", {"vector": [0] * DIM})
            assert status == 200, answer
            hits = answer["results"]
            editions = {(int(h["id"].split("-")[0]), h["metadata"]["edition"], h["distance"]) for h in hits}
            [(edition, *others)] = editions
            assert (others, len(hits)) == ([edition, edition], 10)
            assert edition >= at_least
            seen.add(edition)
        return seen

    connections = connections_to_both(pair) + [connection_to(pair) for _ in range(14)]
    with ThreadPoolExecutor(16) as pool:
        clients = pool.map(client, connections)
        for edition in range(1, swaps + 1):
            time.sleep(0.1)
            build_edition(pair.folder / name, edition)
            published[0] = edition
        stop.set()
        assert len(set.union(*clients)) > 2


def test_a_damaged_build_is_refused_while_the_old_one_serves(pair, tmp_path):
    served = pair.folder / "damaged"
    build_edition(served, 1)
    both = connections_to_both(pair)

    def editions():
        answers = [ask(each, "POST", "/indexes/damaged/search", {"vector": QUERY})[1] for each in both]
        return [answer["results"][0]["metadata"]["edition"] for answer in answers]

    assert editions() == [1, 1]
    shutil.copytree(served, tmp_path / "next")
    build_edition(tmp_path / "next", 2)
    damage(tmp_path / "next")
    for version in (tmp_path / "next").glob("v2-*"):
        shutil.copytree(version, served / version.name)
    (tmp_path / "next" / "annserve.json").replace(served / "annserve.json")

    eventually(lambda: all(ask(each, "GET", "/indexes/damaged")[1]["refused"] for each in both))
    assert editions() == [1, 1]
    assert pair.metric("index_refused", index="damaged") == 1
    build_edition(served, 3)
    assert editions() == [3, 3]


def test_a_write_or_a_drop_in_one_worker_shows_in_the_next_search_of_the_other(pair):
    one, other = connections_to_both(pair)
    for dim in (2, 3):
        assert ask(one, "PUT", "/indexes/shared", {"dim": dim})[0] == 201
        for id in range(10):
            query = {"vector": [id] * dim, "k": 1}
            ask(one, "POST", "/indexes/shared/upsert", {"items": [{"id": id, "vector": query["vector"]}]})
            assert ask(other, "POST", "/indexes/shared/search", query)[1]["results"][0]["id"] == id
            one, other = other, one
        assert ask(one, "DELETE", "/indexes/shared")[0] == 200
        assert ask(other, "POST", "/indexes/shared/search", query)[0] == 404


@pytest.mark.parametrize("batches", lengths(12, 300))
def test_two_workers_and_a_local_writer_lose_none_of_each_others_writes(pair, batches):
    name = f"written-{batches}"
    local = annserve.create(pair.folder / name, DIM)

    def write(writer, connection):
        for batch in range(batches):
            ids = [(batch * 3 + writer) * 100 + row for row in range(100)]
            if connection is None:
                local.upsert(ids, [[id] * DIM for id in ids])
            else:
                items = [{"id": id, "vector": [id] * DIM} for id in ids]
                assert ask(connection, "POST", f"/indexes/{name}/upsert", {"items": items})[0] == 200

    with local, ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3), [*connections_to_both(pair), None]))
        eventually(lambda: pair.info(name)["version"] > 1)  # compacted in the background
    stored = annserve.open(pair.folder / name).list(limit=10**6, include_vectors=True)
    assert [(item["id"], item["vector"][0]) for item in stored] == [(id, id) for id in range(batches * 300)]


def test_metrics_count_every_worker_and_no_made_up_name(pair):
    annserve.build(VECTORS, pair.folder / "counted")
    for connection, count in zip(connections_to_both(pair), (3, 4), strict=True):
        for _ in range(count):
            ask(connection, "POST", "/indexes/counted/search", {"vector": QUERY})
        ask(connection, "POST", "/indexes/counted/search", {"vector": [1]})
        ask(connection, "POST", "/indexes/made-up/search", {"vector": QUERY})
    assert pair.metric("request_seconds_count", index="counted", route="search", status="200") == 7
    assert pair.metric("request_seconds_count", index="counted", status="400") == 2
    assert pair.metric("index_rows", index="counted") == len(VECTORS)
    assert "made-up" not in pair.get("/metrics").text


@pytest.mark.parametrize("requests", lengths(70, 1500))
def test_five_times_the_capacity_gets_answers_or_503_and_never_a_dropped_request(api, requests):
    queries = np.random.default_rng(0).normal(size=(60, 32)).tolist()
    body = stream({"vector": queries}, {"options": '{"exact": true}'})

    def send(_):
        connection = connection_to(api)
        connection.request(
            "POST", "/indexes/large/search/batch", body, {"content-type": ARROW, "accept": ARROW}
        )
        return connection

    def outcome(connection):
        with connection.getresponse() as answer:
            connection.close()
            return answer.status, answer.headers["retry-after"]

    outcome(send(0))
    started = time.monotonic()
    for connection in [send(each) for each in range(8)]:
        outcome(connection)
    gap = (time.monotonic() - started) / 8 / 5

    with ThreadPoolExecutor(64) as pool:
        started, sent = time.monotonic(), []
        for number in itertools.count():
            time.sleep(max(0, started + number * gap - time.monotonic()))
            sent.append(pool.submit(outcome, send(number)))
            if number >= requests and any(each.done() and each.result()[0] != 200 for each in sent):
                break
            assert number < 20 * requests, "it never pushed back"
        assert api.get("/healthz").status_code == 200
        assert Counter(each.result() for each in sent).keys() == {(200, None), (503, "1")}
    assert outcome(send(0)) == (200, None)


def test_an_index_that_will_not_open_is_named_and_the_others_are_served(api, folder):
    annserve.build(VECTORS, folder.parent / "broken")
    damage(folder.parent / "broken")
    with (
        pytest.raises(annserve.AnnserveError, match="no index could be opened"),
        serving(folder.parent / "broken"),
    ):
        pass
    (folder.parent / "broken").rename(folder / "broken")
    assert (
        error_of(api.post("/indexes/broken/search", json={"vector": QUERY}), 503)["code"] == "damaged_index"
    )
    assert [each["name"] for each in api.get("/indexes").json()["unserved"]] == ["broken"]
    assert api.get("/readyz").status_code == 200
    assert api.delete("/indexes/broken").status_code == 200
