import json

import numpy as np
import pyarrow as pa
import pytest

from tests.server.support import ARROW, DIM, QUERY, VECTORS, error_of, stream


def items(*ids):
    return [
        {"id": id, "vector": VECTORS[row].tolist(), "metadata": {"row": row}} for row, id in enumerate(ids)
    ]


def test_an_index_lives_from_its_creation_to_its_drop(api, folder):
    path, name = "/indexes/índice 索引", "índice 索引"
    made = api.put(path, json={"dim": 2, "metric": "cosine"})
    assert (made.status_code, made.json()["rows"], made.json()["metric"]) == (201, 0, "cosine")
    assert error_of(api.put(path, json={"dim": 2}), 409)["code"] == "index_exists"
    assert api.ok(f"{name}/search", vector=[1, 0])["results"] == []
    assert api.ok(f"{name}/upsert", items=[{"id": "007", "vector": [3, 4]}]) == {"count": 1}
    assert api.ok(f"{name}/get", ids=["007"])["items"] == [{"id": "007", "vector": [3, 4], "metadata": {}}]
    for route, asked in (("get", {"ids": ["007"]}), ("list", {"include_vectors": True})):
        assert api.ok(f"{name}/{route}", encoding="base64", **asked)["items"][0]["vector"] == "AABAQAAAgEA="
    assert api.ok(f"{name}/search", vector=[1, 0])["results"][0]["distance"] == pytest.approx(0.4)
    assert "zero" in error_of(api.post(f"{path}/search", json={"vector": [0, 0]}))["message"]
    assert api.delete(path).status_code == 200
    assert not (folder / name).exists()
    error_of(api.get(path), 404)


def test_large_ids_are_not_rounded(api, fresh):
    ids = [2**53, 2**53 + 1, -(2**63)]
    api.ok(f"{fresh}/upsert", items=items(*ids))
    assert api.ok(f"{fresh}/search", vector=VECTORS[1].tolist(), k=1)["results"][0]["id"] == 2**53 + 1
    assert [item["id"] for item in api.ok(f"{fresh}/get", ids=[5, *ids])["items"]] == ids


@pytest.mark.parametrize(
    "bad",
    [
        {"id": 9, "vector": [1]},
        {"id": 2**63, "vector": QUERY},
        {"id": "text", "vector": QUERY},
        {"id": 9, "vector": QUERY, "metadata": {"text": "x" * 70_000}},
    ],
)
def test_a_batch_with_one_bad_item_stores_nothing(api, fresh, bad):
    error_of(api.post(f"/indexes/{fresh}/upsert", json={"items": [*items(1, 2), bad]}))
    assert api.ok(f"{fresh}/count") == {"count": 0}


def test_metadata_deletes_pages_and_compaction(api, fresh):
    api.ok(f"{fresh}/upsert", items=items(*range(10)))
    assert api.ok(f"{fresh}/set_metadata", ids=[0, 1], metadata=[{"row": 50}, None]) == {"count": 2}
    assert api.ok(f"{fresh}/delete", filter={"row": {"$gte": 8}}) == {"count": 3}
    assert api.ok(f"{fresh}/delete", ids=[2, 99]) == {"count": 1}
    assert api.ok(f"{fresh}/compact") == {"compacted": True}
    assert api.info(fresh)["pending"] == 0
    first = api.ok(f"{fresh}/list", limit=4)
    assert first["items"][:2] == [{"id": 1, "metadata": {}}, {"id": 3, "metadata": {"row": 3}}]
    second = api.ok(f"{fresh}/list", limit=4, after=first["next"])
    assert ([item["id"] for item in second["items"]], second["next"]) == ([6, 7], None)


@pytest.mark.parametrize("metadata", [[{"n": 1}, None], [json.dumps({"n": 1}), None]])
def test_an_arrow_upsert_takes_metadata_as_structs_or_json(api, fresh, metadata):
    vectors = pa.array(VECTORS[:2].tolist(), pa.list_(pa.float32(), DIM))
    body = stream({"id": ["a", "b"], "vector": vectors, "metadata": metadata})
    assert api.post(f"/indexes/{fresh}/upsert", content=body, headers={"content-type": ARROW}).json() == {
        "count": 2
    }
    stored = api.ok(f"{fresh}/get", ids=["a", "b"])["items"]
    assert np.array_equal(np.float32([item["vector"] for item in stored]), VECTORS[:2])
    assert [item["metadata"].get("n") for item in stored] == [1, None]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [1.5]},
        {"id": pa.array([None], pa.int64())},
        {"id": [1], "metadata": ["{"]},
        {"id": [1], "metadata": [3]},
    ],
)
def test_bad_arrow_ids_and_metadata_are_refused(api, fresh, columns):
    body = stream({"vector": [QUERY], **columns})
    error_of(api.post(f"/indexes/{fresh}/upsert", content=body, headers={"content-type": ARROW}))
    assert api.ok(f"{fresh}/count") == {"count": 0}


def test_a_larger_index_is_compacted_by_a_child_before_the_answer(api, fresh):
    body = stream({"id": range(1200), "vector": VECTORS.tolist() * 2})
    api.post(f"/indexes/{fresh}/upsert", content=body, headers={"content-type": ARROW})
    assert api.ok(f"{fresh}/compact") == {"compacted": True}
    assert (api.info(fresh)["rows"], api.info(fresh)["pending"]) == (1200, 0)
    assert api.ok(f"{fresh}/compact") == {"compacted": False}
