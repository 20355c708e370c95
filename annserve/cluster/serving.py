"""An index whose shards are kept in Ray actors. Ids, metadata, filters and writes stay in this process.

Each version has actors of its own, which live for as long as a snapshot of it is in use. A request holds one
snapshot, so it never mixes versions, and a swap waits until the new actors have verified their shards.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from annserve import api
from annserve.cluster.connection import connect, last_line, working_nodes
from annserve.cluster.keeper import Keeper
from annserve.cluster.remote_shard import Inquiry, RemoteShard, Replica
from annserve.errors import AnnserveError, UnavailableError
from annserve.index.index import Index
from annserve.index.shards import Answer, Question, ShardedEngine
from annserve.storage.folder import Folder
from annserve.storage.version import Version

_OPENING_SECONDS = 600  # to start, read and verify a shard, and perhaps compile the kernels
_CALLS_AT_ONCE = 4  # in a keeper, so that a long search does not hold up the short ones


class RayEngine(ShardedEngine):
    def __init__(self, ray: Any, shards: list[RemoteShard], deadline: float) -> None:
        super().__init__(shards)
        self._ray, self._deadline = ray, deadline

    def _ask(
        self, questions: Sequence[Question[Answer]], selections: Sequence[Any], threads: int | None
    ) -> list[Answer]:
        """Of all shards at once. Every one of them answers before the deadline, or this raises."""
        ray, deadline, answers = self._ray, monotonic() + self._deadline, {}
        asked = dict(enumerate(map(Inquiry, self.shards, questions, selections)))
        while asked:
            if monotonic() >= deadline:
                raise self._given_up(asked)
            for inquiry in asked.values():
                inquiry.press()
            calls = {call: number for number, inquiry in asked.items() for call in inquiry.calls}
            seconds = max(0, min(deadline, *(inquiry.next_at for inquiry in asked.values())) - monotonic())
            if not calls:
                sleep(seconds)
            for call in ray.wait([*calls], timeout=seconds)[0]:
                number = calls[call]
                try:
                    answer = ray.get(call, timeout=max(deadline - monotonic(), 0.001))
                except ray.exceptions.RayError as error:
                    asked[number].failed(call, last_line(error))
                    continue
                if isinstance(answer, AnnserveError):
                    raise answer
                if asked[number].is_settled_by(call, answer):
                    answers[number] = answer
                    del asked[number]
        return [answers[number] for number in range(len(answers))]

    def _given_up(self, asked: dict[int, Inquiry]) -> UnavailableError:
        for inquiry in asked.values():
            for call in inquiry.calls:
                self._ray.cancel(call)  # those that have not begun
        number, inquiry = next(iter(asked.items()))
        return UnavailableError(
            f"shard {number} gave no answer within {self._deadline:g} s: {inquiry.cause}",
            code="shard_unavailable",
        )


class _RayIndex(Index):
    def fresh(self) -> None:
        """Any search may wait on the network, so none is fit for an event loop."""


@dataclass(frozen=True)
class RayOpener:
    """Opens indexes with `replicas` actors a shard. A search that takes over `deadline` seconds fails."""

    address: str
    replicas: int = 1
    deadline: float = 10.0

    def __call__(self, path: Path | str, writable: bool = True) -> Index:
        return _RayIndex(Folder(path), api.rebuild, auto_compact=writable, open_engine=self._engine)

    def _engine(self, version: Version) -> RayEngine:
        ray, content = connect(self.address), version.content
        keepers = self._start_keepers(ray, version)
        try:
            facts = ray.get(
                [one.describe.remote() for own in keepers for one in own], timeout=_OPENING_SECONDS
            )
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"a shard did not open: {last_line(error)}", code="shard_unavailable"
            ) from None
        for fact in facts:
            if isinstance(fact, AnnserveError):
                raise fact
        described = zip(keepers, content.shards, facts[:: self.replicas], strict=True)
        shards = [
            RemoteShard([*map(Replica, own)], shard.rows, content.dim, fact) for own, shard, fact in described
        ]
        return RayEngine(ray, shards, self.deadline)

    def _start_keepers(self, ray: Any, version: Version) -> list[list[Any]]:
        """A shard's replicas go to different nodes, as far as there are enough."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes, count = working_nodes(ray), len(version.content.shards)
        homes = [nodes[place % len(nodes)] for place in range(count * self.replicas)]
        crowds = Counter(homes)
        # Next to no CPU, so that a new version's start beside the old one's. With none at all, Ray would
        # place them at random, on the head too.
        actor = ray.remote(
            num_cpus=0.001,
            max_restarts=-1,
            max_concurrency=_CALLS_AT_ONCE,
            enable_task_events=False,  # only Ray's dashboard would read them
        )(Keeper)
        keepers = [
            actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(home.id, soft=True)).remote(
                version, place // self.replicas, max(1, home.cpus // min(crowds[home], count))
            )
            for place, home in enumerate(homes)
        ]
        return [keepers[first : first + self.replicas] for first in range(0, len(keepers), self.replicas)]
