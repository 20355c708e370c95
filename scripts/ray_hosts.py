"""A Ray head and two workers as separate hosts, with a worker killed in a build or under load.

    python scripts/ray_hosts.py build|serve      needs Linux, root, iproute2 and the extra `ray`

Each host has its own network, process and mount namespaces. They are joined by a bridge that leads nowhere
else, and share only the folder of the index. All of it ends with this script.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import annserve
from annserve.cache import cache_root
from annserve.cluster.connection import connect
from annserve.server.process import running

HEAD = "192.0.2.1"
ADDRESS = f"{HEAD}:6379"
NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ANNSERVE = [sys.executable, "-m", "annserve"]
SMALL = "--object-store-memory=100000000"
PRIVATE = "mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs $RAY_TMPDIR; ip link set lo up"


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def wait_until(condition, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


class Worker:
    def __init__(self, number: int) -> None:
        host = f"192.0.2.{number}"
        script = f"{PRIVATE}; echo; read go; ip addr add {host}/24 dev eth; ip link set eth up; "
        script += 'exec "$@" >/dev/null'
        node = [*ANNSERVE, "node", "--join", ADDRESS, "--host", host, "--cpus", "1", "--", SMALL]
        self.host = psutil.Popen(
            [*NAMESPACES, "sh", "-ec", script, "sh", *node], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.host.stdout.readline()
        self.cable = f"cable{number}"
        shell(f"ip link add {self.cable} up master hub type veth peer name eth netns {self.host.pid}")
        os.write(self.host.stdin.fileno(), b"\n")

    def runs(self, title: str) -> int:
        own = {child.pid for child in self.host.children(recursive=True)}
        processes = (one for one in psutil.process_iter(["cmdline"]) if one.pid in own)
        return sum(title in " ".join(one.info["cmdline"] or []) for one in processes)

    def pull_the_plug(self) -> None:
        """The cable goes first, so that no peer is told."""
        shell(f"ip link set {self.cable} down")
        self.host.kill()
        self.host.wait()


def build(folder: Path, doomed: Worker) -> None:
    started = time.monotonic()
    command = [
        *ANNSERVE,
        "build",
        folder / "rows.npy",
        "-o",
        folder / "docs",
        "--shards",
        "2",
        "--ray",
        ADDRESS,
    ]
    with subprocess.Popen(command) as builder:
        wait_until(lambda: doomed.runs("ray::build_shard") or builder.poll() is not None)
        assert builder.poll() is None, "the build ended before the worker could be killed"
        doomed.pull_the_plug()
    assert builder.returncode == 0
    print(f"built in {time.monotonic() - started:.0f} s, although a worker died in its task")


def serve(folder: Path, queries: np.ndarray, doomed: Worker, survivor: Worker) -> None:
    options = "--ray", ADDRESS, "--replicas", "2", "--deadline", "3"
    with running(folder / "docs", *options) as server, annserve.Client(server.url) as client:
        index, stop, seconds = client.index("docs"), threading.Event(), []
        index.upsert(range(10), queries[:10])
        expected = annserve.open(folder / "docs").search(queries).ids
        keepers = [worker.runs("ray::Keeper") for worker in (doomed, survivor)]
        assert keepers == [2, 2], keepers

        def load() -> None:
            while not stop.is_set():
                started = time.monotonic()
                assert np.array_equal(index.search(queries).ids, expected)
                seconds.append(time.monotonic() - started)

        with ThreadPoolExecutor(2) as pool:
            loads = [pool.submit(load) for _ in range(2)]
            try:
                time.sleep(2)
                doomed.pull_the_plug()
                killed = time.monotonic()
                wait_until(lambda: survivor.runs("ray::Keeper") == 4)
                restarted = time.monotonic() - killed
                time.sleep(4)
            finally:
                stop.set()
        for one in loads:
            one.result()
        print(
            f"{len(seconds):,} batches, none failed or wrong: median {1e3 * np.median(seconds):.0f} ms, "
            f"slowest {max(seconds):.2f} s; the lost actors were restarted after {restarted:.0f} s"
        )
        survivor.pull_the_plug()
        try:
            index.search(queries)
        except annserve.AnnserveError as error:
            print(f"with no worker left: {error.code}: {error}")
        else:
            raise AssertionError("an answer came from nowhere")


def main(stage: str, folder: Path) -> None:
    os.environ["ANNSERVE_CACHE_DIR"] = str(cache_root())  # which HOME would move
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(32), HOME=str(folder), RAY_TMPDIR=str(folder / "tmp"))
    # Ray gives a silent host about a minute. These make it about 10 s.
    os.environ.update(RAY_health_check_period_ms="500", RAY_health_check_timeout_ms="1500")
    os.environ.update(RAY_grpc_client_keepalive_time_ms="5000", RAY_grpc_client_keepalive_timeout_ms="10000")
    (folder / "tmp").mkdir()
    shell(f"{PRIVATE}; ip link add hub up type bridge; ip addr add {HEAD}/24 dev hub")
    head = [*ANNSERVE, "node", "--host", HEAD, "--cpus", "0", "--detach", "--", SMALL]
    subprocess.run(head, stdout=subprocess.DEVNULL, check=True)
    rng, ray = np.random.default_rng(0), connect(ADDRESS)
    np.save(folder / "rows.npy", rng.normal(size=(20_000, 16)).astype(np.float32))
    survivor, doomed = Worker(2), Worker(3)
    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 3)
    if stage == "build":
        build(folder, doomed)
    else:
        annserve.build(folder / "rows.npy", folder / "docs", shards=2)
        serve(folder, rng.normal(size=(20, 16)).astype(np.float32), doomed, survivor)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["build"], ["serve"]):
        sys.exit(__doc__)
    if os.getpid() == 1 and len(sys.argv) > 2:  # inside the head's namespaces
        main(sys.argv[1], Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as shared:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `run` kills the hosts
            sys.exit(subprocess.run([*NAMESPACES, sys.executable, __file__, sys.argv[1], shared]).returncode)
