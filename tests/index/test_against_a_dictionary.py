"""Random writes, reads, compactions and restarts through two handles, beside a dictionary."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import annserve
from tests.index.support import contents, keeps

keys = st.integers(0, 11)
vectors = st.lists(st.sampled_from([0.0, 1.0, 2.0, -0.5, 300.0]), min_size=3, max_size=3)
records = st.sampled_from([{}, {"a": 1}, {"a": 2, "b": "x"}, {"a": [1, 3]}, {"b": True}])
batches = st.dictionaries(keys, st.tuples(vectors, records), min_size=1, max_size=5)
filters = st.sampled_from([{"a": 1}, {"a": {"$gte": 2}}, {"b": {"$ne": "x"}}, {"b": {"$exists": True}}])
handles = st.integers(0, 1)


class IndexAndDictionary(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.path = self.root / "index"

    def teardown(self):
        shutil.rmtree(self.root)

    def opened(self):
        return annserve.open(self.path, auto_compact=False)

    def columns(self, batch):
        return [self.id(key) for key in batch], *map(list, zip(*batch.values(), strict=True))

    @initialize(id=st.sampled_from([int, str]), batch=st.none() | batches)
    def begin(self, id, batch):
        self.id, self.model = id, {}
        annserve.create(self.path, 3)
        self.indexes = [self.opened(), self.opened()]
        if batch:
            self.rebuild(batch)
        self.held = self.indexes[0].snapshot(), dict(self.model)

    @rule(batch=batches)
    def rebuild(self, batch):
        ids, rows, metadata = self.columns(batch)
        annserve.build(rows, self.path, ids=ids, metadata=metadata, discard_writes=True)
        self.model = dict(zip(ids, batch.values(), strict=True))

    @rule(handle=handles, batch=batches)
    def upsert(self, handle, batch):
        ids, rows, metadata = self.columns(batch)
        assert self.indexes[handle].upsert(ids, rows, metadata) == len(batch)
        self.model.update(zip(ids, batch.values(), strict=True))

    @rule(handle=handles, some=st.sets(keys), record=records)
    def set_metadata(self, handle, some, record):
        ids = [id for id in map(self.id, sorted(some)) if id in self.model]
        self.indexes[handle].set_metadata(ids, [record] * len(ids))
        self.model.update({id: (self.model[id][0], record) for id in ids})

    @rule(handle=handles, some=st.lists(keys, max_size=4))
    def delete(self, handle, some):
        ids = list(map(self.id, some))
        assert self.indexes[handle].delete(ids) == sum(self.model.pop(id, None) is not None for id in ids)

    @rule(handle=handles, filter=filters)
    def delete_matching(self, handle, filter):
        left = {id: item for id, item in self.model.items() if not keeps(filter, item[1])}
        assert self.indexes[handle].delete(filter=filter) == len(self.model) - len(left)
        self.model = left

    @rule(handle=handles)
    def compact(self, handle):
        self.indexes[handle].compact()

    @rule(handle=handles)
    def restart(self, handle):
        self.indexes[handle] = self.opened()

    @rule()
    def hold_a_snapshot(self):
        self.held = self.indexes[0].snapshot(), dict(self.model)

    @rule(handle=handles, query=vectors, k=st.integers(1, 6), filter=st.none() | filters)
    def search(self, handle, query, k, filter):
        matching = {id: item for id, item in self.model.items() if keeps(filter or {}, item[1])}
        distance = {id: np.linalg.norm(np.subtract(item[0], query)) for id, item in matching.items()}
        hits = self.indexes[handle].search(query, k, filter=filter)
        assert len(set(hits.ids)) == len(hits.ids)
        assert hits.distances.tolist() == pytest.approx(sorted(distance.values())[:k])
        assert hits.distances.tolist() == pytest.approx([distance[id] for id in hits.ids])
        assert hits.metadata == [matching[id][1] for id in hits.ids]
        assert self.indexes[handle].count(filter) == len(matching)

    @rule(handle=handles, after=keys, limit=st.integers(1, 4))
    def page(self, handle, after, limit):
        page = self.indexes[handle].list(limit=limit, after=self.id(after))
        assert [item["id"] for item in page] == sorted(id for id in self.model if id > self.id(after))[:limit]

    @invariant()
    def same_items(self):
        # The other handle is left alone, so that it falls behind by several writes and versions.
        for reader, model in ((self.indexes[0], self.model), self.held):
            assert contents(reader) == model
            assert {item["id"] for item in reader.get(list(map(self.id, range(12))))} == set(model)


@pytest.mark.parametrize("examples", [20, pytest.param(600, marks=pytest.mark.long)])
def test_an_index_behaves_like_a_dictionary(examples):
    options = settings(
        max_examples=examples, stateful_step_count=30, derandomize=True, deadline=None, database=None
    )
    run_state_machine_as_test(IndexAndDictionary, settings=options)
