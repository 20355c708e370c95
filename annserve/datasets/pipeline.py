"""Batches converted on threads while the next ones are being read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from annserve.datasets.dataset import Block
from annserve.vectors import Place

Batch = TypeVar("Batch", bound=Sized)


def converted(convert: Callable[[Batch, Place], Block], batches: Iterable[Batch]) -> Iterator[Block]:
    """The blocks in order. Only a few batches are under way at once, which bounds the memory."""
    start, running = 0, deque[Future[Block]]()
    with ThreadPoolExecutor(workers := min(pa.cpu_count(), 4)) as pool:
        for batch in batches:
            running.append(pool.submit(convert, batch, rows_from(start)))
            start += len(batch)
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def rows_from(start: int) -> Place:
    return lambda row: f"row {start + row}"
