"""Work spread over the CPUs that this process may really use."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def usable_cpus() -> int:
    """The CPU count after the affinity mask and any container quota."""
    import joblib

    return int(joblib.cpu_count())


def spread(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """`work` on each item, in order. The threads end with the call, so a later fork is safe.

    The caller is one of them: it is running already, while a new thread may wait long for an idle core.
    """
    if threads == 1:
        return [work(item) for item in items]
    waiting, results = deque(enumerate(items)), {}

    def take_turns() -> None:
        try:
            while turn := _next_of(waiting):
                results[turn[0]] = work(turn[1])
        finally:
            waiting.clear()  # so that a failure or Ctrl-C stops the others too

    with ThreadPoolExecutor(threads - 1) as pool:
        helpers = [pool.submit(take_turns) for _ in range(min(threads, len(waiting)) - 1)]
        take_turns()
    for helper in helpers:
        helper.result()
    return [results[place] for place in range(len(results))]


def _next_of(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def spans(count: int, size: int) -> list[slice]:
    """range(count), cut into pieces of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def chunks(rows: int, width: int, values: int = 2**20) -> list[slice]:
    """Spans of rows that hold about so many values, which keeps their temporary arrays small."""
    return spans(rows, max(1, values // width))
