"""Nearest-neighbour search on clique associative memories."""

from annserve.errors import AnnserveError

__all__ = ["AnnserveError"]
