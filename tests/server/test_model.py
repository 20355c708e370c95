"""Random writes, searches, compactions and restarts, against a dictionary."""

import uuid
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import annserve
from tests.server.support import serving

ids = st.integers(0, 12)
vectors = st.lists(st.integers(-8, 8).map(lambda number: number / 2), min_size=3, max_size=3)
records = st.fixed_dictionaries({}, optional={"group": st.integers(0, 2)})


class Server:
    """One process for all examples, since a start takes a second or two."""

    def __init__(self, folder):
        self.folder, self.stack = folder, ExitStack()
        self.restarts = self.compactions = 0
        self.start()

    def start(self):
        self.api = self.stack.enter_context(serving(self.folder))
        self.client = annserve.Client(self.api.server.url)


class Model(RuleBasedStateMachine):
    def __init__(self, server, slow_steps):
        super().__init__()
        self.server, self.slow_steps = server, slow_steps
        self.name, self.items = uuid.uuid4().hex, {}
        self.index = server.client.create(self.name, 3)

    def teardown(self):
        self.index.drop()

    def matching(self, group):
        return sorted(id for id, (_, record) in self.items.items() if group in (None, record.get("group")))

    @rule(batch=st.dictionaries(ids, st.tuples(vectors, records), min_size=1, max_size=5))
    def upsert(self, batch):
        assert self.index.upsert(list(batch), *map(list, zip(*batch.values(), strict=True))) == len(batch)
        self.items |= batch

    @rule(id=ids, record=records)
    def set_metadata(self, id, record):
        if id in self.items:
            self.index.set_metadata([id], [record])
            self.items[id] = (self.items[id][0], record)
        else:
            with pytest.raises(annserve.AnnserveError, match="no item"):
                self.index.set_metadata([id], [record])

    @rule(doomed=st.sets(ids, max_size=3))
    def delete(self, doomed):
        assert self.index.delete(sorted(doomed)) == sum(bool(self.items.pop(id, None)) for id in doomed)

    @rule(group=st.integers(0, 2))
    def delete_matching(self, group):
        assert self.index.delete(filter={"group": group}) == len([*map(self.items.pop, self.matching(group))])

    @rule(query=vectors, k=st.integers(1, 6), group=st.none() | st.integers(0, 2))
    def search(self, query, k, group):
        hits = self.index.search(query, k, filter=None if group is None else {"group": group})
        truth = {id: np.linalg.norm(np.subtract(self.items[id][0], query)) for id in self.matching(group)}
        assert len(set(hits.ids)) == len(hits.ids)
        assert hits.distances == pytest.approx(sorted(truth.values())[:k])
        assert hits.distances == pytest.approx([truth[id] for id in hits.ids])
        assert hits.metadata == [self.items[id][1] for id in hits.ids]

    # Past their budget these two do nothing: a precondition on it would make replays differ.

    @precondition(lambda self: len(self.items) > 2)
    @rule()
    def compact(self):
        if self.server.compactions < self.slow_steps and self.index.compact():
            self.server.compactions += 1
            assert self.index.info()["pending"] == 0

    @precondition(lambda self: len(self.items) > 2)
    @rule(kill=st.booleans())
    def restart(self, kill):
        if self.server.restarts < self.slow_steps:
            self.server.restarts += 1
            if kill:
                self.server.api.kill()
            self.server.stack.close()
            self.server.start()
            self.index = self.server.client.index(self.name)

    @invariant()
    def holds_the_same_items(self):
        listed = self.index.list(include_vectors=True)
        assert {item["id"]: (item["vector"].tolist(), item["metadata"]) for item in listed} == self.items


@pytest.mark.parametrize(("examples", "slow_steps"), [(10, 1), pytest.param(100, 25, marks=pytest.mark.long)])
def test_the_server_behaves_as_a_dictionary(tmp_path, examples, slow_steps):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    server = Server(tmp_path)
    with server.stack:
        run_state_machine_as_test(lambda: Model(server, slow_steps), settings=chosen)
    assert server.restarts
    assert server.compactions
