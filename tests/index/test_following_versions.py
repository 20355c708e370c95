"""An open index while its folder changes under it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import annserve
from annserve.errors import ConflictError, DamagedIndexError, NotFoundError
from annserve.index import follower
from annserve.storage.version import Version
from tests.index.support import contents, points


def generation(path, number, **options):
    """An index whose ids, metadata and distances all say which build it is."""
    ids = [f"{number}-{row}" for row in range(5)]
    vectors = np.full((5, 1), number)
    return annserve.build(vectors, path, ids=ids, metadata=[{"n": number}] * 5, auto_compact=False, **options)


def damage(path):
    (file,) = path.glob("v*/ids.data.bin")
    sound = file.read_bytes()
    file.write_bytes(b"?" + sound[1:])
    return file, sound


@pytest.fixture
def only_the_bell(monkeypatch):
    monkeypatch.setattr(follower, "LOOK_EVERY", 1e9)


@pytest.fixture
def always_looking(monkeypatch):
    monkeypatch.setattr(follower, "LOOK_EVERY", 0)


@pytest.mark.usefixtures("only_the_bell")
def test_the_next_search_sees_writes_builds_and_drops(tmp_path):
    writer = generation(tmp_path, 1)
    reader = annserve.open(tmp_path)
    assert reader.fresh() is reader.snapshot()
    writer.upsert("new", [0])
    assert reader.fresh() is None
    assert reader.search([0], 1).ids.tolist() == ["new"]
    annserve.build(points(3), tmp_path, discard_writes=True)
    assert reader.search(points(3)[2], 1).ids.tolist() == [2]
    writer.drop()
    with pytest.raises(NotFoundError):
        reader.search([0])
    generation(tmp_path, 3)
    assert reader.search([0], 1).distances.tolist() == [3]


def test_hits_keep_to_the_version_that_was_searched(tmp_path):
    hits = generation(tmp_path, 1).search([0], 1)
    generation(tmp_path, 2)
    assert (hits.ids[0][0], hits.metadata, hits.vectors.tolist(), hits.version) == ("1", [{"n": 1}], [[1]], 1)


def test_no_answer_fails_or_mixes_versions_during_swaps(tmp_path):
    index, done = generation(tmp_path, 0), threading.Event()

    def search(opener):
        seen = []
        while not done.wait(0.001):
            hits = opener().search([0], 5)
            numbers = {*hits.distances, *(int(id.split("-")[0]) for id in hits.ids)}
            (number,) = numbers | {record["n"] for record in hits.metadata}
            seen.append(number)
        return seen

    with ThreadPoolExecutor() as pool:
        searches = [
            pool.submit(search, opener) for opener in [lambda: index] * 3 + [lambda: annserve.open(tmp_path)]
        ]
        try:
            for number in range(1, 20):
                generation(tmp_path, number)
        finally:
            done.set()
    for seen in (search.result() for search in searches):
        assert seen == sorted(seen)
        assert len(set(seen)) > 1
    assert len(list(tmp_path.iterdir())) == 2  # the manifest and one version


@pytest.mark.usefixtures("always_looking")
def test_a_damaged_version_is_refused_until_it_is_whole(tmp_path, monkeypatch):
    index = generation(tmp_path, 1)
    generation(tmp_path, 2)
    file, sound = damage(tmp_path)
    assert index.search([0], 1).distances.tolist() == [1]
    assert "ids.data.bin is damaged" in index.info()["refused"]
    with monkeypatch.context() as patch:
        patch.setattr(Version, "item_arrays", lambda self: pytest.fail("verified again"))
        assert len(index) == 5
    for call in (lambda: index.upsert("a", [1]), index.compact):
        with pytest.raises(DamagedIndexError):
            call()
    file.write_bytes(sound)
    assert index.search([0], 1).distances.tolist() == [2]
    assert index.refused is None


def test_a_process_with_a_sound_copy_repairs_a_damaged_compaction(tmp_path):
    index = generation(tmp_path, 1)
    index.upsert("a", [7])
    expected = contents(index)
    annserve.open(tmp_path).compact()
    damage(tmp_path)
    assert index.info()["refused"]
    assert contents(index) == expected
    index.compact()
    assert contents(annserve.open(tmp_path)) == expected
    assert index.refused is None


def test_searches_and_writes_do_not_wait_for_a_compacted_version_to_load(tmp_path, monkeypatch):
    index = generation(tmp_path, 1)
    index.upsert("a", [7])
    other = annserve.open(tmp_path)
    other.compact()
    other.upsert("b", [8])
    allowed, arrays = threading.Event(), Version.item_arrays
    monkeypatch.setattr(Version, "item_arrays", lambda self: allowed.wait(20) and arrays(self))
    index.upsert("c", [9])
    hits = index.search([9], 3)
    allowed.set()
    assert (hits.ids.tolist(), hits.version) == (["c", "b", "a"], 1)
    assert (index.version, index.info()["pending"], len(index)) == (2, 2, 8)


@pytest.mark.usefixtures("always_looking")
def test_a_folder_copied_into_place_is_followed(tmp_path):
    index = generation(tmp_path / "live", 1)
    shutil.copytree(index.path, tmp_path / "copy")
    index.upsert("a", [7])
    annserve.open(tmp_path / "copy").upsert("b", [8])  # as many writes, but others
    shutil.rmtree(index.path)
    shutil.copytree(tmp_path / "copy", index.path)
    assert [item["id"] for item in index.get(["a", "b"])] == ["b"]
    shutil.copytree(generation(tmp_path / "elsewhere", 2).path, index.path, dirs_exist_ok=True)
    assert index.search([0], 1).distances.tolist() == [2]


@pytest.mark.parametrize("compacted", [False, True])
def test_a_rebuild_does_not_drop_acknowledged_writes_unless_told(tmp_path, compacted):
    index = generation(tmp_path, 1)
    index.upsert("a", [7])
    if compacted:
        index.compact()
    with pytest.raises(ConflictError, match="--discard-writes"):
        generation(tmp_path, 2)
    assert len(index) == 6
    generation(tmp_path, 2, discard_writes=True)
    assert len(index) == 5


def test_a_backup_taken_during_writes_restores_whole_batches(tmp_path):
    index, done = annserve.create(tmp_path / "live", 4, auto_compact=False), threading.Event()

    def write():
        for batch in range(3000):
            index.upsert(range(3 * batch, 3 * batch + 3), points(3, seed=batch))
            if batch % 3 == 2:
                index.compact()
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        writing, floors = pool.submit(write), []
        try:
            while len(floors) < 5 or (floors[-1] < 15 and not writing.done()):
                floors.append(len(index))
                index.backup(tmp_path / f"backup{len(floors)}")
        finally:
            done.set()
    writing.result()
    index.upsert([-1], points(1))
    final = contents(index)
    for number, floor in enumerate(floors, 1):
        saved = contents(annserve.open(tmp_path / f"backup{number}"))
        assert saved == {id: final[id] for id in range(len(saved))}
        assert len(saved) >= floor
        assert len(saved) % 3 == 0

    backup = tmp_path / f"backup{len(floors)}"
    with pytest.raises(ConflictError):
        annserve.restore(backup, index.path)
    annserve.restore(backup, index.path, discard_writes=True)
    assert contents(index) == saved
    with pytest.raises(ConflictError, match="onto itself"):
        index.backup(index.path, discard_writes=True)
