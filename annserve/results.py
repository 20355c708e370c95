"""What a search gives, and the one shape in which the command line and HTTP show it."""

from typing import Any, Protocol, TypedDict, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Id = int | str
Entry = TypeVar("Entry")

NO_METADATA = b"{}"

_decode = msgspec.json.Decoder().decode


class Item(TypedDict, total=False):
    id: Id
    vector: NDArray[np.float32]
    metadata: dict[str, Any]


class Source(Protocol):
    """Whatever knows the rows that a search found."""

    version: int
    has_metadata: bool

    def ids_at(self, rows: NDArray[np.int64]) -> NDArray[Any]: ...
    def metadata_at(self, rows: NDArray[np.int64]) -> list[bytes]: ...
    def vectors_at(self, rows: NDArray[np.int64]) -> NDArray[np.float32]: ...


class Hits:
    """The nearest items, nearest first: arrays of shape (m,) for one query and (n, m) for n queries.

    All but the distances is read on first use, from the index as it was when it was searched.
    """

    __slots__ = ("_ids", "_metadata", "_source", "distances", "rows")

    def __init__(self, source: Source, rows: NDArray[np.int64], distances: NDArray[np.float64]) -> None:
        self._source = source
        self.rows = rows  # which mean something only to the source
        self.distances = distances
        self._ids: NDArray[Any] | None = None
        self._metadata: list[Any] | None = None

    @staticmethod
    def of(
        ids: ArrayLike,
        distances: ArrayLike,
        metadata: list[bytes] | None = None,
        vectors: ArrayLike | None = None,
        version: int = 0,
    ) -> "Hits":
        """Hits that stand alone. `metadata` is flat: the JSON text of each hit, query after query."""
        distances = np.asarray(distances, np.float64)
        rows = np.arange(distances.size).reshape(distances.shape)
        return Hits(_Given(ids, metadata, vectors, version), rows, distances)

    @property
    def ids(self) -> NDArray[Any]:
        """int64, or objects that are str."""
        if self._ids is None:
            self._ids = self._source.ids_at(self.rows)
        return self._ids

    @property
    def metadata(self) -> list[Any]:
        """A dict a hit, in lists nested as `ids` is."""
        if self._metadata is None:
            self._metadata = self._nested(list(map(_decode, self.metadata_json())))
        return self._metadata

    @property
    def vectors(self) -> NDArray[np.float32]:
        """(m, d) or (n, m, d)."""
        vectors = self._source.vectors_at(self.rows.ravel())
        return vectors.reshape(*self.rows.shape, vectors.shape[1])

    @property
    def version(self) -> int:
        return self._source.version

    @property
    def has_metadata(self) -> bool:
        """False only if every hit's metadata is empty."""
        return self._source.has_metadata

    def metadata_json(self) -> list[bytes]:
        """The stored text of each hit's metadata, query after query."""
        return self._source.metadata_at(self.rows.ravel())

    def _nested(self, flat: list[Entry]) -> list[Entry] | list[list[Entry]]:
        if self.rows.ndim == 1:
            return flat
        queries, found = self.rows.shape
        return [flat[query * found : (query + 1) * found] for query in range(queries)]

    def __len__(self) -> int:
        return len(self.distances)

    def __getitem__(self, which: int | slice) -> "Hits":
        """Some queries of a batch, or a slice of one query's hits."""
        if self.rows.ndim == 1 and not isinstance(which, slice):
            raise TypeError("these are one query's hits; read them from .ids, .distances and .metadata")
        return Hits(self._source, self.rows[which], self.distances[which])

    def __repr__(self) -> str:
        return f"Hits(ids={self.ids!r}, distances={self.distances!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Hits.of, (self.ids, self.distances, self.metadata_json(), None, self.version)


class _Given:
    def __init__(
        self, ids: ArrayLike, metadata: list[bytes] | None, vectors: ArrayLike | None, version: int
    ) -> None:
        flat = (ids if isinstance(ids, np.ndarray) else np.array(ids, object)).ravel()
        self._ids = flat.astype(object if len(flat) and isinstance(flat[0], str) else np.int64, copy=False)
        self._metadata = metadata
        self._vectors = vectors
        self.version = version
        self.has_metadata = metadata is not None

    def ids_at(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return self._ids[rows]

    def metadata_at(self, rows: NDArray[np.int64]) -> list[bytes]:
        return [self._metadata[row] if self._metadata else NO_METADATA for row in rows.tolist()]

    def vectors_at(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        if self._vectors is None:
            raise AttributeError("these hits came without their vectors; `get` returns them")
        vectors = np.asarray(self._vectors, np.float32)
        return vectors.reshape(len(self._ids), vectors.shape[-1])[rows]


class Hit(msgspec.Struct, omit_defaults=True, gc=False):
    """One entry of `results`. The metadata goes out as it is stored, unparsed."""

    id: Id
    distance: float
    metadata: msgspec.Raw
    vector: list[float] | None = None


def hit_lists(
    hits: Hits, max_distance: float | None = None, include_vectors: bool = False
) -> list[Hit] | list[list[Hit]]:
    """The `results` of an answer, ready for `msgspec.json.encode`: a list, or a list for each query."""
    columns = [
        hits.ids.ravel().tolist(),
        hits.distances.ravel().tolist(),
        map(msgspec.Raw, hits.metadata_json()),
    ]
    if include_vectors:
        vectors = hits.vectors
        columns.append(vectors.reshape(hits.distances.size, vectors.shape[-1]).tolist())
    lists: list[Any] = hits._nested(list(map(Hit, *columns)))
    if max_distance is None:
        return lists
    kept = (hits.distances <= max_distance).sum(axis=-1).tolist()
    return lists[:kept] if isinstance(kept, int) else [row[:n] for row, n in zip(lists, kept, strict=True)]
