"""Searches that arrive whole skip ASGI and are answered in groups. Nothing else about them may differ."""

import base64
import http.client
import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from tests.server.support import DIM, QUERY, VECTORS, nearest


def request(body, *headers, name="bare"):
    text = json.dumps(body)
    head = [
        f"POST /indexes/{name}/search HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {len(text)}",
        *headers,
    ]
    return "\r\n".join([*head, "", text]).encode()


class Line:
    """A raw connection, on which each `send` is one packet."""

    def __init__(self, api):
        self.socket = socket.create_connection((api.base_url.host, api.base_url.port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send, self.file = self.socket.sendall, self.socket.makefile("rb")

    def answer(self):
        status = int(self.file.readline().split()[1])
        self.headers = http.client.parse_headers(self.file)
        return status, json.loads(self.file.read(int(self.headers["content-length"])))

    def ids(self):
        return [hit["id"] for hit in self.answer()[1]["results"]]

    def close(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(api, *headers):
            line = Line(api)
            stack.callback(line.close)
            for _ in range(3):  # until the server has seen that this kind of search is quick
                line.send(request({"vector": QUERY}, *headers))
                assert line.ids() == nearest(QUERY, 10)[0]
            return line

        yield connect


def test_each_search_of_a_crowd_gets_its_own_answer_or_its_own_error(api, connect):
    lines = [connect(api) for _ in range(24)]
    bad = {3: QUERY[1:], 7: base64.b64encode(np.full(DIM, np.nan, "<f4")).decode(), 10: [1e39] * DIM}
    counted = api.metric("request_seconds_count", index="bare", route="search")
    for turn in range(10):
        for number, line in enumerate(lines):
            vector = bad[number] if turn % 2 and number in bad else VECTORS[turn + number].tolist()
            line.send(request({"vector": vector, "k": 10 - number % 2}))
        for number, line in enumerate(lines):
            if turn % 2 and number in bad:
                status, answer = line.answer()
                assert (status, answer["error"]["field"]) == (400, "vector")
            else:
                assert line.ids() == nearest(VECTORS[turn + number], 10 - number % 2)[0]
    assert api.metric("request_seconds_count", index="bare", route="search") == counted + 240


def test_pipelined_answers_keep_their_order(api, connect):
    line = connect(api)
    for row in range(60):
        line.send(request({"vector": VECTORS[row].tolist(), "k": 10 if row % 7 else 400 + row}))
    assert [line.ids()[0] for _ in range(60)] == list(range(60))


def test_a_body_that_looks_like_a_search_stays_a_body(api, connect):
    line, inner = connect(api), request({"vector": QUERY})
    line.send(b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(inner))
    assert line.answer()[0] == 404
    line.send(inner)
    api.get("/healthz")
    line.send(request({"vector": VECTORS[5].tolist()}))
    assert line.ids()[0] == 5


def test_connection_close_is_honoured(api, connect):
    line = connect(api)
    assert sorted(line.headers) == ["content-length", "content-type", "date"]
    line.send(request({"vector": QUERY}, "Connection: close"))
    assert (len(line.ids()), line.file.read()) == (10, b"")


def test_access_is_checked_for_every_search(api, keyed, connect):
    with_key, without = connect(keyed, "Authorization: Bearer read-secret"), connect(api)
    for line, header, status in [
        (with_key, "Accept: */*", 401),
        (with_key, "Authorization: Bearer wrong", 401),
        (without, "Origin: https://site.example", 403),
    ]:
        line.send(request({"vector": QUERY}, header))
        assert line.answer()[0] == status
