"""Where requests run: on the event loop when known to be quick, otherwise in bounded pools of threads.

Each kind of work has its own pool, so a queue of big batches or writes never stands before a small query.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakKeyDictionary

from annserve.errors import UnavailableError

Result = TypeVar("Result")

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


class Timings:
    """How long each kind of search last took, for as long as its snapshot is in use."""

    def __init__(self) -> None:
        self._seconds: WeakKeyDictionary[object, dict[int, float]] = WeakKeyDictionary()

    def last(self, snapshot: object, kind: int) -> float | None:
        return self._seconds.get(snapshot, {}).get(kind)

    def record(self, snapshot: object, kind: int, seconds: float) -> None:
        kinds = self._seconds.get(snapshot)
        if kinds is None or len(kinds) > KINDS_KEPT:
            kinds = self._seconds[snapshot] = {}
        kinds[kind] = seconds


class Lanes:
    def __init__(self) -> None:
        self.timings = Timings()
        self.light = Lane("small requests", threads=8, queue=256)
        self.slow = Lane("slow searches", threads=2, queue=64)
        self.heavy = Lane("large requests", threads=2, queue=32)
        self.writes = Lane("writes", threads=2, queue=64)
        self.compactions = Lane("compactions", threads=2, queue=8)
        self._spent = 0.0

    def loop_has_time(self) -> bool:
        """The loop's own queue has no bound, so a turn takes only so much. The rest goes to a lane."""
        return self._spent < TURN_SECONDS

    def charge_loop(self, seconds: float) -> None:
        if not self._spent:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._spent += seconds

    def _next_turn(self) -> None:
        self._spent = 0.0

    def close(self) -> None:
        for lane in (self.light, self.slow, self.heavy, self.writes, self.compactions):
            lane.close()
