"""Real server processes on loopback, and small data for them."""

import time
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import psutil
import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from annserve.server.process import running

ARROW = "application/vnd.apache.arrow.stream"
DIM = 8
VECTORS = np.random.default_rng(0).normal(size=(600, DIM)).astype(np.float32)
IDS = [f"doc-{row:03}" for row in range(len(VECTORS))]
METADATA = [{"row": row, "colour": ["red", "green", "blue"][row % 3]} for row in range(len(VECTORS))]
QUERY = [0.25] * DIM


class Api(httpx.Client):
    def __init__(self, server, **options):
        super().__init__(base_url=server.url, timeout=120, trust_env=False, verify=False, **options)
        self.server = server

    def ok(self, path, **body):
        answer = self.post(f"/indexes/{path}", json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def info(self, name):
        return self.get(f"/indexes/{name}").json()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"annserve_{name}" and labels.items() <= sample.labels.items()
        )

    def kill(self):
        """SIGKILL for the server and for whatever it started, as in a crash of its container."""
        parent = psutil.Process(self.server.process.pid)
        parent.suspend()
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.server.process.wait()


@contextmanager
def serving(path, *options, **settings):
    with running(path, *options, **settings) as server, Api(server) as api:
        yield api


def error_of(answer, status=400):
    assert answer.status_code == status, answer.text
    assert answer.json()["error"].keys() == {"code", "message", "field"}
    return answer.json()["error"]


def nearest(query, k, rows=None):
    """The true rows of VECTORS and their distances."""
    rows = np.arange(len(VECTORS)) if rows is None else np.asarray(rows)
    distances = np.linalg.norm(VECTORS[rows].astype(np.float64) - np.float32(query), axis=1)
    order = np.argsort(distances)[:k]
    return rows[order].tolist(), distances[order]


def stream(columns, metadata=None, **options):
    table = pa.table(columns, metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=1000)
    return sink.getvalue().to_pybytes()


def eventually(look, seconds=90):
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return seen


def damage(index_folder):
    """Flip a byte in the largest array of the newest version."""
    newest = max(index_folder.glob("v*-*"), key=lambda path: int(path.name[1:].partition("-")[0]))
    arrays = [path for path in newest.iterdir() if "sqlite" not in path.name]
    path = max(arrays, key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
