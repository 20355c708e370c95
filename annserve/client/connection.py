"""Requests to one server. Its refusals become the errors that a local index would raise."""

import os
import time
from typing import Any

import msgspec
import urllib3

from annserve import errors, wire
from annserve.errors import AnnserveError, InvalidInputError, UnavailableError

# The server has done nothing with a request that it refuses with these, so any request may be sent again.
_BUSY = ("overloaded", "backlogged")

_KIND_OF_CODE = {
    "limit_exceeded": errors.LimitError,
    "body_too_large": errors.LimitError,
    "damaged_index": errors.DamagedIndexError,
}
_KIND_OF_STATUS = {
    400: InvalidInputError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    503: UnavailableError,
}


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidInputError("a server's address starts with http:// or https://", field="url")
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidInputError("a key is printable ASCII", field="api_key")
        self.url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self._pools: dict[int, urllib3.PoolManager] = {}  # by process: a forked child must not share sockets

    def json(
        self, method: str, route: str, body: Any = None, *, answer: Any = Any, patient: bool = False
    ) -> Any:
        try:
            text = None if body is None else msgspec.json.encode(body)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"the request is not JSON: {error}") from None
        data = self._send(method, route, text, {"Content-Type": "application/json"}, patient)
        return msgspec.json.decode(data, type=answer)

    def arrow(self, route: str, body: memoryview) -> bytes:
        return self._send("POST", route, body, dict.fromkeys(("Content-Type", "Accept"), wire.ARROW.decode()))

    def close(self) -> None:
        self._pools.clear()

    def _send(
        self, method: str, route: str, body: Any, headers: dict[str, str], patient: bool = False
    ) -> bytes:
        if (pool := self._pools.get(os.getpid())) is None:
            pool = self._pools[os.getpid()] = urllib3.PoolManager(maxsize=32, retries=False)
        timeout = urllib3.Timeout(connect=min(10, self._timeout), read=None if patient else self._timeout)
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                response = pool.urlopen(
                    method,
                    self.url + route,
                    redirect=False,
                    body=body,
                    headers=self._headers | headers,
                    timeout=timeout,
                )
            except urllib3.exceptions.HTTPError as error:
                raise UnavailableError(f"no answer from {self.url}: {error}", code="unreachable") from None
            if response.status < 300:
                return response.data
            refusal = _refusal(response)
            pause = float(response.headers.get("Retry-After", 1)) if refusal.code in _BUSY else None
            if pause is None or time.monotonic() + pause > deadline:
                raise refusal
            time.sleep(pause)


def _refusal(response: urllib3.BaseHTTPResponse) -> AnnserveError:
    try:
        problem = msgspec.json.decode(response.data)["error"]
        message, code, field = problem["message"], problem["code"], problem["field"]
    except (ValueError, KeyError, TypeError):  # such as a proxy's page
        return UnavailableError(f"HTTP {response.status}, and not from annserve: {response.data[:100]!r}")
    kind = _KIND_OF_CODE.get(code) or _KIND_OF_STATUS.get(response.status, AnnserveError)
    return kind(message, code=code, field=field)
