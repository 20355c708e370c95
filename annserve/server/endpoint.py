"""The one path that every API request takes: access, limits, validation, a lane, errors and metrics."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Receive, Scope, Send

from annserve import errors, limits, wire
from annserve.errors import AnnserveError, InvalidInputError, LimitError, UnavailableError
from annserve.server import schema
from annserve.server.access import Guard, Right
from annserve.server.bodies import decode, encode
from annserve.server.service import Service

SMALL_BODY = 64 * 2**10  # quick enough to decode on the event loop
HELD_BODIES = 8 * limits.BODY_BYTES  # over all requests at once
SILENCE_SECONDS = 30  # within a body

log = logging.getLogger("annserve")

Reply = tuple[int, bytes, bytes]  # status, media type, body
Headers = list[tuple[bytes, bytes]]


@dataclass(slots=True)
class Call:
    service: Service
    name: str  # of the index, if the route has one
    headers: dict[bytes, bytes]
    started: float
    request: Any = None  # the decoded body
    table: Any = None  # the rows of an Arrow body
    kind: Hashable = None  # of a search: all that decides its cost, but for the query itself
    expected: float | None = None  # the seconds that its kind last took
    snapshot: Any = None  # set when a search runs on the event loop


Handler = Callable[[Call], Reply]


@dataclass(frozen=True)
class Operation:
    """One route. `start` chooses where `handle` runs for a decoded request."""

    route: str  # such as "GET /indexes"
    handle: Handler
    body: type | None
    answer: type
    right: Right
    start: Callable[[Handler, Call], Awaitable[Reply]]
    arrow_options: type | None = None  # what goes with an Arrow body, if the route takes one
    status: int = 200

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def path(self) -> str:
        return self.route.split()[1]


def as_json(value: Any, status: int = 200) -> Reply:
    return status, b"application/json", encode(value)


class Endpoint:
    def __init__(self, operation: Operation, service: Service) -> None:
        self._operation = operation
        self._service = service
        self._guard = Guard(service.settings, operation.right)
        self._route = operation.handle.__name__

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, operation = self._service, self._operation
        call = Call(service, scope["path_params"].get("name", ""), dict(scope["headers"]), perf_counter())
        body: bytes | bytearray = bytearray()
        held = 0
        try:
            self.admit(call)
            if operation.body is not None:
                message = await receive()
                if message.get("more_body", True):
                    body = await self._read_rest(message, receive)
                    held = len(body)
                else:
                    body = message["body"]
            if len(body) > SMALL_BODY:
                large = service.lanes.writes if operation.right is Right.WRITE else service.lanes.heavy
                reply = await large.run(
                    lambda: operation.handle(self.decode(call, body, scope["query_string"]))
                )
            else:
                reply = await operation.start(
                    operation.handle, self.decode(call, body, scope["query_string"])
                )
        except Exception as error:
            reply = failure(error)
        finally:
            service.body_bytes -= held
        status, headers, content = self.finish(call, reply)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    def admit(self, call: Call) -> None:
        self._guard.admit(call.headers)
        _check_size(int(call.headers.get(b"content-length", 0)))

    def finish(self, call: Call, reply: Reply) -> tuple[int, Headers, bytes]:
        status, media_type, content = reply
        # Only real indexes become labels, or requests could add series without end.
        index = call.name if call.name in self._service.catalog.opened else ""
        self._service.metrics.observe(self._route, index, status, perf_counter() - call.started)
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(content))]
        headers += _HEADERS_OF_STATUS.get(status, ())
        return status, headers, content

    async def _read_rest(self, message: Any, receive: Receive) -> bytearray:
        """A body that comes in pieces. It counts against HELD_BODIES until the caller releases it."""
        body = bytearray()
        try:
            while message["type"] == "http.request":
                body += message["body"]
                self._service.body_bytes += len(message["body"])
                _check_size(len(body))
                if self._service.body_bytes > HELD_BODIES and len(body) > SMALL_BODY:
                    raise UnavailableError(
                        "too many large requests at once; try again shortly", code="overloaded"
                    )
                if not message["more_body"]:
                    return body
                try:
                    async with asyncio.timeout(SILENCE_SECONDS):
                        message = await receive()
                except TimeoutError:
                    break
            raise InvalidInputError("the body stopped before its end", code="malformed_body")
        except BaseException:
            self._service.body_bytes -= len(body)
            raise

    def decode(self, call: Call, body: Any, query: bytes = b"") -> Call:
        operation = self._operation
        if operation.body is None:
            return call
        if call.headers.get(b"content-type", b"").startswith(wire.ARROW):
            if operation.arrow_options is None:
                raise InvalidInputError("this route takes JSON; batch searches and upserts take Arrow")
            call.table = wire.read_table(body)
            options = (call.table.schema.metadata or {}).get(b"options", b"{}")
            if query:
                options = encode(decode(options, dict) | _query_options(query))
            call.request = decode(options, operation.arrow_options)
        elif query:
            raise InvalidInputError("with a JSON body, options go in the body and not in the address")
        else:
            call.request = decode(body or b"{}", operation.body)
        return call


def _query_options(query: bytes) -> dict[str, Any]:
    """?k=5&exact=true&filter={...}: each value is JSON."""
    options = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        try:
            options[name] = msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError):
            options[name] = value  # validation then says what it should have been
    return options


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise LimitError(
            f"the body is past the limit of {limits.BODY_BYTES // 2**20} MiB; send it in parts",
            code="body_too_large",
        )


_STATUS_OF_CODE = {"unauthorized": 401, "forbidden": 403, "method_not_allowed": 405, "body_too_large": 413}
_STATUS_OF_KIND = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.DamagedIndexError: 503,
    errors.UnavailableError: 503,
}
_HEADERS_OF_STATUS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


def failure(error: Exception) -> Reply:
    if not isinstance(error, AnnserveError):
        log.error("a request failed", exc_info=error)
        problem = schema.Problem("internal_error", "the server failed; its log has the cause", None)
        return as_json(schema.Failure(problem), 500)
    by_kind = (status for kind, status in _STATUS_OF_KIND.items() if isinstance(error, kind))
    status = _STATUS_OF_CODE.get(error.code) or next(by_kind, 400)
    message = re.sub("[\ud800-\udfff]", "?", str(error))  # a file's name need not be UTF-8
    return as_json(schema.Failure(schema.Problem(error.code, message, error.field)), status)
