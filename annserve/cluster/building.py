"""Shards built as Ray tasks."""

from collections.abc import Iterator, Sequence

from annserve.build import memory
from annserve.build.shard import Task, build_shard
from annserve.build.workers import Load, Share, check_limit
from annserve.cluster.connection import connect, last_line, working_nodes
from annserve.errors import LimitError


class RayWorkers:
    """For `annserve.build(..., workers=)`. The threads and the memory limit then apply to each task."""

    def __init__(self, address: str) -> None:
        self._ray = connect(address)

    def share(self, load: Load, threads: int | None, limit: int | None) -> Share:
        nodes = working_nodes(self._ray)
        # A task asks for no more than the smallest node has, so that it can run anywhere.
        fair = max(1, sum(node.cpus for node in nodes) // load.shards)
        threads = min(threads or fair, *(node.cpus for node in nodes))
        needed, advice = memory.PROCESS + load.training(threads), ", or split the rows with more --shards"
        check_limit(max(memory.PROCESS + load.peak, needed if limit else 0), limit, advice)
        if needed > (most := max(node.memory for node in nodes)):
            raise LimitError(
                f"a shard needs about {memory.in_words(needed)} of working memory, and the largest Ray node "
                f"offers {memory.in_words(most)}; add a larger one{advice}",
                code="memory_limit",
            )
        return Share(load.shards, threads, needed, spare=0)

    def run(self, tasks: Sequence[Task], share: Share) -> Iterator[str | None]:
        ray = self._ray
        cpus = 0.97 * share.threads  # or it would never fit on a node where a keeper has reserved a sliver
        # One call a process, so that its memory goes back to the node.
        as_task = ray.remote(num_cpus=cpus, memory=share.needed, max_calls=1, scheduling_strategy="SPREAD")
        remote = as_task(build_shard)
        running = [remote.remote(task) for task in tasks]
        try:
            while running:
                (done,), running = ray.wait(running)
                try:
                    yield ray.get(done)
                except ray.exceptions.RayError as error:
                    yield last_line(error)
        finally:
            for task in running:
                ray.cancel(task, force=True)
