import socket
import subprocess
import sys

import numpy as np
import pytest

import annserve
from annserve import errors, limits
from tests.client.conftest import KEY
from tests.index.contract import IndexContract


class TestRemoteIndex(IndexContract):
    pass


def test_calls_past_the_limits_of_a_request_are_split(create):
    index, count = create(2), limits.BATCH + 500
    vectors = np.arange(count * 2, dtype=np.float32).reshape(count, 2)
    assert index.upsert(np.arange(count), vectors) == count
    assert index.set_metadata(np.arange(count), [{"n": n} for n in range(count)]) == count
    assert [item["metadata"]["n"] for item in index.list(limit=count + 1)] == list(range(count))
    assert np.array_equal([item["vector"] for item in index.get(np.arange(count))], vectors)
    assert index.delete(np.arange(100, count + 100)) == count - 100
    hits = index.search(np.tile(vectors[:100], (105, 1)), k=1)
    assert hits.ids[:, 0].tolist() == [each[0]["n"] for each in hits.metadata] == list(range(100)) * 105
    assert index.search(vectors[:150], k=limits.K).ids.shape == (150, 100)


def test_wide_rows_are_split_by_their_size(create):
    vectors = np.random.default_rng(0).random((520, limits.DIMENSION), np.float32)
    assert vectors.nbytes > limits.BODY_BYTES
    index = create(limits.DIMENSION)
    index.upsert(range(520), vectors)
    assert np.array_equal(index.get([519])[0]["vector"], vectors[519])
    index.drop()


def test_a_bad_row_in_a_late_part_stores_nothing(create):
    index, vectors = create(2, "cosine"), np.ones((limits.BATCH + 1, 2))
    vectors[-1] = 0
    with pytest.raises(errors.InvalidInputError, match="row 10000"):
        index.upsert(range(len(vectors)), vectors)
    assert len(index) == 0


def test_names_are_quoted(client):
    name = "a?b#c %2F 索引"
    client.create(name, 2).upsert(["x"], [[1, 2]])
    assert len(client.index(name)) == 1
    assert name in [info["name"] for info in client.indexes()]
    for name in ("absent", "..", "a/b", ""):
        with pytest.raises(errors.NotFoundError):
            client.index(name)


def test_a_wrong_key_and_an_absent_server_are_named(server):
    with pytest.raises(annserve.AnnserveError, match="does not know that key"):
        annserve.Client(server.url, api_key="wrong").indexes()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(errors.UnavailableError, match=r"no answer from http://127\.0\.0\.1"):
            annserve.Client(f"http://127.0.0.1:{unused.getsockname()[1]}").indexes()
    with pytest.raises(errors.InvalidInputError, match="http://"):
        annserve.Client("127.0.0.1:8000")


def test_it_loads_no_kernels(server):
    script = f"""
import sys, annserve
index = annserve.Client({server.url!r}, api_key={KEY!r}).create("light", 2)
index.upsert([1], [[1, 2]], [{{"a": 1}}])
assert index.search([[1, 2]], filter={{"a": 1}}).ids.tolist() == [[1]]
assert not {{"numba", "faiss", "h5py", "fastapi"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
