"""Nothing acknowledged is lost, however the server stops."""

import http.client
import itertools
import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import annserve
from tests.server.support import DIM, QUERY, VECTORS, eventually, serving

BATCH = 50


def verify(path):
    done = subprocess.run([sys.executable, "-m", "annserve", "verify", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def write_until_cut_off(index, first, acknowledged):
    """Batch b adds BATCH ids, and afterwards the first id of that batch is deleted."""
    with pytest.raises(annserve.AnnserveError, match="no answer"):  # noqa: PT012
        for batch in itertools.count(first):
            ids = np.arange(batch * BATCH, (batch + 1) * BATCH)
            index.upsert(ids, np.repeat(ids[:, None], DIM, 1), [{"batch": batch}] * BATCH)
            acknowledged.append(("upsert", batch))
            index.delete([batch * BATCH])
            acknowledged.append(("delete", batch))


def check(index, acknowledged):
    """Returns the number of batches stored."""
    items = index.list(limit=10**7, include_vectors=True)
    ids = {item["id"] for item in items}
    assert all((item["vector"] == item["id"]).all() for item in items)
    assert all(item["metadata"] == {"batch": item["id"] // BATCH} for item in items)
    batches = {id // BATCH for id in ids}
    written = {batch for action, batch in acknowledged if action == "upsert"}
    assert batches == set(range(len(batches))) >= written
    assert len(batches) <= max(written, default=-1) + 2  # only the one in flight may be there as well
    assert {id for id in range(len(batches) * BATCH) if id % BATCH} <= ids
    assert not ids & {batch * BATCH for action, batch in acknowledged if action == "delete"}
    return len(batches)


@pytest.mark.parametrize("kills", [2, pytest.param(30, marks=pytest.mark.long)])
def test_sigkill_during_writes_and_compactions(tmp_path, kills):
    annserve.create(tmp_path / "items", DIM)
    acknowledged, chance = [], random.Random(0)
    for kill in range(kills):
        with serving(tmp_path) as api, ThreadPoolExecutor(2) as pool:
            index = annserve.Client(api.server.url).index("items")
            target = len(acknowledged) + 10
            writer = pool.submit(write_until_cut_off, index, check(index, acknowledged), acknowledged)
            eventually(lambda: len(acknowledged) > target or writer.done())  # noqa: B023
            if kill % 2:
                pool.submit(index.compact)
                eventually(lambda: list((tmp_path / "items").glob("draft-*")) or index.version > 1)  # noqa: B023
            time.sleep(chance.uniform(0, 0.05 * kills))
            api.kill()
            writer.result()
        if kill or kills > 2:
            verify(tmp_path / "items")
    check(annserve.open(tmp_path / "items"), acknowledged)


@pytest.mark.parametrize("kills", [1, pytest.param(15, marks=pytest.mark.long)])
def test_sigkill_during_a_build_leaves_the_served_index_whole(pair, tmp_path, kills):
    name, chance = f"rebuilt-{kills}", random.Random(0)
    np.save(tmp_path / "new.npy", np.tile(VECTORS, (30, 1)) + 100)
    for _ in range(kills):
        annserve.build(VECTORS, pair.folder / name)
        command = [sys.executable, "-m", "annserve", "build", tmp_path / "new.npy", "-o", pair.folder / name]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as build:
            while build.poll() is None and not list((pair.folder / name).glob("draft-*")):
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.02 * (kills - 1)))
            build.kill()
        far = pair.ok(f"{name}/search", vector=QUERY)["results"][0]["distance"] > 100
        assert pair.info(name)["rows"] == len(VECTORS) * (30 if far else 1)
        verify(pair.folder / name)


def test_sigterm_finishes_the_request_in_flight_and_exits_cleanly(tmp_path):
    annserve.create(tmp_path / "items", DIM)
    (temporary := tmp_path / ".temporary").mkdir()
    body = json.dumps({"items": [{"id": 1, "vector": QUERY}]}).encode()
    with serving(tmp_path, env={"TMPDIR": str(temporary)}) as api:
        connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=60)
        connection.request("POST", "/indexes/items/upsert", body[:5], {"content-length": len(body)})
        api.get("/healthz")  # by now the server has the first part
        server = psutil.Process(api.server.process.pid)
        server.terminate()
        eventually(lambda: all(each.status != psutil.CONN_LISTEN for each in server.net_connections()))
        connection.send(body[5:])
        assert connection.getresponse().status == 200
        assert api.server.process.wait(30) == 0
    assert len(annserve.open(tmp_path / "items")) == 1
    assert not list(temporary.iterdir())


def test_a_live_index_is_backed_up_and_restored_as_the_docs_say(api, folder, fresh, tmp_path):
    def run(*arguments):
        subprocess.run([sys.executable, "-m", "annserve", *arguments], check=True, capture_output=True)

    api.ok(f"{fresh}/upsert", items=[{"id": "kept", "vector": QUERY}])
    run("backup", folder / fresh, tmp_path / "backup")
    api.ok(f"{fresh}/delete", ids=["kept"])
    api.ok(f"{fresh}/upsert", items=[{"id": "later", "vector": QUERY}])
    run("restore", tmp_path / "backup", folder / fresh, "--discard-writes")
    assert [hit["id"] for hit in api.ok(f"{fresh}/search", vector=QUERY)["results"]] == ["kept"]


@pytest.mark.long
def test_workers_do_not_outlive_a_killed_supervisor(tmp_path):
    with serving(tmp_path, "--workers", "2", env={"TMPDIR": str(tmp_path)}) as api:
        children = psutil.Process(api.server.process.pid).children()
        api.server.process.kill()
        eventually(lambda: all(not each.is_running() or each.status() == "zombie" for each in children))
