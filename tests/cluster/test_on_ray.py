"""Builds and searches on a real Ray, with actors killed and frozen."""

import gc
import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import annserve
from annserve.cluster import RayOpener, RayWorkers
from annserve.errors import DamagedIndexError, InvalidInputError, LimitError, UnavailableError
from tests.index.contract import IndexContract
from tests.index.support import points, wait_until
from tests.index.test_sharded_search import no_rows
from tests.server.support import serving

VECTORS, QUERIES = points(12_000, 16), points(40, 16, seed=1)
METADATA = [{"n": row % 5} for row in range(len(VECTORS))]


def run(*arguments, **env):
    command = [sys.executable, "-m", "annserve", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=200)


@pytest.fixture(scope="module")
def path(cluster, tmp_path_factory):
    path = tmp_path_factory.mktemp("ray") / "docs"
    annserve.build(VECTORS, path, metadata=METADATA, shards=2, workers=RayWorkers(cluster.address))
    return path


@pytest.fixture(scope="module")
def here(path):
    return annserve.open(path, auto_compact=False)


@pytest.fixture(scope="module")
def there(cluster, path):
    return RayOpener(cluster.address, replicas=2, deadline=60)(path, writable=False)


def assert_alike(there, here):
    for options in ({}, {"exact": True}, {"recall": 0.8}, {"filter": {"n": 2}}, {"k": 3, "filter": {"n": 9}}):
        found, expected = there.search(QUERIES, **options), here.search(QUERIES, **options)
        assert np.array_equal(found.ids, expected.ids)
        assert np.array_equal(found.distances, expected.distances)
    assert np.array_equal(there.search(QUERIES[0]).vectors, here.search(QUERIES[0]).vectors)


def process_of(cluster, index, shard, replica):
    import ray

    keeper = index.snapshot().engine.shards[shard]._replicas[replica].keeper
    process = psutil.Process(ray.get(keeper.__ray_call__.remote(lambda _: os.getpid())))
    assert process in cluster.keepers()
    return process


@contextmanager
def frozen(*processes):
    """As on a host that has gone without a word."""
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def test_ray_builds_what_one_process_builds(here, tmp_path):
    local = annserve.build(VECTORS, tmp_path, metadata=METADATA, shards=2, threads=1)
    assert np.array_equal(here.search(QUERIES, exact=True).ids, local.search(QUERIES, exact=True).ids)
    assert here.info()["parts"] == local.info()["parts"] > 0


def test_a_ray_build_keeps_the_limit_for_each_task(cluster, tmp_path):
    with pytest.raises(LimitError, match="needs about"):
        annserve.build(VECTORS, tmp_path, shards=2, memory_limit="265MB", workers=RayWorkers(cluster.address))


def test_actors_answer_as_one_process_does(there, here):
    assert_alike(there, here)
    assert there.explain(QUERIES[0]) == here.explain(QUERIES[0])
    assert there.info() == here.info()
    assert there.fresh() is None
    with pytest.raises(InvalidInputError, match="query 1: value 0"):
        there.search([QUERIES[0], QUERIES[1] * np.nan])


def test_writes_show_at_once_and_a_snapshot_keeps_its_moment(there, here):
    before = there.snapshot(), here.snapshot()
    for start in (0, 1, 4, 20):
        there.upsert(range(start, 2 * start + 1), QUERIES[: start + 1] + start / 99, [{"n": 2}] * (start + 1))
        assert_alike(there, here)
    here.delete(here.search(QUERIES, 1).ids.ravel()[::2])
    assert_alike(there, here)
    assert_alike(*before)


def test_a_replica_answers_for_a_frozen_actor(cluster, there, here):
    with frozen(process_of(cluster, there, 0, 0), process_of(cluster, there, 1, 1)):
        assert_alike(there, here)


def test_a_shard_that_cannot_answer_is_an_error(cluster, there, here, monkeypatch):
    with monkeypatch.context() as patch, frozen(*(process_of(cluster, there, 1, n) for n in (0, 1))):
        patch.setattr(there.snapshot().engine, "_deadline", 1.5)
        with pytest.raises(UnavailableError, match=r"shard 1 gave no answer within 1\.5 s"):
            there.search(QUERIES)
    assert_alike(there, here)


def test_killed_actors_come_back_with_the_pending_writes(cluster, there, here):
    there.upsert([20_000], QUERIES[:1], [{"n": 2}])
    there.search(QUERIES)
    for process in [process_of(cluster, there, 0, replica) for replica in (0, 1)]:
        process.kill()
    assert_alike(there, here)
    assert there.search(QUERIES[0], 1).ids.tolist() == [20_000]


def test_a_swap_fails_no_search_and_ends_the_old_actors(cluster, tmp_path):
    here = annserve.build(VECTORS[:50], tmp_path, shards=2, auto_compact=False)
    there = RayOpener(cluster.address)(tmp_path, writable=False)
    old = [process_of(cluster, there, shard, 0) for shard in (0, 1)]
    here.upsert([7, 99], QUERIES[:2])
    expected = here.search(QUERIES).ids
    with ThreadPoolExecutor(1) as pool:
        compacted, deadline = pool.submit(here.compact), time.monotonic() + 100
        while (hits := there.search(QUERIES)).version == 1:
            assert np.array_equal(hits.ids, expected)
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert compacted.result()
    assert np.array_equal(hits.ids, expected)
    gc.collect()
    wait_until(lambda: not set(old) & set(cluster.keepers()))


def test_a_damaged_shard_is_named(cluster, tmp_path):
    annserve.build(VECTORS[:50], tmp_path)
    next(tmp_path.glob("v1*/shard0.records.bin")).write_bytes(b"")
    with pytest.raises(DamagedIndexError, match=r"shard0\.records\.bin"):
        RayOpener(cluster.address)(tmp_path)


def test_the_commands_build_and_serve_on_ray(cluster, there, tmp_path):
    """The one task asks for the whole node, which other actors are using."""
    np.save(tmp_path / "rows.npy", VECTORS[:50])
    built = run("build", tmp_path / "rows.npy", "-o", tmp_path / "docs", "--ray", cluster.address)
    assert built.returncode == 0, built.stderr
    others = set(cluster.keepers())
    with serving(tmp_path / "docs", "--ray", cluster.address, "--deadline", "2") as api:
        api.ok("docs/upsert", items=[{"id": 99, "vector": QUERIES[0].tolist()}])
        for _ in range(20):  # enough for a quick search to be moved to the event loop, if it could be
            assert api.ok("docs/search", vector=QUERIES[0].tolist(), k=1)["results"][0]["id"] == 99
        with frozen((set(cluster.keepers()) - others).pop()), ThreadPoolExecutor(1) as pool:
            stuck = pool.submit(
                api.post, "/indexes/docs/search", json={"vector": QUERIES[0].tolist(), "k": 1}
            )
            time.sleep(0.3)
            assert api.get("/healthz").status_code == 200
            assert not stuck.done()
            assert stuck.result().status_code == 503
            assert stuck.result().json()["error"]["code"] == "shard_unavailable"
    assert api.server.process.returncode == 0


def test_ray_listens_on_loopback_alone_and_has_no_dashboard(cluster):
    listening = []
    for process in [psutil.Process(), *cluster.head.children(recursive=True)]:
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            listening += [one.laddr for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.ip.removeprefix("::ffff:") for one in listening} == {"127.0.0.1"}
    assert 8265 not in {one.port for one in listening}


def test_ray_calls_no_other_host(cluster, there):
    """Left to itself, a head calls Ray's usage server and three clouds' metadata services."""
    notes = cluster.home / "outside"
    assert not notes.exists(), notes.read_text()


def test_ray_admits_nobody_without_its_token(cluster, tmp_path):
    for token, words in (("", "needs a token"), ("wrong", "cannot join Ray")):
        refused = run("serve", tmp_path, "--ray", cluster.address, RAY_AUTH_TOKEN=token, HOME=str(tmp_path))
        assert refused.returncode == 1
        assert words in refused.stderr.splitlines()[-1]


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:port"])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(InvalidInputError, match="HOST:PORT"):
        RayWorkers(address)


@pytest.mark.long
class TestIndexOnRay(IndexContract):
    @pytest.fixture
    def create(self, cluster, tmp_path):
        numbers = itertools.count()

        def create(dim, metric="l2"):
            path = tmp_path / f"index{next(numbers)}"
            annserve.build(no_rows(dim, metric), path, shards=2)
            return RayOpener(cluster.address)(path, writable=False)

        yield create
        gc.collect()
