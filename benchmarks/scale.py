"""The figures of docs/scale.md. Linux only, since working memory is read from /proc.

scale.py run build FILE -o INDEX --memory-limit 1GB    any annserve command: its time and working memory
scale.py search QUERIES INDEX...                       time a query at recall@10 0.95, and a server's memory
scale.py ray QUERIES INDEX HOST:PORT                   the same shards in Ray actors and in this process
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import annserve
from annserve.bench.curve import speed_at
from annserve.cluster import RayOpener
from annserve.confidence import SLACK
from annserve.datasets import read_queries
from annserve.server.process import running

JUDGED = 1000  # queries whose recall is measured
EFFORTS = (0.5, 0.7, 1.0, 1.4)


def working_memory(pid: int) -> int:
    """Anonymous resident bytes of a process and its children."""
    total = 0
    with suppress(psutil.Error, OSError):
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += 1024 * int(status.partition("RssAnon:")[2].partition("kB")[0] or 0)
    return total


def run(*arguments: str) -> None:
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "annserve", *arguments]) as command:
        while command.poll() is None:
            peak = max(peak, working_memory(command.pid))
            time.sleep(0.02)
    print(f"{time.perf_counter() - started:.1f} s, at most {peak / 1e6:.0f} MB of working memory")
    sys.exit(command.returncode)


def in_turns(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """Each work's median seconds. They take turns, so that all meet the same machine."""
    seconds: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, seconds, strict=True):
            started = time.perf_counter()
            work()
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in seconds]


def one_by_one(index: annserve.Index, queries: np.ndarray, **options: float) -> None:
    for query in queries:
        index.search(query, **options)


def search(queries_file: str, *paths: str) -> None:
    queries = read_queries(queries_file)
    for path in paths:
        index = annserve.open(path)
        radii = index.search(queries[:JUDGED], exact=True).distances[:, -1:] * (1 + SLACK)
        recalls = [(index.search(queries[:JUDGED], effort=e).distances <= radii).mean() for e in EFFORTS]
        print(f"{path}: {len(index):,} rows; recall@10 {recalls[EFFORTS.index(1.0)]:.3f} by default")
        for name, work in (("in one batch", index.search), ("one by one", partial(one_by_one, index))):
            seconds = in_turns([partial(work, queries, effort=e, threads=1) for e in EFFORTS], 3)
            curve = [(recall, len(queries) / own) for recall, own in zip(recalls, seconds, strict=True)]
            at_target = f"{1e6 / speed:.1f} µs" if (speed := speed_at(curve, 0.95)) else "not reached"
            print(f"  {name}: {1e6 / curve[EFFORTS.index(1.0)][1]:.1f} µs by default, at 0.95 {at_target}")
        with running(path) as server, annserve.Client(server.url) as client:
            client.index(Path(path).name).search(queries)
            print(f"  a server has {working_memory(server.process.pid) / 1e6:.0f} MB of working memory")


def ray(queries_file: str, path: str, address: str) -> None:
    queries, here, there = read_queries(queries_file), annserve.open(path), RayOpener(address)(path)
    assert np.array_equal(here.search(queries).ids, there.search(queries).ids)
    for size in (1, 100, 1000, 10_000):
        batches = queries[: 200 * size].reshape(-1, size, queries.shape[1])
        local, remote = in_turns([partial(one_by_one, index, batches) for index in (here, there)], 7)
        print(
            f"batches of {size:,}: {1e3 * local / len(batches):.2f} ms in one process, "
            f"{1e3 * remote / len(batches):.2f} ms through Ray ({local / remote:.0%} of the speed)"
        )


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"run": run, "search": search, "ray": ray}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
