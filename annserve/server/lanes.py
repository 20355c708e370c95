"""Where requests run: on the event loop when known to be quick, otherwise in bounded pools of threads.

Each kind of work has its own pool, so a queue of big batches or writes never stands before a small query.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from annserve.errors import UnavailableError

Result = TypeVar("Result")
GroupWork = Callable[[list[Any]], list[Any]]  # gives a result for each item, and never raises
Done = Callable[[Any, Any], None]  # takes an item and its result

TURN_SECONDS = 0.02
KINDS_KEPT = 256


class Lane:
    def __init__(self, name: str, threads: int, queue: int) -> None:
        self._name = name
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._room = threads + queue  # only the event loop touches it

    async def run(self, work: Callable[..., Result], *arguments: object) -> Result:
        if not self._room:
            raise UnavailableError(f"too many {self._name} are waiting; try again shortly", code="overloaded")
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)
        finally:
            self._room += 1

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class LoopLane:
    """Quick work, on the event loop. What arrives in one turn with the same key is done in one call."""

    def __init__(self) -> None:
        self._groups: dict[tuple[GroupWork, Hashable], list[tuple[Any, Done]]] = {}
        self._booked = 0.0

    def take(self, work: GroupWork, key: Hashable, item: object, seconds: float, done: Done) -> bool:
        """False if this turn is full: the loop's own queue has no bound, so the rest must go to a pool."""
        if self._booked + seconds > TURN_SECONDS:
            return False
        self._booked += seconds
        if not self._groups:
            asyncio.get_running_loop().call_soon(self.finish_turn)
        self._groups.setdefault((work, key), []).append((item, done))
        return True

    def finish_turn(self) -> None:
        groups, self._groups, self._booked = self._groups, {}, 0.0
        for (work, _), waiting in groups.items():
            for (item, done), result in zip(waiting, work([item for item, _ in waiting]), strict=True):
                done(item, result)


class Timings:
    """How long each kind of search last took, for as long as its snapshot is in use."""

    def __init__(self) -> None:
        self._seconds: WeakKeyDictionary[object, dict[Hashable, float]] = WeakKeyDictionary()

    def last(self, snapshot: object, kind: Hashable) -> float | None:
        kinds = self._seconds.get(snapshot)
        return None if kinds is None else kinds.get(kind)

    def record(self, snapshot: object, kind: Hashable, seconds: float) -> None:
        kinds = self._seconds.get(snapshot)
        if kinds is None or len(kinds) > KINDS_KEPT:
            kinds = self._seconds[snapshot] = {}
        kinds[kind] = seconds


class Lanes:
    def __init__(self) -> None:
        self.timings = Timings()
        self.loop = LoopLane()
        self.light = Lane("small requests", threads=8, queue=256)
        self.slow = Lane("slow searches", threads=2, queue=64)
        self.heavy = Lane("large requests", threads=2, queue=32)
        self.writes = Lane("writes", threads=2, queue=64)
        self.compactions = Lane("compactions", threads=2, queue=8)

    def close(self) -> None:
        for lane in (self.light, self.slow, self.heavy, self.writes, self.compactions):
            lane.close()
