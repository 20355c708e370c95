"""Which item is in which row, at one moment.

The built rows come first and the pending ones follow. No row ever changes: an upsert adds a row and ends
the life of the id's previous one, and a delete only does the latter.
"""

import copy
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annserve.errors import InvalidInputError
from annserve.index.aliases import Arrays, Mask, Rows
from annserve.index.fields import Fields
from annserve.index.filters import Test
from annserve.index.ids import ABSENT, stored_ids
from annserve.index.pending import Pending
from annserve.index.strings import Strings
from annserve.results import NO_METADATA, Id
from annserve.storage.log import Write
from annserve.storage.manifest import IdType


class Items:
    """Immutable, and safe to share between threads."""

    def __init__(self, arrays: Arrays, built: int, id_type: IdType | None) -> None:
        self.built = built
        self.id_type = id_type
        self.pending = Pending()
        self.deleted = 0  # rows that are no longer live, replaced ones too
        self.live: Mask = np.ones(built, np.bool_)
        self.built_ids = stored_ids(arrays, built)
        self.has_metadata = has_metadata = "metadata.data" in arrays
        self.built_metadata = Strings.stored(arrays, "metadata") if has_metadata else None
        self._fields = Fields(arrays, built) if has_metadata else Fields.of([], built)

    def __len__(self) -> int:
        return len(self.live) - self.deleted

    def after(self, writes: list[Write]) -> Self:
        other = copy.copy(self)
        other.id_type = self.id_type or _id_type(writes[0].ids[0])
        other.has_metadata |= any(text != NO_METADATA for write in writes for text in write.metadata or ())
        earlier: list[int] = []
        for write in writes:
            earlier += other.pending.find(write.ids)
            if write.vectors is not None:
                other.pending = other.pending.extended(write.ids, write.metadata)
        ended = other._rows([id for write in writes for id in write.ids], earlier)
        other.live = np.concatenate([self.live, np.ones(other.pending.count - self.pending.count, np.bool_)])
        other.live[ended[ended != ABSENT]] = False
        other.deleted = len(other.live) - int(np.count_nonzero(other.live))
        return other

    def check_type(self, ids: list[Any], field: str = "id") -> None:
        if ids and self.id_type not in (None, _id_type(ids[0])):
            kind = "integers" if self.id_type == "int64" else "strings"
            raise InvalidInputError(
                f"this index's ids are {kind}, and {ids[0]!r:.60} is not",
                code="id_type_mismatch",
                field=field,
            )

    def find(self, ids: list[Any]) -> Rows:
        """Each id's live row, or ABSENT."""
        self.check_type(ids)
        rows = self._rows(ids, self.pending.find(ids))
        return np.where(self.live[rows], rows, ABSENT) if self.deleted else rows

    def _rows(self, ids: list[Any], pending_positions: list[int]) -> Rows:
        positions = np.array(pending_positions, np.int64)
        rows = np.where(positions == ABSENT, ABSENT, positions + self.built)
        if self.built:
            rest = np.flatnonzero(positions == ABSENT)
            rows[rest] = self.built_ids.find([ids[i] for i in rest.tolist()])
        return rows

    def ids_at(self, rows: Rows) -> NDArray[Any]:
        if self.built and not self.pending.count:
            return self.built_ids.at(rows)
        late = rows >= self.built
        if self.built:
            ids = self.built_ids.at(np.where(late, 0, rows))
        else:
            ids = np.empty(rows.shape, object if self.id_type == "string" else np.int64)
        ids[late] = [self.pending.ids[row - self.built] for row in rows[late].tolist()]
        return ids

    def metadata_at(self, rows: Rows) -> list[bytes]:
        stored, built, late = self.built_metadata, self.built, self.pending.metadata
        if not self.pending.count:
            return [NO_METADATA] * len(rows) if stored is None else stored.take(rows.tolist())
        return [
            late[row - built] if row >= built else NO_METADATA if stored is None else stored[row]
            for row in rows.tolist()
        ]

    def matching(self, test: Test) -> Mask:
        mask = test(self._fields)
        if self.pending.count:
            mask = np.concatenate([mask, *map(test, self.pending.fields())])
        if self.deleted:
            mask &= self.live
        return mask

    def page(self, mask: Mask, limit: int, after: Id | None) -> Rows:
        """The first `limit` rows of the mask, by id, whose ids follow `after`."""
        built = _first(self.built_ids.order, self._built_id, mask, limit, after)
        late = _first(self.pending.order, self.pending.ids.__getitem__, mask[self.built :], limit, after)
        rows = np.concatenate([built, late + self.built])
        return rows[np.argsort(self.ids_at(rows))[:limit]] if len(late) else built

    def _built_id(self, row: int) -> Any:
        return self.built_ids.at(np.array([row])).item()


def _first(
    order: Sequence[int], id_of: Callable[[int], Any], mask: Mask, limit: int, after: Id | None
) -> Rows:
    start = 0 if after is None else bisect_right(order, after, key=id_of)
    size = limit
    while True:  # reads about as far as the page reaches
        piece = order[start : start + size]
        rows = np.arange(piece.start, piece.stop) if isinstance(piece, range) else np.asarray(piece, np.int64)
        rows = rows[mask[rows]]
        if len(rows) >= limit or start + size >= len(order):
            return rows[:limit]
        size *= 4


def _id_type(id: Id) -> IdType:
    return "string" if isinstance(id, str) else "int64"
