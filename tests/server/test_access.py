import http.client
import json
import subprocess
import sys
from pathlib import Path

import pytest

import annserve
from annserve.server.access import Right
from annserve.server.routes import OPERATIONS
from annserve.server.settings import Settings
from tests.server.support import QUERY, VECTORS, error_of, serving

GUARDED = [operation for operation in OPERATIONS if operation.right is not Right.NONE]
WRITES = {"create", "drop", "upsert", "set_metadata", "delete", "compact"}


def send(api, operation, name="absent", **headers):
    return api.request(operation.method, operation.path.format(name=name), headers=headers)


def test_only_health_checks_are_open(keyed):
    assert {each.path for each in OPERATIONS} - {each.path for each in GUARDED} == {"/healthz", "/readyz"}
    assert keyed.get("/healthz").status_code == keyed.get("/readyz").status_code == 200


@pytest.mark.parametrize("operation", GUARDED, ids=lambda operation: operation.handle.__name__)
def test_each_route_needs_the_right_key(keyed, operation):
    for wrong in ({}, {"authorization": "Bearer"}, {"authorization": "Bearer write-secre"}):
        answer = send(keyed, operation, **wrong)
        assert error_of(answer, 401)["code"] == "unauthorized"
        assert answer.headers["www-authenticate"] == "Bearer"
    as_reader = send(keyed, operation, authorization="Bearer read-secret")
    assert (as_reader.status_code == 403) == (operation.handle.__name__ in WRITES)
    assert as_reader.status_code != 401
    assert send(keyed, operation, authorization="bearer write-secret").status_code in (200, 400, 404)


def test_keys_stay_out_of_the_log_and_the_answers(keyed):
    for key in ("write-secret", "read-secret", "wrong-secret"):
        answer = keyed.post("/indexes/docs/search", content="{", headers={"authorization": f"Bearer {key}"})
        assert "secret" not in answer.text
    assert "serving version" in keyed.log.read_text()
    assert "secret" not in keyed.log.read_text()
    assert "secret" not in repr(Settings(path=Path(), api_key="secret", read_key="other-secret"))


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"host": "site.example", "origin": "http://site.example"},
        {"host": "127.0.0.1.site.example"},
    ],
    ids=str,
)
def test_another_sites_page_cannot_use_a_keyless_server(api, headers):
    for operation in GUARDED:
        answer = send(api, operation, **headers)
        assert error_of(answer, 403)["code"] == "forbidden"
        assert "access-control-allow-origin" not in answer.headers


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_its_own_pages_can(api, host):
    assert api.get("/indexes", headers={"host": host, "origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "box.example"])
def test_beyond_loopback_it_needs_a_key_or_to_be_told(host):
    with pytest.raises(annserve.AnnserveError, match="ANNSERVE_API_KEY"):
        Settings(path=Path(), host=host)
    Settings(path=Path(), host=host, api_key="k")
    Settings(path=Path(), host=host, allow_no_key=True)


def test_a_name_never_leaves_the_folder(api, folder):
    outside = folder.parent / "outside"
    annserve.build(VECTORS, outside)
    (folder / "link").symlink_to(outside)
    before = sorted(folder.parent.iterdir()), sorted(folder.iterdir())
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port)  # sends a path as it is
    for name in [
        "..",
        "%2e%2e",
        ".",
        "..%2Foutside",
        "..%5Coutside",
        "../outside",
        "link",
        "a%00b",
        "x" * 300,
    ]:
        for method in ("GET", "PUT", "DELETE"):
            connection.request(
                method, f"/indexes/{name}", json.dumps({"dim": 2}) if method == "PUT" else None
            )
            answer = connection.getresponse()
            assert (answer.status, "error" in json.load(answer)) in [(400, True), (404, True)], name
    connection.close()
    assert (sorted(folder.parent.iterdir()), sorted(folder.iterdir())) == before
    assert len(annserve.open(outside)) == len(VECTORS)


def test_a_folder_that_is_not_an_index_is_neither_replaced_nor_dropped(api, folder):
    (folder / "notes").mkdir()
    (folder / "notes" / "mine.txt").write_text("mine")
    error_of(api.put("/indexes/notes", json={"dim": 2}), 409)
    error_of(api.delete("/indexes/notes"), 404)
    assert (folder / "notes" / "mine.txt").read_text() == "mine"


def test_one_index_served_read_only_shows_no_neighbour_and_takes_no_write(folder):
    with serving(folder / "docs", "--read-only", env={"ANNSERVE_ALLOWED_HOSTS": "a.test, b.test"}) as api:
        assert len(api.ok("docs/search", vector=QUERY)["results"]) == 10
        listed = api.get("/indexes", headers={"host": "b.test:80"}).json()["indexes"]
        assert [info["name"] for info in listed] == ["docs"]
        error_of(api.get("/indexes/bare"), 404)
        for operation in GUARDED:
            if operation.handle.__name__ in WRITES:
                assert "--read-only" in error_of(send(api, operation, "docs"), 403)["message"]


def test_a_mistake_at_the_start_is_one_line(api, folder):
    for arguments, words in [
        ([folder / "typo"], "not a folder"),
        ([folder, "--port", api.base_url.port], "in use"),
    ]:
        command = [sys.executable, "-m", "annserve", "serve", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert words in done.stderr
