"""What an operator can set."""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import annserve
from annserve.errors import InvalidInputError

if TYPE_CHECKING:
    from annserve.index.index import Index


def open_locally(path: Path, writable: bool) -> "Index":
    return annserve.open(path, auto_compact=writable)


@dataclass(frozen=True, kw_only=True)
class Settings:
    path: Path  # an index, or a folder of them
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    read_only: bool = False
    api_key: str | None = field(default=None, repr=False)
    read_key: str | None = field(default=None, repr=False)
    allow_no_key: bool = False
    allowed_hosts: tuple[str, ...] = ()
    # The one way in which the server opens an index. It is pickled for each worker.
    opener: Callable[[Path, bool], "Index"] = open_locally

    def __post_init__(self) -> None:
        if not (self.api_key or self.read_key or self.allow_no_key or _is_loopback(self.host)):
            raise InvalidInputError(
                f"on {self.host!r}, anyone who reaches the port could read and change the indexes; "
                "set ANNSERVE_API_KEY, or pass --allow-no-key if something else guards the port"
            )
        if self.api_key and self.api_key == self.read_key:
            raise InvalidInputError("ANNSERVE_READ_KEY equals ANNSERVE_API_KEY, so readers could write")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
