"""The asker's side of a shard that is kept in actors, and one question's way to an answer from it."""

import copy
import itertools
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

import numpy as np

from annserve.cluster.keeper import Lacking, Update
from annserve.index.aliases import Mask
from annserve.kernels.structs import Bytes, Floats

PATIENCE = 0.5  # seconds without an answer, before the next replica is asked too
_RETRY_AFTER = 0.1  # seconds, once every replica has failed
_SHUNNED_FOR = 5.0  # seconds, in which a replica that failed or was overtaken is asked last

_view_numbers = itertools.count()


@dataclass(frozen=True)
class View:
    """A selection. Keepers know it by its number."""

    mask: Bytes | None = None
    number: int = field(default_factory=_view_numbers.__next__)


@dataclass(eq=False)
class Replica:
    keeper: Any  # an actor's handle. Ray ends the actor when the last one goes
    shunned_until: float = 0.0


class RemoteShard:
    """What ShardedEngine needs of a shard at one moment. None of it calls an actor."""

    def __init__(self, replicas: list[Replica], rows: int, dim: int, facts: dict[str, Any]) -> None:
        self.rows, self.dim = rows, dim
        self.everything = View()
        self._replicas, self._facts = replicas, facts
        self._added: list[Floats] = []
        self._turns = itertools.count()

    def describe(self) -> dict[str, Any]:
        return self._facts

    def select(self, mask: Mask) -> View:
        return View(np.packbits(mask))

    def extended(self, vectors: Floats) -> Self:
        other = copy.copy(self)
        other.rows, other.everything = self.rows + len(vectors), View()
        other._added = added = [*self._added, vectors]
        while len(added) > 1 and len(added[-2]) <= 2 * len(added[-1]):  # so that the pieces stay few
            added[-2:] = [np.concatenate(added[-2:])]
        return other

    def update(self, view: View, held: int) -> Update:
        """For a keeper that has `held` rows."""
        latest, wanted = [np.empty((0, self.dim), np.float32)], self.rows - held
        for piece in reversed(self._added):
            if wanted > 0:
                latest.insert(0, piece[-wanted:])
                wanted -= len(piece)
        return Update(self.rows, np.concatenate(latest), view.mask)

    def in_turn(self) -> list[Replica]:
        first, now = next(self._turns) % len(self._replicas), monotonic()
        rotated = self._replicas[first:] + self._replicas[:first]
        return sorted(rotated, key=lambda replica: replica.shunned_until > now)


class Inquiry:
    """Asks one replica, and another whenever that fails or is slow. The first answer counts."""

    def __init__(self, shard: RemoteShard, question: Any, view: View | None) -> None:
        self.calls: dict[Any, Replica] = {}  # in flight
        self.next_at = 0.0  # when to ask one more replica
        self.cause = "it did not answer in time"
        self._shard, self._question, self._view = shard, question, view or shard.everything
        self._replicas = shard.in_turn()
        self._idle = self._replicas.copy()

    def press(self) -> None:
        """Ask one more replica, if it is time."""
        if (now := monotonic()) >= self.next_at:
            self.next_at = now + PATIENCE
            if self._idle:
                self._call(self._idle.pop(0), None)

    def failed(self, call: Any, cause: str) -> None:
        replica, now = self.calls.pop(call), monotonic()
        replica.shunned_until, self.cause = now + _SHUNNED_FOR, cause
        untried = bool(self._idle) and self._idle[0].shunned_until < now
        self.next_at = now if untried else now + _RETRY_AFTER
        self._idle.append(replica)

    def is_settled_by(self, call: Any, answer: Any) -> bool:
        replica = self.calls.pop(call)
        if isinstance(answer, Lacking):
            self._call(replica, self._shard.update(self._view, answer.rows))
            return False
        for earlier in self._replicas[: self._replicas.index(replica)]:
            earlier.shunned_until = monotonic() + _SHUNNED_FOR
        return True

    def _call(self, replica: Replica, update: Update | None) -> None:
        self.calls[replica.keeper.answer.remote(self._question, self._view.number, update)] = replica
