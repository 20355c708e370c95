import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from typer.testing import CliRunner

from annserve import AnnserveError, datasets
from annserve.cli import app
from annserve.datasets import catalog


def npy(rows):
    np.save(file := io.BytesIO(), rows)
    return file.getvalue()


@pytest.fixture
def publish(monkeypatch, tmp_path):
    """Put a set named `tiny` on a local server, which like the real one refuses Python's User-Agent."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = None if "python" in self.headers["User-Agent"].lower() else files.pop(self.path, None)
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

    def publish(name, content, served=None):
        files[f"/{name}"] = served or content
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        entry = catalog.Entry("a test", url, f"sha256:{hashlib.sha256(content).hexdigest()}")
        monkeypatch.setitem(catalog.CATALOG, "tiny", entry)
        return server

    monkeypatch.setenv("ANNSERVE_DATASETS", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield publish
        server.shutdown()


def test_a_name_is_downloaded_once(publish):
    publish("t.npy", npy([[1, 2]]))
    for _ in range(2):  # the server gives each file once
        data = datasets.read("tiny")
        assert (data.name, data.vectors.tolist()) == ("tiny", [[1, 2]])


def test_an_archive_is_unpacked_into_a_set(publish):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for role, content in {"base": npy([[1.0]]), "query": npy([[2.0]]), "groundtruth": npy([[0]])}.items():
            member = tarfile.TarInfo(f"t/t_{role}.npy")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    publish("t.tar.gz", packed.getvalue())
    data = datasets.read("tiny")
    assert (data.vectors.tolist(), data.queries.tolist(), data.truth.tolist()) == ([[1]], [[2]], [[0]])


def test_a_wrong_download_is_not_kept(publish, tmp_path):
    publish("t.npy", npy([[1, 2]]), served=npy([[1, 3]]))
    with pytest.raises(AnnserveError, match="wrong checksum"):
        catalog.fetch("tiny")
    assert not list(tmp_path.iterdir())


def test_offline_it_says_where_to_put_the_file_and_checks_that(publish, write, tmp_path):
    server = publish("t.npy", npy([[1, 2]]))
    server.shutdown()
    server.server_close()
    with pytest.raises(AnnserveError, match=f"put it at {tmp_path / 't.npy'}"):
        datasets.read("tiny")
    path = write("t.npy", "the user's own")
    with pytest.raises(AnnserveError, match="checksum differs"):
        datasets.read("tiny")
    assert path.read_text() == "the user's own"
    write("t.npy", npy([[1, 2]]))
    assert datasets.read("tiny").vectors.tolist() == [[1, 2]]


def test_the_commands_list_and_fetch(publish, tmp_path):
    publish("t.npy", npy([[1, 2]]))
    run = CliRunner().invoke
    assert "tiny           to fetch" in run(app, ["datasets", "list"]).stdout
    assert run(app, ["datasets", "fetch", "tiny"]).stdout.strip() == str(tmp_path / "t.npy")
    assert "tiny           here" in run(app, ["datasets", "list"]).stdout
    assert "sift1m" in str(run(app, ["datasets", "fetch", "sift"]).exception)


def test_the_sample_is_small_and_its_queries_are_held_out():
    data = datasets.read("sample")
    assert catalog.SAMPLE.stat().st_size <= 3_000_000
    assert catalog.CATALOG["sample"].about.startswith("{:,} × {}".format(*data.vectors.shape))
    rows = np.concatenate([data.vectors, data.queries.astype(np.uint8)])
    assert len(set(map(bytes, rows))) == len(data.vectors) + 1000
