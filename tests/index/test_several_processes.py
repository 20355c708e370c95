import itertools
import random
import threading
import time

import numpy as np
import pytest

import annserve
from annserve.index import follower
from tests.index.support import contents, exit_code, fork, in_child, points, wait_until


def batch(number):
    """Three new items, and a new value for item 0, which every batch overwrites."""
    return [0, *range(3 * number + 1, 3 * number + 4)], np.full((4, 2), number), [{"batch": number}] * 4


def after_batches(count):
    return {id: ([n, n], {"batch": n}) for n in range(count) for id in batch(n)[0]}


@pytest.fixture
def index(tmp_path):
    """Holds batch 0. It has been used, so that forked children find the kernels loaded."""
    ids, vectors, metadata = batch(0)
    index = annserve.build(vectors, tmp_path, ids=ids, metadata=metadata, method="exact", auto_compact=False)
    index.upsert(ids, vectors, metadata)
    index.search([0, 0])
    return index


@pytest.mark.parametrize("kills", [12, pytest.param(150, marks=pytest.mark.long)])
def test_sigkill_during_writes_and_compactions_loses_and_invents_nothing(index, kills):
    acknowledged, chance = fork.RawValue("q", 1), random.Random(0)

    def write(first):
        for number in itertools.count(first):
            index.upsert(*batch(number))
            acknowledged.value = number + 1

    def compact():
        while True:
            index.compact() or time.sleep(0.001)

    stored = 1
    for _ in range(kills):
        version = index.version
        children = [in_child(write, stored), in_child(compact)]
        wait_until(lambda: acknowledged.value > stored and index.version > version)  # noqa: B023
        for child in chance.sample(children, 2):
            time.sleep(chance.uniform(0, 0.04))
            child.kill()
            assert exit_code(child) == -9
        found = contents(annserve.open(index.path))
        stored = len(found) // 3
        assert stored - acknowledged.value in (0, 1)  # the batch in flight may have been committed
        assert found == after_batches(stored)
    index.upsert(*batch(stored))
    assert contents(index) == after_batches(stored + 1)
    assert len(list(index.path.iterdir())) == 2  # that write cleared the leftovers


@pytest.mark.parametrize("kills", [8, pytest.param(150, marks=pytest.mark.long)])
def test_sigkill_during_builds_leaves_one_whole_version(index, kills):
    acknowledged, chance = fork.RawValue("q", 0), random.Random(0)

    def build(first):
        for number in itertools.count(first):
            annserve.build(np.full((50, 2), number), index.path, method="exact", discard_writes=True)
            acknowledged.value = number

    stored = 0
    for _ in range(kills):
        child = in_child(build, stored + 1)
        wait_until(lambda: acknowledged.value > stored)  # noqa: B023
        time.sleep(chance.uniform(0, 0.03))
        child.kill()
        assert exit_code(child) == -9
        found = contents(annserve.open(index.path))
        stored = int(found[0][0][0])
        assert stored - acknowledged.value in (0, 1)
        assert found == dict.fromkeys(range(50), ([stored, stored], {}))


def test_two_writers_and_their_compactions_lose_nothing(index):
    def write(first):
        own = annserve.open(index.path, auto_compact=False)
        for number in range(first, 41, 2):
            own.upsert(*batch(number))
            assert len(own.get(batch(number)[0])) == 4
            if number % 5 == 0:
                own.compact()

    assert [exit_code(child) for child in [in_child(write, 1), in_child(write, 2)]] == [0, 0]
    found, expected = contents(index), after_batches(41)
    assert found.pop(0)[1]["batch"] in (39, 40)
    assert found == {id: item for id, item in expected.items() if id}


def test_two_first_writers_agree_on_one_id_type(create):
    index = create(4)
    codes = [exit_code(child) for child in [in_child(index.upsert, [id], points(1)) for id in (1, "a")]]
    assert sorted(codes) == [0, 1]
    assert len(annserve.open(index.path)) == 1


def test_another_process_s_write_shows_in_the_very_next_search(index, monkeypatch):
    monkeypatch.setattr(follower, "LOOK_EVERY", 1e9)
    ours, theirs = fork.Pipe()

    def write():
        for number in range(1, 20):
            index.upsert(*batch(number))
            if number % 4 == 0:
                index.compact()
            theirs.send(number)
            theirs.recv()

    child = in_child(write)
    for number in range(1, 20):
        assert ours.poll(60)
        assert ours.recv() == number
        assert index.search([number, number], 4).distances.tolist() == [0] * 4
        ours.send(None)
    assert exit_code(child) == 0


def test_a_child_forked_during_writes_can_search_and_write(index):
    done, written = threading.Event(), []

    def write():
        while not done.wait(0.001):
            index.upsert(*batch(len(written) + 1))
            written.append(None)

    def in_the_child(id):
        index.upsert([id], [[id, id]])
        assert index.search([id, id], 1).ids.tolist() == [id]

    writer = threading.Thread(target=write)
    writer.start()
    try:
        codes = [exit_code(in_child(in_the_child, -id)) for id in range(1, 9)]
    finally:
        done.set()
        writer.join()
    assert codes == [0] * 8
    expected = after_batches(len(written) + 1) | {-id: ([-id, -id], {}) for id in range(1, 9)}
    assert contents(annserve.open(index.path)) == expected
