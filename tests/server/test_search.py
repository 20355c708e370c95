import base64
import json

import numpy as np
import pyarrow as pa
import pytest

from tests.server.support import ARROW, DIM, IDS, METADATA, QUERY, VECTORS, error_of, nearest, stream

BINARY = {"content-type": ARROW, "accept": ARROW}


def ids_of(hits):
    return [hit["id"] for hit in hits]


def test_a_search_gives_ids_distances_and_metadata_on_a_thread_and_on_the_loop(api):
    rows, distances = nearest(QUERY, 10)
    for _ in range(5):
        answer = api.ok("docs/search", vector=QUERY)
        assert answer["results"] == [
            {"id": IDS[row], "distance": pytest.approx(distance), "metadata": METADATA[row]}
            for row, distance in zip(rows, distances, strict=True)
        ]
        assert answer["took_ms"] > 0


def test_k_above_the_row_count_gives_every_row_once(api):
    assert sorted(ids_of(api.ok("bare/search", vector=QUERY, k=10_000)["results"])) == list(
        range(len(VECTORS))
    )


def test_base64_is_the_same_vector(api):
    text = base64.b64encode(np.array(QUERY, "<f4")).decode()
    assert ids_of(api.ok("bare/search", vector=text)["results"]) == nearest(QUERY, 10)[0]


def test_a_filter_applies_inside_the_search(api):
    hits = api.ok("docs/search", vector=QUERY, filter={"colour": "red", "row": {"$gte": 560}})["results"]
    assert ids_of(hits) == [IDS[row] for row in nearest(QUERY, 10, range(561, 600, 3))[0]]


@pytest.mark.parametrize(("name", "ids"), [("docs", IDS), ("bare", range(len(IDS)))])
def test_a_search_by_id_leaves_that_item_out(api, name, ids):
    hits = api.ok(f"{name}/search", id=ids[0], k=3)["results"]
    assert ids_of(hits) == [ids[row] for row in nearest(VECTORS[0], 4)[0][1:]]


def test_a_search_by_an_unknown_id_is_not_found(api):
    assert "nobody" in error_of(api.post("/indexes/docs/search", json={"id": "nobody"}), 404)["message"]


def test_max_distance_trims_and_vectors_come_back_exactly(api):
    rows, distances = nearest(QUERY, 4)
    hits = api.ok("bare/search", vector=QUERY, max_distance=distances[2:].mean(), include_vectors=True)[
        "results"
    ]
    assert ids_of(hits) == rows[:3]
    assert np.array_equal(np.float32([hit["vector"] for hit in hits]), VECTORS[rows[:3]])


@pytest.mark.parametrize("name", ["docs", "bare"])
@pytest.mark.parametrize(
    "options",
    [
        {"k": 7, "filter": {}},
        {"k": 300},
        {"max_distance": 1.5, "include_vectors": True},
        {"filter": {"row": -1}},
    ],
)
def test_json_batches_arrow_batches_and_single_searches_agree(api, name, options):
    queries = (VECTORS[:20] + 0.25).tolist()
    singles = [api.ok(f"{name}/search", vector=query, **options)["results"] for query in queries]
    assert api.ok(f"{name}/search/batch", vectors=queries, **options)["results"] == singles

    address = {key: json.dumps(value) for key, value in options.items()}
    body = stream({"vector": queries})
    answer = api.post(f"/indexes/{name}/search/batch", content=body, params=address, headers=BINARY)
    assert answer.headers["content-type"] == ARROW
    for row, hits in zip(pa.ipc.open_stream(answer.content).read_all().to_pylist(), singles, strict=True):
        row["metadata"] = [json.loads(text) for text in row.get("metadata", ["{}"] * len(hits))]
        assert [dict(zip(row, hit, strict=True)) for hit in zip(*row.values(), strict=True)] == hits


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32(), DIM), pa.list_(pa.float64()), pa.large_list(pa.float32())]
)
def test_an_arrow_body_of_several_batches_may_have_a_json_answer(api, kind):
    queries = np.tile(VECTORS, (3, 1)).tolist()
    body = stream({"vector": pa.array(queries, kind)}, {"options": '{"k": 1}'})
    answer = api.post("/indexes/bare/search/batch", content=body, headers={"content-type": ARROW})
    assert [ids_of(hits) for hits in answer.json()["results"]] == [[row] for row in range(len(VECTORS))] * 3


def test_an_empty_batch_has_an_empty_answer(api):
    assert api.ok("docs/search/batch", vectors=[])["results"] == []
    body = stream({"vector": pa.array([], pa.list_(pa.float32()))})
    answer = api.post("/indexes/docs/search/batch", content=body, headers=BINARY)
    assert len(pa.ipc.open_stream(answer.content).read_all()) == 0


def test_explain_shows_the_rounds_of_the_memory(api):
    story = api.ok("large/explain", id=5, recall=0.8)
    assert story["rounds"][0]["cause"] == "woken"
    assert story["parts"] == sum(len(each["parts"]) for each in story["rounds"])


def test_info_and_health(api):
    info = api.info("docs")
    assert (info["name"], info["rows"], info["dim"], info["metric"]) == ("docs", len(VECTORS), DIM, "l2")
    assert {"docs", "bare", "large"} <= {each["name"] for each in api.get("/indexes").json()["indexes"]}
    assert api.get("/healthz").json() == {"status": "ok"}
    assert api.get("/readyz").json() == {"status": "ready"}
