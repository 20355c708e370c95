"""A real Ray head on loopback, started as users start it."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from annserve.cache import cache_root
from annserve.cluster.connection import connect


class Cluster(NamedTuple):
    address: str
    head: psutil.Process
    home: Path

    def keepers(self):
        found = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.Error):
                if "ray::Keeper" in " ".join(process.cmdline()):
                    found.append(process)
        return found


@pytest.fixture(scope="package")
def cluster():
    if find_spec("ray") is None:
        pytest.skip("needs the extra `ray`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    before = dict(os.environ)
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short: it holds Unix sockets
        options = [f"--port={port}", f"--temp-dir={home}", "--object-store-memory=100000000"]
        own = {"HOME": home, "ANNSERVE_CACHE_DIR": str(cache_root()), "PYTHONUNBUFFERED": "1"}
        own["PYTHONPATH"] = str(Path(__file__).with_name("fence"))
        head = psutil.Popen(
            [sys.executable, "-m", "annserve", "node", "--cpus", "2", "--", *options],
            env=os.environ | own,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            assert any("--block" in line for line in head.stdout), "Ray did not start"
            ray = connect(address := f"127.0.0.1:{port}")
            yield Cluster(address, head, Path(home))
            ray.shutdown()
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [head, *head.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            head.communicate()
            os.environ.clear()
            os.environ.update(before)
