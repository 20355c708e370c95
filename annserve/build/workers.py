"""Where a build's shards are trained, and with what share of the threads and the memory."""

import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple, Protocol

import msgspec

from annserve import children
from annserve.build import memory
from annserve.build.shard import Task, build_shard
from annserve.errors import LimitError
from annserve.threads import usable_cpus

FEWEST_VALUES_APART = 2**21  # in a shard: a smaller one is trained before a process could start


class Load(NamedTuple):
    """What a build has to do, and to hold in its own process meanwhile."""

    shards: int
    rows: int  # of the largest shard
    dim: int
    method: str
    peak: int  # bytes, before training starts
    held: int  # bytes, all through training

    def training(self, threads: int) -> int:
        return memory.for_training(self.rows, self.dim, self.method, threads)


class Share(NamedTuple):
    """Of each shard that is in training."""

    at_once: int
    threads: int
    needed: int  # bytes, with the process
    spare: int


class Workers(Protocol):
    def share(self, load: Load, threads: int | None, limit: int | None) -> Share:
        """Or a refusal, if the load cannot be kept within the limit."""

    def run(self, tasks: Sequence[Task], share: Share) -> Iterator[str | None]:
        """As each task ends, why it failed, or None."""


def check_limit(needed: int, limit: int | None, advice: str) -> int:
    """The limit, or else the default one, provided that it leaves room for `needed` bytes."""
    allowed = limit or memory.default_limit()
    if needed > allowed:
        cause = "the memory limit is" if limit else "this machine or container has room for"
        raise LimitError(
            f"building this index needs about {memory.in_words(needed)} of working memory, and {cause} "
            f"{memory.in_words(allowed)}; raise --memory-limit (for a compaction, ANNSERVE_MEMORY_LIMIT)"
            + advice,
            code="memory_limit",
            field="memory_limit",
        )
    return allowed


class LocalWorkers:
    """As many processes as the threads and the memory allow. Where that is one, it is this one."""

    def share(self, load: Load, threads: int | None, limit: int | None) -> Share:
        most = threads or usable_cpus()
        own = memory.PROCESS + load.held
        least = max(memory.PROCESS + load.peak, own + load.training(threads or 1))
        advice = ", or split the rows with more --shards" if load.training(1) > own else ""
        room = check_limit(least, limit, advice) - own
        apart = load.rows * load.dim >= FEWEST_VALUES_APART
        for at_once in range(min(load.shards, most) if apart else 0, 1, -1):
            needed = memory.PROCESS + load.training(most // at_once)
            if needed * at_once <= room:
                return Share(at_once, most // at_once, needed, room // at_once - needed)
        most = next(count for count in range(most, 0, -1) if load.training(count) <= room)
        return Share(1, most, own + load.training(most), room - load.training(most))

    def run(self, tasks: Sequence[Task], share: Share) -> Iterator[str | None]:
        if share.at_once == 1:
            for task in tasks:
                build_shard(task)
                yield None
            return
        started: list[subprocess.Popen[str]] = []

        def in_child(task: Task) -> str | None:
            started.append(child := children.start("annserve.build.shard", stdin=subprocess.PIPE))
            _, errors = child.communicate(msgspec.json.encode(task).decode())
            return children.failure(child, errors)

        with ThreadPoolExecutor(share.at_once) as pool:
            try:
                yield from (done.result() for done in as_completed([pool.submit(in_child, t) for t in tasks]))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                for child in started:
                    child.kill()
