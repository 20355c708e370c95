"""Several engines that answer as one.

Rows are dealt like cards: each round of N rows gives one to every shard, starting at a shard that a hash of
the round picks. Whatever the order of the input, every shard is then a fair sample of the whole. So the
recall measured on a shard holds for the whole index's queries and filters, and the shards work equally hard.
The deal needs no table, goes on through added rows, and is part of the index format.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from annserve.index.aliases import Mask
from annserve.index.engine import Engine, Selection
from annserve.kernels.structs import Doubles, Floats, Longs
from annserve.storage.version import Version

Answer = TypeVar("Answer")
Question = Callable[[Engine, Selection | None, int | None], Answer]  # the last is the thread count

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def _first_shards(rounds: Longs) -> Longs:
    """Before it is taken modulo N."""
    mixed = rounds.view(np.uint64) * _MIXER
    return np.asarray((mixed ^ mixed >> _HALF) * _MIXER >> _HALF).view(np.int64)


def shards_of(rows: Longs, count: int) -> Longs:
    """Each row's shard. Its row within that shard is its round, `row // count`."""
    return (rows + _first_shards(rows // count)) % count


def whole_rows(own_rows: Longs, shard: int | Longs, count: int) -> Longs:
    return own_rows * count + (shard - _first_shards(own_rows)) % count


def dealt(values: NDArray[Any], first_row: int, count: int) -> list[NDArray[Any]]:
    """Each shard's share of the values of consecutive rows."""
    shards = shards_of(np.arange(first_row, first_row + len(values)), count).astype(np.uint16)
    ends = np.cumsum(np.bincount(shards, minlength=count))
    return np.split(values[np.argsort(shards, kind="stable")], ends[:-1])


class Selections(NamedTuple):
    """One for each shard."""

    shards: Sequence[Any]


class ShardedEngine:
    """Has Engine's interface. Only `_ask` searches the shards, so a subclass may keep them elsewhere."""

    def __init__(self, shards: Sequence[Any]) -> None:
        self.shards = shards
        self.rows: int = sum(shard.rows for shard in shards)
        self.dim: int = shards[0].dim
        self._numbers = np.arange(len(shards))

    def _ask(
        self, questions: Sequence[Question[Answer]], selections: Sequence[Any], threads: int | None
    ) -> list[Answer]:
        """Each shard's answer to its question. They take turns, each with all the threads."""
        asked = zip(questions, self.shards, selections, strict=True)
        return [question(shard, selection, threads) for question, shard, selection in asked]

    def _ask_all(
        self, question: Question[Answer], selection: Selections | None = None, threads: int | None = None
    ) -> list[Answer]:
        count = len(self.shards)
        return self._ask([question] * count, selection.shards if selection else [None] * count, threads)

    def search(
        self,
        queries: Floats,
        k: int,
        recall: float | None = None,
        effort: float | None = None,
        exact: bool = False,
        selection: Selections | None = None,
        threads: int | None = None,
        memory: bool = True,
    ) -> tuple[Longs, Doubles]:
        found = self._ask_all(partial(_search, queries, k, recall, effort, exact, memory), selection, threads)
        own_rows, distances = (np.concatenate(column, axis=-1) for column in zip(*found, strict=True))
        shards = self._numbers.repeat([rows.shape[-1] for rows, _ in found])
        return _nearest(whole_rows(own_rows, shards, len(self.shards)), distances, k)

    def select(self, mask: Mask) -> Selections:
        count, usual = len(self.shards), 2 * np.count_nonzero(mask) > len(mask)
        masks, unusual = np.full((count, -(-len(mask) // count)), usual), np.flatnonzero(mask != usual)
        masks[shards_of(unusual, count), unusual // count] = not usual
        return Selections(
            [shard.select(own[: shard.rows]) for shard, own in zip(self.shards, masks, strict=True)]
        )

    def extended(self, vectors: Floats) -> Self:
        other = copy.copy(self)
        shares = zip(self.shards, dealt(vectors, self.rows, len(self.shards)), strict=True)
        other.shards = [shard.extended(share) if len(share) else shard for shard, share in shares]
        other.rows += len(vectors)
        return other

    def vectors(self, rows: Longs) -> Floats:
        count, found = len(self.shards), np.empty((len(rows), self.dim), np.float32)
        shards = shards_of(rows, count)
        places = [np.flatnonzero(shards == number) for number in range(count)]
        questions = [partial(_vectors, rows[own] // count) for own in places]
        for own, vectors in zip(places, self._ask(questions, [None] * count, None), strict=True):
            found[own] = vectors
        return found

    def explain(
        self,
        query: Floats,
        k: int,
        recall: float | None = None,
        effort: float | None = None,
        selection: Selections | None = None,
        memory: bool = True,
    ) -> dict[str, Any]:
        """The shards' rounds, one shard after another, with the parts numbered through all of them."""
        stories = self._ask_all(partial(_explain, query, k, recall, effort, memory), selection)
        rounds, first = [], 0
        for shard, story in zip(self.shards, stories, strict=True):
            rounds += [one | {"parts": [first + part for part in one["parts"]]} for one in story["rounds"]]
            first += shard.describe()["parts"]
        return _totals(stories, "parts", "measured") | {"rounds": rounds}

    def describe(self) -> dict[str, Any]:
        """Each shard has a curve of its own. They are samples of one set, so the first stands for all."""
        facts = [shard.describe() for shard in self.shards]
        whole: dict[str, Any] = facts[0] | _totals(facts, "anchors", "parts")
        if calibration := whole["calibration"]:
            whole["calibration"] = calibration | {"queries": f"{calibration['queries']}, in the first shard"}
        return whole


OpenEngine = Callable[[Version], Engine | ShardedEngine]


def open_shard(version: Version, number: int) -> Engine:
    return Engine(version.shard_arrays(number), version.content.shards[number].settings)


def open_here(version: Version) -> Engine | ShardedEngine:
    """The version's engine, with every shard in this process."""
    shards = [open_shard(version, number) for number in range(len(version.content.shards))]
    return ShardedEngine(shards) if len(shards) > 1 else shards[0]


def _nearest(rows: Longs, distances: Doubles, k: int) -> tuple[Longs, Doubles]:
    """The first k by distance and then by row, which is how complex numbers sort."""
    pairs = np.empty(rows.shape, np.complex128)
    pairs.real, pairs.imag = distances, rows
    pairs.sort(kind="stable")  # which merges the shards' sorted runs
    return pairs.imag[..., :k].astype(np.int64), pairs.real[..., :k].copy()


def _totals(records: list[dict[str, Any]], *names: str) -> dict[str, Any]:
    return {name: sum(record[name] for record in records) for name in names}


# The questions are plain functions, so that they pickle by name.


def _search(
    queries: Floats,
    k: int,
    recall: float | None,
    effort: float | None,
    exact: bool,
    memory: bool,
    engine: Engine,
    selection: Selection | None,
    threads: int | None,
) -> tuple[Longs, Doubles]:
    return engine.search(queries, k, recall, effort, exact, selection, threads, memory)


def _explain(
    query: Floats,
    k: int,
    recall: float | None,
    effort: float | None,
    memory: bool,
    engine: Engine,
    selection: Selection | None,
    threads: int | None,
) -> dict[str, Any]:
    return engine.explain(query, k, recall, effort, selection, memory)


def _vectors(rows: Longs, engine: Engine, selection: Selection | None, threads: int | None) -> Floats:
    return engine.vectors(rows)
