"""annserve's server beside Chroma and pgvector: the same rows and queries, at equal recall, on loopback.

    python benchmarks/services.py DATA.hdf5 --chroma PATH/bin/chroma --postgres PATH/bin -o services.json

Each service loads on every core. It is then started on one core, with the load generator on another.
It needs Linux, and `psycopg[binary]` in this environment.
"""

import argparse
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import psycopg
import urllib3

import annserve
from annserve import datasets
from annserve.bench import load, machine, results
from annserve.bench.recall import Judge
from annserve.server.process import running
from annserve.threads import spans

K, QUERIES, CONNECTIONS = 10, 2_000, 8
DEGREE, BUILD_BREADTH = 16, 100  # both graphs; Chroma's defaults
BREADTHS = (10, 16, 24, 36, 54, 80, 120, 200, 400)
EFFORTS = (0.2, 0.45, 0.67, 1, 1.4, 2, 2.8, 4, 6, 9)
CPUS = sorted(os.sched_getaffinity(0))


@contextmanager
def pinned(server):
    """Start `server` on the first core, and go on working on the last."""
    os.sched_setaffinity(0, CPUS[:1])
    try:
        with server as started:
            os.sched_setaffinity(0, CPUS[-1:])
            yield started
    finally:
        os.sched_setaffinity(0, CPUS)


@contextmanager
def process(command, ready, **options) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as child:
        try:
            while child.poll() is None:
                with suppress(urllib3.exceptions.HTTPError, psycopg.OperationalError):
                    ready()
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(f"{command[0]} did not start")
            yield
        finally:
            child.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


# A service is a generator: it loads the rows, yields its version, and then yields each search
# setting with a way to connect and a way to read rows from an answer.


def annserve_service(vectors, queries, folder, _):
    annserve.build(vectors, folder / "rows")
    yield machine.version("annserve")
    with pinned(running(folder / "rows", "--read-only")) as server:
        for effort in EFFORTS:
            bodies = [{"vector": query.tolist(), "k": K, "effort": effort} for query in queries]
            yield (
                {"effort": effort},
                load.posting(f"{server.url}/indexes/rows/search", bodies),
                lambda answer: [hit["id"] for hit in msgspec.json.decode(answer)["results"]],
            )


def chroma_service(vectors, queries, folder, program):
    port = free_port()
    api = f"http://127.0.0.1:{port}/api/v2"

    def call(method, url, body=None):
        headers, data = {"Content-Type": "application/json"}, body and msgspec.json.encode(body)
        answer = urllib3.request(method, url, body=data, headers=headers, retries=False, timeout=120)
        if answer.status >= 300:
            raise SystemExit(f"Chroma refused {url}: {answer.data.decode()}")
        return answer.json()

    def server():
        command = [program, "run", "--path", folder, "--host", "127.0.0.1", "--port", str(port)]
        private = os.environ | {"ANONYMIZED_TELEMETRY": "False"}
        return process(command, lambda: call("GET", f"{api}/heartbeat"), env=private)

    with server():
        url = f"{api}/tenants/default_tenant/databases/default_database/collections"
        graph = {"space": "l2", "max_neighbors": DEGREE, "ef_construction": BUILD_BREADTH}
        url += "/" + call("POST", url, {"name": "rows", "configuration": {"hnsw": graph}})["id"]
        for span in spans(len(vectors), 5_000):
            ids = list(map(str, range(span.start, span.stop)))
            call("POST", f"{url}/add", {"ids": ids, "embeddings": vectors[span].tolist()})
    # `chroma --version` numbers the command line, not the release.
    release = "import importlib.metadata as m; print(m.version('chromadb'))"
    yield subprocess.check_output([program.with_name("python"), "-c", release], text=True).strip()
    bodies = [
        {"query_embeddings": [query.tolist()], "n_results": K, "include": ["distances"]} for query in queries
    ]
    for breadth in BREADTHS:
        with pinned(server()):  # a graph that is already loaded keeps its ef_search
            call("PUT", url, {"new_configuration": {"hnsw": {"ef_search": breadth}}})
            call("POST", f"{url}/query", bodies[0])
            yield (
                {"ef_search": breadth},
                load.posting(f"{url}/query", bodies),
                lambda answer: list(map(int, msgspec.json.decode(answer)["ids"][0])),
            )


def pgvector_service(vectors, queries, folder, programs):
    port, password = free_port(), secrets.token_hex(16)
    owner = {"user": "nobody"} if os.getuid() == 0 else {}  # PostgreSQL refuses to run as root
    if owner:
        subprocess.run(["chown", "nobody", folder], check=True)
    (folder / "password").write_text(password)
    setup = [programs / "initdb", "-D", "data", "-U", "bench", "-A", "scram-sha-256", "--pwfile", "password"]
    subprocess.run(setup, check=True, stdout=subprocess.DEVNULL, cwd=folder, **owner)

    def connect():
        address = f"host=127.0.0.1 port={port} user=bench password={password} dbname=postgres"
        return psycopg.connect(address, autocommit=True)

    def server():
        settings = (
            "listen_addresses=127.0.0.1 unix_socket_directories= shared_buffers=1GB maintenance_work_mem=1GB"
        )
        command = [
            programs / "postgres",
            "-D",
            "data",
            "-p",
            str(port),
            *(f"--{s}" for s in settings.split()),
        ]
        return process(command, lambda: connect().close(), cwd=folder, **owner)

    with server(), connect() as db:
        db.execute("CREATE EXTENSION vector")
        db.execute(f"CREATE TABLE items (id int, embedding vector({vectors.shape[1]}) STORAGE PLAIN)")
        with db.cursor().copy("COPY items FROM STDIN") as copy:
            for row, vector in enumerate(vectors):
                copy.write_row((row, msgspec.json.encode(vector.tolist()).decode()))
        graph = f"m = {DEGREE}, ef_construction = {BUILD_BREADTH}"
        db.execute(f"CREATE INDEX ON items USING hnsw (embedding vector_l2_ops) WITH ({graph})")
        db.execute("VACUUM ANALYZE items")
        version = db.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchone()[0]
        version += f" on PostgreSQL {db.info.parameter_status('server_version')}"
    yield version
    texts = [msgspec.json.encode(query.tolist()).decode() for query in queries]
    search = f"SELECT id, embedding <-> %s::vector AS distance FROM items ORDER BY distance LIMIT {K}"

    @contextmanager
    def session():
        with connect() as db:
            db.execute(f"SET hnsw.ef_search = {breadth}; SET enable_seqscan = off")
            yield lambda ticket: db.execute(search, [texts[ticket % len(texts)]], prepare=True).fetchall()

    with pinned(server()):
        for breadth in BREADTHS:
            yield {"ef_search": breadth}, session, lambda answer: [row for row, _ in answer]


def measure(service, judge, seconds):
    """Each connection sends its next request as soon as the last is answered."""
    began = time.perf_counter()
    found = {"version": next(service), "load_seconds": time.perf_counter() - began, "runs": []}
    for params, connect, rows_of in service:
        load.drive(connect, 1e6, seconds / 4, CONNECTIONS)  # to warm it
        busy, alone = (load.drive(connect, 1e6, seconds / 2, count) for count in (CONNECTIONS, 1))
        answers = [(rows_of(answer) + [-1] * K)[:K] for answer in busy.answers[:QUERIES]]
        recall = judge.recall(np.array(answers), K)
        run = {"params": params, "recall": recall.value, "qps": busy.achieved, "single_qps": alone.achieved}
        found["runs"].append(run | {"queries": len(answers)})
        print(run, flush=True)
        if recall.value > 0.993:
            break
    service.close()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="a Euclidean set with queries")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--chroma", type=Path, help="the chroma program, in its virtual environment")
    parser.add_argument("--postgres", type=Path, help="the folder with initdb and postgres")
    parser.add_argument("-o", "--output", type=Path, default=Path("services.json"))
    arguments = parser.parse_args()

    dataset = datasets.read([arguments.data], metric="l2")
    vectors, queries = np.asarray(dataset.vectors[: arguments.rows], np.float32), dataset.queries[:QUERIES]
    judge = Judge.of(vectors, queries, K, dataset.metric)
    found = {"data": dataset.name, "rows": len(vectors), "k": K, "connections": CONNECTIONS}
    found |= {"machine": machine.describe([]), "services": {}}
    for name, service, program in (
        ("annserve", annserve_service, True),
        ("Chroma", chroma_service, arguments.chroma and arguments.chroma.absolute()),
        ("pgvector", pgvector_service, arguments.postgres and arguments.postgres.absolute()),
    ):
        if program:
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                found["services"][name] = measure(
                    service(vectors, queries, Path(folder), program), judge, arguments.seconds
                )
    results.save(found, arguments.output)


if __name__ == "__main__":
    main()
