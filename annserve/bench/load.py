"""Load on a real server, at fixed arrival rates.

A request is timed from the moment it was due, not from when a connection was free to send it. A
server that falls behind therefore shows the wait that its users would have.
"""

import itertools
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import Barrier
from time import perf_counter, sleep
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
import msgspec
import numpy as np
from numpy.typing import NDArray

from annserve import progress
from annserve.bench import timing
from annserve.bench.problem import Problem
from annserve.bench.results import Load
from annserve.server.process import running
from annserve.threads import spread

RATES = (100, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 32_000)  # requests a second
CONNECTIONS = 16
_TIMEOUT = 10.0

Ask = Callable[[int], Any]  # sends the n-th request and gives its answer, or None for an error
Connect = Callable[[], AbstractContextManager[Ask]]


class Driven(NamedTuple):
    answers: list[Any]  # of the requests that were sent, in order
    waits: NDArray[np.float64]  # seconds from due to answered
    achieved: float  # answers a second


def drive(connect: Connect, rate: float, seconds: float, connections: int = CONNECTIONS) -> Driven:
    """Send the requests that fall due in `seconds`, giving up on any still unsent at twice that."""
    count, tickets, starts = max(1, int(rate * seconds)), itertools.count(), []
    ready = Barrier(connections, lambda: starts.append(perf_counter()), _TIMEOUT)
    answered: dict[int, tuple[Any, float]] = {}

    def send(_: int) -> None:
        with connect() as ask:
            ready.wait()
            while perf_counter() < starts[0] + 2 * seconds and (ticket := next(tickets)) < count:
                if (early := starts[0] + ticket / rate - perf_counter()) > 0:
                    sleep(early)
                answered[ticket] = ask(ticket), perf_counter() - starts[0]

    spread(send, range(connections), connections)
    answers, ends = zip(*(answered[ticket] for ticket in range(len(answered))), strict=True)
    waits = np.array(ends) - np.arange(len(ends)) / rate
    return Driven(list(answers), waits, len(ends) / max(*ends, len(ends) / rate))


class _Reply:
    """What httptools tells of one response."""

    def __init__(self) -> None:
        self.body, self.complete = b"", False

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


def posting(url: str, bodies: list[Any]) -> Connect:
    """Connections that POST the JSON bodies in rotation. An HTTP library would cost more than the search."""
    address = urlsplit(url)
    head = f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
    requests = [
        f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        for body in map(msgspec.json.encode, bodies)
    ]

    @contextmanager
    def connect() -> Iterator[Ask]:
        def ask(ticket: int) -> bytes | None:
            line.sendall(requests[ticket % len(requests)])
            parser = httptools.HttpResponseParser(reply := _Reply())
            while not reply.complete:
                if not (received := line.recv(65_536)):
                    raise ConnectionError("the server closed a connection under load")
                parser.feed_data(received)
            return reply.body if parser.get_status_code() == 200 else None

        with socket.create_connection((address.hostname, address.port), _TIMEOUT) as line:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield ask

    return connect


def serve_and_load(index: Path, problem: Problem) -> list[Load]:
    """The default search at rising rates, until the server cannot keep up."""
    judge, k, seconds = problem.judges()[1], max(problem.settings.ks), problem.settings.point_seconds
    loads = []
    with running(index, "--read-only") as server, progress.step("Loading the server", len(RATES)) as advance:
        bodies = [{"vector": query.tolist(), "k": k} for query in judge.queries]
        connect = posting(f"{server.url}/indexes/{index.name}/search", bodies)
        drive(connect, RATES[1], seconds / 4)  # to warm it
        for rate in RATES:
            answers, waits, achieved = drive(connect, rate, seconds)
            rows = [
                [hit["id"] for hit in msgspec.json.decode(answer)["results"]] if answer else [-1] * k
                for answer in answers[: len(bodies)]
            ]
            errors = answers.count(None)
            loads.append(
                Load(
                    method=index.name,
                    k=k,
                    rate=rate,
                    achieved=achieved,
                    requests=len(answers),
                    errors=errors,
                    kept_up=achieved >= 0.95 * rate and not errors,
                    recall=judge.recall(np.array(rows), k).value,
                    **timing.percentiles_ms(waits),
                )
            )
            advance(1)
            if not loads[-1].kept_up:
                break
    return loads
