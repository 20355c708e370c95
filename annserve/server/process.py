"""A real server as a child process on a free loopback port, for demos, benchmarks and tests."""

import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import urllib3

from annserve import children
from annserve.errors import UnavailableError


@dataclass(frozen=True)
class Server:
    url: str
    process: "subprocess.Popen[str]"


@contextmanager
def running(
    path: str | Path,
    *options: str,
    env: Mapping[str, str] | None = None,
    log: IO[str] | None = None,
    timeout: float = 180,
) -> Iterator[Server]:
    """`annserve serve PATH OPTIONS...`, ready on entry and stopped on exit. Its log goes to `log` or stderr.

    The caller's own server settings, such as keys, are not inherited: pass any that you want in `env`.
    """
    inherited = {
        name: value
        for name, value in children.environment().items()
        if not name.startswith("ANNSERVE_") or name == "ANNSERVE_CACHE_DIR"
    }
    command = children.command("annserve", "serve", "--port", "0", *options, "--", str(path))
    with subprocess.Popen(
        command, env=inherited | dict(env or {}), stdout=subprocess.PIPE, stderr=log, text=True
    ) as process:
        try:
            assert process.stdout is not None
            server = Server(process.stdout.readline().rpartition(" ")[2].strip(), process)
            _wait_until_ready(server, time.monotonic() + timeout)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_until_ready(server: Server, deadline: float) -> None:
    while server.url and server.process.poll() is None and (left := deadline - time.monotonic()) > 0:
        try:
            answer = urllib3.request("GET", f"{server.url}/readyz", retries=False, timeout=left)
        except urllib3.exceptions.HTTPError:
            break
        if answer.status == 200:
            return
        if (error := answer.json()["error"])["code"] != "starting":
            raise UnavailableError(error["message"])
        time.sleep(0.02)
    raise UnavailableError("the server did not start; its log says why")
