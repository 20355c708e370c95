"""Nearest-neighbour search on clique associative memories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Python binds a subpackage to its name when it is first imported. Importing it here, before the function of
# the same name, lets the function keep the name whatever is imported later.
import_module("annserve.build")

from annserve.api import build, create, drop, open, restore  # noqa: E402
from annserve.errors import AnnserveError  # noqa: E402

if TYPE_CHECKING:
    from annserve.client import Client
    from annserve.index.index import Index
    from annserve.results import Hits

__all__ = ["AnnserveError", "Client", "Hits", "Index", "build", "create", "drop", "open", "restore"]

_LOADED_ON_USE = {"Client": "annserve.client", "Hits": "annserve.results", "Index": "annserve.index.index"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'annserve' has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name]), name)
