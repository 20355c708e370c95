"""Every later release must open the index in format1.zip whole. Mend the code, never the archive.

`python tests/storage/test_released_formats.py NAME` writes the same items to NAME.zip in the current format,
to be kept beside it when the format changes.
"""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import annserve

BUILT, DIM = 2100, 8


def vector(name):
    """From a hash, since NumPy's random streams may change between releases."""
    return (np.frombuffer(hashlib.sha256(name.encode()).digest(), "<i4") / 2**31).astype(np.float32)


def item(name, metadata, edition=""):
    return {"id": name, "vector": vector(name + edition), "metadata": metadata}


RICH = {"z": [1, 1.0, True, None], "é": {"name": "Zoë"}, "big": 2**53 + 1, "tags": ["a", "b"]}
ORIGINAL = [item(f"é{n}", RICH if n % 500 == 0 else {"n": n % 7} if n % 3 == 0 else {}) for n in range(BUILT)]
UPSERTED = [item(f"new{n}", {"n": 7}) for n in range(30)] + [item("é1", RICH, edition="replaced")]
RELABELLED = item("é2", {"n": 1.5})
DELETED = ["é3", "é500", "new0"]
LIVE = {one["id"]: one for one in [*ORIGINAL, *UPSERTED, RELABELLED] if one["id"] not in DELETED}
QUERIES = np.array([vector(f"query {n}") for n in range(300)])


def write(path):
    def columns(items):
        return ([one[key] for one in items] for key in ("id", "vector", "metadata"))

    ids, vectors, metadata = columns(ORIGINAL)
    index = annserve.build(np.array(vectors), path, metric="cosine", ids=ids, metadata=metadata)
    index.upsert(*columns(UPSERTED))
    index.set_metadata([RELABELLED["id"]], [RELABELLED["metadata"]])
    index.delete(DELETED)
    index.close()


@pytest.fixture(params=["format1.zip"])
def index(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / request.param, tmp_path)
    opened = annserve.open(tmp_path)
    yield opened
    opened.close()


def assert_whole(index):
    found = index.list(None, limit=2 * BUILT, include_vectors=True)
    assert [one["id"] for one in found] == sorted(LIVE)
    for one in found + index.get(list(LIVE)):
        assert np.array_equal(one["vector"], LIVE[one["id"]]["vector"])
        assert repr(one["metadata"]) == repr(LIVE[one["id"]]["metadata"])  # 1, 1.0 and True differ
    assert len(index.get([*LIVE, *DELETED])) == len(index) == len(LIVE)


def nearest(names, k):
    rows, queries = np.array([LIVE[name]["vector"] for name in names], float), QUERIES.astype(float)
    rows, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (rows, queries))
    distances = 1 - queries @ rows.T
    return np.array(names)[distances.argsort()[:, :k]], np.sort(distances)[:, :k]


def test_every_item_is_as_it_was_written(index):
    assert_whole(index)
    info = index.info()
    assert (info["method"], info["metric"], info["dim"], info["id_type"]) == (
        "clique",
        "cosine",
        DIM,
        "string",
    )
    assert (info["pending"], info["deleted"]) == (32, 5)


def test_exact_search_finds_the_true_neighbours(index):
    ids, distances = nearest(list(LIVE), 10)
    hits = index.search(QUERIES, k=10, exact=True)
    assert hits.ids.tolist() == ids.tolist()
    assert np.allclose(hits.distances, distances, rtol=0, atol=1e-9)


@pytest.mark.parametrize("k", [1, 10])
def test_the_stored_cliques_and_curves_still_give_the_recall(index, k):
    truth, hits = nearest(list(LIVE), k)[0], index.search(QUERIES, k=k)
    found = sum(len(set(ours) & set(true)) for ours, true in zip(hits.ids, truth, strict=True))
    assert found / truth.size >= 0.93  # 0.95, less the sampling error
    assert set(hits.ids.ravel()) <= set(LIVE)
    causes = {one["cause"] for query in QUERIES for one in index.explain(query, k=k)["rounds"]}
    assert causes == {"woken", "fired"}


@pytest.mark.parametrize(
    ("condition", "keeps"),
    [
        ({"n": {"$gt": 1, "$lte": 7}}, lambda metadata: metadata.get("n", 0) > 1),
        ({"n": {"$exists": False}}, lambda metadata: "n" not in metadata),
        ({"tags": "b", "é.name": "Zoë", "big": 2**53 + 1, "z": True}, lambda metadata: metadata == RICH),
    ],
)
def test_filters_see_built_and_pending_rows(index, condition, keeps):
    names = [name for name, one in LIVE.items() if keeps(one["metadata"])]
    assert index.count(condition) == len(names) > 0
    assert (
        index.search(QUERIES, k=3, filter=condition, exact=True).ids.tolist() == nearest(names, 3)[0].tolist()
    )


def test_it_takes_writes_and_compacts(index):
    index.upsert(["late"], [QUERIES[0]])
    index.compact()
    assert index.search(QUERIES[0], k=1, exact=True).ids[0] == "late"
    assert index.info()["pending"] == 0
    index.delete(["late"])
    assert_whole(index)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        shutil.make_archive(sys.argv[1], "zip", folder)
