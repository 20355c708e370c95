"""Bad requests get one error shape, which names the cause."""

import http.client
import json

import pyarrow as pa
import pytest

from annserve import limits
from tests.server.support import ARROW, DIM, QUERY, error_of, stream

VECTOR = json.dumps(QUERY)


@pytest.mark.parametrize(
    ("route", "body", "code", "field", "words"),
    [
        ("search", {"vector": QUERY[1:]}, "dimension_mismatch", "vector", "expected 8 values, got 7"),
        ("search", {"vector": []}, "dimension_mismatch", "vector", "got 0"),
        ("search", {"vector": [0] * 16_385}, "limit_exceeded", "vector", "16384"),
        ("search", {"vector": [1e39] * DIM}, "invalid_input", "vector", "float32"),
        ("search", {"vector": [QUERY]}, "invalid_input", "vector[0]", "float"),
        ("search", {"vector": "AAA="}, "invalid_input", "vector", "2 bytes"),
        ("search", {"vector": "not base64"}, "invalid_input", "vector", "base64"),
        ("search", {}, "invalid_input", "vector", "either vector or id"),
        ("search", {"vector": QUERY, "id": "a"}, "invalid_input", "vector", "either vector or id"),
        ("search", {"vector": QUERY, "k": 0}, "invalid_input", "k", ">= 1"),
        ("search", {"vector": QUERY, "k": -1}, "invalid_input", "k", ">= 1"),
        ("search", {"vector": QUERY, "k": 1e17}, "invalid_input", "k", "10,000"),
        ("search", {"vector": QUERY, "k": True}, "invalid_input", "k", "10,000"),
        ("search", {"vector": QUERY, "k": 10_001}, "limit_exceeded", "k", "10000"),
        ("search", {"vector": QUERY, "top_k": 3}, "unknown_field", "top_k", "did you mean k?"),
        ("search", {"vector": QUERY, "limit": 3}, "unknown_field", "limit", "did you mean k?"),
        ("search", {"vector": QUERY, "recal": 0.9}, "unknown_field", "recal", "did you mean recall?"),
        ("search/batch", {"vectors": [QUERY, [1]]}, "dimension_mismatch", "vectors[1]", "got 1"),
        ("search/batch", {"vectors": [[0]] * 10_001}, "limit_exceeded", "vectors", "10000"),
        ("search/batch", {"vectors": [QUERY] * 101, "k": 10_000}, "limit_exceeded", "k", "1,000,000"),
        ("upsert", {"items": [{"id": "a"}]}, "invalid_input", "items[0].vector", "missing"),
        (
            "upsert",
            {"items": [{"payload": {}}]},
            "unknown_field",
            "items[0].payload",
            "did you mean metadata?",
        ),
        ("get", {"ids": ["a"] * 10_001}, "limit_exceeded", "ids", "10000"),
        ("get", {"ids": ["a"], "encoding": "hex"}, "invalid_input", "encoding", "use numbers, base64"),
        ("delete", {}, "invalid_input", "ids", "either ids or filter"),
    ],
)
def test_a_bad_field_is_named(api, route, body, code, field, words):
    error = error_of(api.post(f"/indexes/docs/{route}", json=body))
    assert (error["code"], error["field"]) == (code, field)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"vector": [NaN]}', "NaN"),
        ('{"vector": [1e999]}', "vector"),
        ('{"vector": "AADAfwAAwH8AAMB/AADAfwAAwH8AAMB/AADAfwAAwH8="}', "NaN"),
        ('{"vector": [1, 2', "JSON"),
        (b'{"id": "\xff"}', "UTF-8"),
        ("[]", "object"),
        (f'{{"vector": {VECTOR}, "recall": 0.9, "effort": 2}}', "effort"),
        (f'{{"vector": {VECTOR}, "filter": {{"a": {{"$near": 1}}}}}}', "$near"),
        (f'{{"vector": {VECTOR}, "filter": ' + '{"$not":' * 40 + '{"a":1}' + "}" * 41, "32"),
        (f'{{"vector": {VECTOR}, "filter": ' + '{"$not":' * 50_000 + "1" + "}" * 50_001, "32"),
        ('{"' + "x" * 100_000 + '": 1}', "unknown field"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_gets_a_short_message(api, body, words):
    answer = api.post("/indexes/docs/search", content=body)
    assert words in error_of(answer)["message"]
    assert len(answer.content) < 500


def test_a_body_with_a_byte_order_mark_or_curls_default_type_is_read(api):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    body = f'{{"vector": {VECTOR}}}'.encode("utf-8-sig")
    assert len(api.post("/indexes/docs/search", content=body, headers=headers).json()["results"]) == 10


def test_options_in_the_address_of_a_json_request_are_not_ignored(api):
    assert "body" in error_of(api.post("/indexes/docs/search?k=3", json={"vector": QUERY}))["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "Arrow"),
        (b"not arrow at all", "Arrow"),
        (stream({"vector": [QUERY] * 10})[:-100], "Arrow"),
        (stream({"vector": [QUERY]}, compression="zstd"), "compression"),
        (stream({"vector": pa.array(["a"]).dictionary_encode()}), "dictionaries"),
        (stream({"embedding": [QUERY]}), "got embedding"),
        (stream({"vector": ["a"]}), "lists of numbers"),
        (stream({"vector": [QUERY, None]}), "null"),
        (stream({"vector": [[*QUERY[1:], None]]}), "null"),
        (stream({"vector": [QUERY, QUERY[1:]]}), "row 1: expected 8 values, got 7"),
        (stream({"vector": [[1e39] * DIM]}), "float32"),
        (stream({"vector": [[0.0]] * 10_001}), "10,000"),
        (stream({"vector": [QUERY]}, {"options": '{"top_k": 1}'}), "did you mean k?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_arrow_body_is_refused(api, body, words):
    answer = api.post("/indexes/docs/search/batch", content=body, headers={"content-type": ARROW})
    assert words in error_of(answer)["message"]


def test_a_body_at_the_limit_is_read_and_one_byte_more_is_not(api):
    body = f'{{"vector": {VECTOR}}}'.encode().ljust(limits.BODY_BYTES)
    assert api.post("/indexes/docs/search", content=body).status_code == 200
    without_a_length = iter([body, b" "])
    assert "32 MiB" in error_of(api.post("/indexes/docs/search", content=without_a_length), 413)["message"]


def test_a_stated_length_past_the_limit_is_refused_before_the_body_is_sent(api):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=30)
    connection.request("POST", "/indexes/docs/search", headers={"content-length": limits.BODY_BYTES + 1})
    assert connection.getresponse().status == 413
    connection.close()


def test_unknown_routes_indexes_and_methods_have_the_same_shape(api):
    assert error_of(api.get("/nowhere"), 404)["code"] == "not_found"
    assert error_of(api.get("/static/nothing.js"), 404)["code"] == "not_found"
    assert (
        "'nothing'" in error_of(api.post("/indexes/nothing/search", json={"vector": QUERY}), 404)["message"]
    )
    assert "POST" in error_of(api.get("/indexes/docs/search"), 405)["message"]
    assert api.post("/indexes/docs").headers["allow"] == "DELETE, GET, HEAD, PUT"
