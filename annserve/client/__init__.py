"""A server's indexes from Python, with the methods of local ones. It loads no kernels."""

from typing import Any, Self

from annserve.client.connection import Connection
from annserve.client.remote_index import RemoteIndex

__all__ = ["Client", "RemoteIndex"]


class Client:
    """Safe to share between threads.

    `timeout` bounds, in seconds, both the wait for an answer and the retries while the server is too busy.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, api_key: str | None = None, timeout: float = 300
    ) -> None:
        self._connection = Connection(url, api_key, timeout)

    def index(self, name: str) -> RemoteIndex:
        """An index that exists."""
        index = RemoteIndex(self._connection, name)
        index.count()
        return index

    def create(self, name: str, dim: int, metric: str = "l2", *, target_recall: float = 0.95) -> RemoteIndex:
        """Make an empty index, ready for writes."""
        index = RemoteIndex(self._connection, name)
        self._connection.json(
            "PUT", index.route, {"dim": dim, "metric": metric, "target_recall": target_recall}
        )
        return index

    def indexes(self) -> list[dict[str, Any]]:
        """The info of every index that is being served."""
        return list(self._connection.json("GET", "/indexes")["indexes"])

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
