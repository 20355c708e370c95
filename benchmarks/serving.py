"""What the HTTP service costs: against a plain FastAPI route, against in-process search, and under load.

    python benchmarks/serving.py photo-sift-128-euclidean.hdf5 WORK_FOLDER [PART...]

The parts are single, batch, stalls, start and writes. The two indexes are built once and kept in WORK_FOLDER.
It needs Linux, two cores and wrk.
"""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import faiss
import numpy as np
from items import seconds

import annserve
from annserve import datasets
from annserve.bench import truth
from annserve.bench.recall import Judge
from annserve.server.process import running

K, RECALL, ROUNDS, SECONDS = 10, 0.95, 3, 3
CORES = sorted(os.sched_getaffinity(0))
SEARCH = "/indexes/items/search"

WRK_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


@contextmanager
def on_core(number):
    """Pins this process, and for good whatever it starts meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [CORES[number]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def plain_server(listener, index_file, ef):
    """What users write today: a pydantic body and faiss HNSW, as a sync route and as an async one."""
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    index, app = faiss.read_index(str(index_file)), FastAPI()
    index.hnsw.efSearch = ef
    faiss.omp_set_num_threads(1)

    class Query(BaseModel):
        vector: list[float]
        k: int = 10

    @app.post("/sync")
    def search(query: Query):
        distances, ids = index.search(np.array([query.vector], np.float32), query.k)
        hits = zip(ids[0].tolist(), distances[0].tolist(), strict=True)
        return {"results": [{"id": id, "distance": distance} for id, distance in hits]}

    @app.post("/async")
    async def search_on_the_loop(query: Query):
        return search(query)

    uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning")).run([listener])


@contextmanager
def in_a_process(target, *arguments):
    process = get_context("spawn").Process(target=target, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def caller(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def call(path, body=None):
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        answer = connection.getresponse()
        data = answer.read()
        assert answer.status == 200, data
        return data

    return call


def repeat_forever(url, path, bodies):
    call = caller(url)
    while bodies:
        for body in bodies:
            call(path, body)


class Benchmark:
    def __init__(self, source, work):
        self.data, self.work = datasets.read(source), Path(work)
        self.queries = np.asarray(self.data.queries, np.float32)
        self.path, self.hnsw_file = self.work / "items", self.work / "hnsw.faiss"
        if not self.path.exists():
            annserve.build(self.data.vectors, self.path, metric=self.data.metric)
        self.index = annserve.open(self.path)

    def body(self, query, **options):
        return json.dumps({"vector": query.tolist(), "k": K, **options})

    def hnsw(self):
        if not self.hnsw_file.exists():
            index = faiss.IndexHNSWFlat(self.index.dim, 32)
            index.hnsw.efConstruction = 100
            index.add(np.asarray(self.data.vectors, np.float32))
            faiss.write_index(index, str(self.hnsw_file))
        return faiss.read_index(str(self.hnsw_file))

    def least(self, settings, search):
        """The first setting that reaches RECALL, and the recall that it gives."""
        rows = np.asarray(self.data.truth[:, :K], np.int64)
        reach = np.sort(truth.distances(self.data.vectors, self.queries, rows, self.data.metric))
        judge = Judge(self.data.vectors, self.queries, self.data.metric, reach)
        low, high = 0, len(settings) - 1
        while low < high:
            middle = (low + high) // 2
            enough = judge.recall(search(settings[middle]), K).value >= RECALL
            low, high = (low, middle) if enough else (middle + 1, high)
        return settings[low], judge.recall(search(settings[low]), K).value

    def wrk(self, url, bodies):
        (self.work / "post.lua").write_text(WRK_SCRIPT)
        (self.work / "bodies.jsonl").write_text("\n".join(bodies))
        command = ["wrk", "-t1", "-c32", f"-d{SECONDS}", "-s", "post.lua", url, "--", "bodies.jsonl"]
        with on_core(1):
            report = subprocess.run(command, cwd=self.work, capture_output=True, text=True, check=True).stdout
        assert not re.search("Non-2xx|Socket errors", report), report
        return float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])

    def single(self):
        """Single JSON queries on 32 connections: the server on one core, wrk on the other."""
        hnsw = self.hnsw()
        ef, their_recall = self.least(
            range(10, 138),
            lambda ef: hnsw.search(self.queries, K, params=faiss.SearchParametersHNSW(efSearch=ef))[1],
        )
        efforts = np.geomspace(0.5, 2, 64).round(3).tolist()
        effort, our_recall = self.least(
            efforts, lambda effort: self.index.search(self.queries, effort=effort).ids
        )
        print(f"recall@{K}: ours {our_recall:.4f} (effort {effort}), HNSW {their_recall:.4f} (efSearch {ef})")
        theirs = [self.body(query) for query in self.queries]
        ours = [self.body(query, effort=effort) for query in self.queries]
        with (
            on_core(0),
            socket.create_server(("127.0.0.1", 0)) as listener,
            in_a_process(plain_server, listener, self.hnsw_file, ef),
            running(self.path) as server,
        ):
            plain = f"http://127.0.0.1:{listener.getsockname()[1]}"
            caller(plain)("/sync", theirs[0])
            contestants = {
                "annserve": (server.url + SEARCH, ours),
                "FastAPI and HNSW, sync route": (f"{plain}/sync", theirs),
                "FastAPI and HNSW, async route": (f"{plain}/async", theirs),
            }
            rates = defaultdict(list)
            for _ in range(ROUNDS):
                for name, contestant in contestants.items():
                    rates[name].append(self.wrk(*contestant))
        for name, each in rates.items():
            ratio = median(rates["annserve"]) / median(each)
            print(
                f"{name}: {median(each):,.0f} a second ({min(each):,.0f} to {max(each):,.0f}), {ratio:.1f}×"
            )

    def batch(self):
        """Arrow batches through annserve.Client, against the same call in process. One thread each."""
        with on_core(0), running(self.path) as server, on_core(1):
            both = self.index, annserve.Client(server.url).index("items")
            for size in (100, 1000, 10_000):
                times = [[], []]
                for start in [*range(0, len(self.queries) - size + 1, size)] * 5:
                    queries = self.queries[start : start + size]
                    for index, taken in zip(both, times, strict=True):
                        taken.append(seconds(index.search, queries, threads=1))
                local, remote = (size / median(taken) for taken in times)
                print(f"{size:,} a batch: {remote:,.0f} a second, {remote / local:.0%} of {local:,.0f}")

    def stalls(self):
        """The latency of small queries and health checks while another client keeps the server busy."""
        many, query = self.queries.tolist(), self.queries[0]
        loads = {
            "nothing else": (SEARCH, []),
            "JSON batches of 10,000": (f"{SEARCH}/batch", [json.dumps({"vectors": many})]),
            "JSON answers of a million hits": (f"{SEARCH}/batch", [json.dumps({"vectors": many, "k": 100})]),
            "exact searches": (SEARCH, [self.body(query, exact=True)]),
            "k = 10,000": (SEARCH, [self.body(query, k=10_000)]),
            "new filters": (SEARCH, [self.body(query, filter={"n": {"$ne": n}}) for n in range(1000)]),
        }
        small = [self.body(query) for query in self.queries[:1000]]
        for name, (path, bodies) in loads.items():
            with running(self.path) as server, in_a_process(repeat_forever, server.url, path, bodies):
                call, searches, checks = caller(server.url), [], []
                time.sleep(1.5)
                for body in small:
                    time.sleep(0.001)
                    searches.append(seconds(call, SEARCH, body))
                    checks.append(seconds(call, "/healthz"))
            figures = (np.percentile(taken, [50, 99, 100]) * 1000 for taken in (searches, checks))
            print("{}: search {:.2f} / {:.2f} / {:.1f}".format(name, *next(figures)), end="; ")
            print("health {:.2f} / {:.2f} / {:.1f} ms (median / p99 / worst)".format(*next(figures)))

    def start(self):
        """From the command to the first answer, with a warm kernel cache."""
        times = []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            with running(self.path) as server:
                caller(server.url)(SEARCH, self.body(self.queries[0]))
                times.append(time.perf_counter() - started)
        print(f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")

    def writes(self):
        """A burst of new rows in Arrow batches. Compaction starts by itself on the way."""
        copy, rows = self.work / "written", len(self.index)
        for size in (1000, 10_000):
            shutil.rmtree(copy, ignore_errors=True)
            self.index.backup(copy)
            vectors = np.asarray(self.data.vectors[: rows // 5], np.float32) + 1
            with running(copy) as server:
                index = annserve.Client(server.url).index("written")
                taken = sum(
                    seconds(index.upsert, np.arange(size) + rows + start, vectors[start : start + size])
                    for start in range(0, len(vectors), size)
                )
                assert len(index) == rows + len(vectors)
            print(f"{len(vectors):,} rows, {size:,} a batch: {len(vectors) / taken:,.0f} a second")
        shutil.rmtree(copy)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    benchmark = Benchmark(*sys.argv[1:3])
    for part in sys.argv[3:] or ["single", "batch", "stalls", "start", "writes"]:
        print(f"\n{getattr(benchmark, part).__doc__}", flush=True)
        getattr(benchmark, part)()
