"""uvicorn's HTTP protocol, with a shortcut into the app for small searches.

ASGI costs a request a task, a scope and two writes, which together outweigh the search. So a search that
arrives whole on an idle connection is offered to `App.quick_search`. That runs the same checks as every
request, and declines whatever fails one or is not known to be quick. uvicorn then reads the bytes as usual.
"""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

_SEARCH = re.compile(rb"POST /indexes/([\w.~%-]+)/search HTTP/1\.1\r\n")
_LONGEST_HEAD = 4096
_NEEDS_UVICORN = {b"transfer-encoding", b"expect", b"upgrade"}


class _Head:
    def __init__(self, name: str) -> None:
        self.name = name
        self.headers: dict[bytes, bytes] = {}
        self.length = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")


@lru_cache(maxsize=1024)  # a client's heads differ only in their length
def _plain_search(text: bytes) -> _Head | None:
    if not (line := _SEARCH.match(text)):
        return None
    head = _Head(unquote(line[1]))
    parser = httptools.HttpRequestParser(head)
    try:
        parser.feed_data(text + b"\r\n\r\n")
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    head.length = int(head.headers.get(b"content-length", 0))
    plain = parser.should_keep_alive() and _NEEDS_UVICORN.isdisjoint(head.headers) and "/" not in head.name
    return head if head.length and plain else None


class Protocol(HttpToolsProtocol):
    app: Any
    _mid_request = False  # uvicorn's parser has read part of one
    _owes_answer = False

    def data_received(self, data: bytes) -> None:
        self._settle()
        idle = not self._mid_request and (self.cycle is None or self.cycle.response_complete)
        if idle and not self.flow.write_paused and (end := data.find(b"\r\n\r\n", 0, _LONGEST_HEAD)) > 0:
            head, body = _plain_search(data[:end]), data[end + 4 :]
            if head and head.length == len(body):
                self._owes_answer = self.app.quick_search(head.name, head.headers, body, self._answer)
        if self._owes_answer:
            self._unset_keepalive_if_required()
        else:
            super().data_received(data)

    def _answer(self, status: int, headers: list[tuple[bytes, bytes]], content: bytes) -> None:
        self._owes_answer = False
        if not self.transport.is_closing():
            lines = [b"%b: %b\r\n" % header for header in self.server_state.default_headers + headers]
            self.transport.write(b"".join((STATUS_LINE[status], *lines, b"\r\n", content)))
            self.on_response_complete()

    def _settle(self) -> None:
        """Answers must leave in order, and before the connection closes."""
        if self._owes_answer:
            self.app.finish_quick_searches()

    def on_message_begin(self) -> None:
        self._mid_request = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._mid_request = False
        super().on_message_complete()

    def eof_received(self) -> None:
        self._settle()

    def shutdown(self) -> None:
        self._settle()
        super().shutdown()
