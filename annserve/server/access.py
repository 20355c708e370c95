"""Who may do what.

With keys, a request needs one. Without keys, the danger is a web page in the operator's browser, which can
reach loopback in two ways: by a cross-site request, which the browser marks, or by pointing its own DNS name
at this address, which shows in the Host header.
"""

import hmac
import ipaddress
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from urllib.parse import urlsplit

from annserve.errors import AnnserveError
from annserve.server.settings import Settings


class Right(Enum):
    NONE = "none"  # health checks, which tell nothing of the data
    READ = "read"
    WRITE = "write"


class Guard:
    def __init__(self, settings: Settings, right: Right) -> None:
        """The check for every route that needs `right`."""
        self._open = right is Right.NONE
        self._writes = right is Right.WRITE
        self._read_only = settings.read_only
        self._api_key = (settings.api_key or "").encode()
        self._read_key = (settings.read_key or "").encode()
        self._names = frozenset(
            name.lower() for name in ("localhost", settings.host, *settings.allowed_hosts)
        )

    def admit(self, headers: Mapping[bytes, bytes]) -> None:
        if self._open:
            return
        if self._api_key or self._read_key:
            self._check_key(headers.get(b"authorization", b""))
        else:
            self._check_site(headers)
        if self._writes and self._read_only:
            raise AnnserveError("this server was started with --read-only", code="forbidden")

    def _check_key(self, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not key:
            raise AnnserveError("send a key: Authorization: Bearer KEY", code="unauthorized")
        if hmac.compare_digest(key, self._api_key):
            return
        if not hmac.compare_digest(key, self._read_key):
            raise AnnserveError("this server does not know that key", code="unauthorized")
        if self._writes:
            raise AnnserveError("that key can only read", code="forbidden")

    def _check_site(self, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"localhost")  # browsers always send one
        if not _is_ours(host, self._names):
            raise AnnserveError(
                "a server without a key answers only to localhost and IP addresses; "
                "add this host name to ANNSERVE_ALLOWED_HOSTS, or set ANNSERVE_API_KEY",
                code="forbidden",
            )
        origin = headers.get(b"origin")
        other_origin = origin is not None and origin.partition(b"://")[2] != host
        if other_origin or headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
            raise AnnserveError("a server without a key refuses requests from other sites", code="forbidden")


@lru_cache(maxsize=64)
def _is_ours(host: bytes, names: frozenset[str]) -> bool:
    """Whether a Host header is one that no stranger's DNS can stand behind."""
    try:
        name = urlsplit("//" + host.decode()).hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
