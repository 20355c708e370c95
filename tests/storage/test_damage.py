import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import annserve
from annserve.errors import AnnserveError, ConflictError, DamagedIndexError
from annserve.storage.arrays import read_array, write_array
from tests.index.support import contents, points


@pytest.fixture
def path(tmp_path):
    """An index with string ids, metadata, calibration queries and pending writes."""
    ids, metadata = list("abcdef"), [{"n": n, "tags": ["x", "y"]} for n in range(6)]
    index = annserve.build(points(6), tmp_path / "index", ids=ids, metadata=metadata, queries=points(200))
    index.upsert(["g", "a"], points(2, seed=1), [{"n": 7}, {}])
    index.delete(["b"])
    return index.path


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def is_refused(path, expected):
    """True for a named error, False for the right items; anything else fails."""
    try:
        index = annserve.open(path)
    except AnnserveError:
        return True
    assert contents(index) == expected
    return False


HARMS = {
    "removed": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "first byte flipped": lambda file: file.write_bytes(flipped(file.read_bytes(), 0)),
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_any_file_is_named(path, harm):
    files = [
        file for file in path.rglob("*") if file.is_file() and file.stat().st_size and file.name != "bell"
    ]
    assert len(files) > 12
    for file in files:
        sound = file.read_bytes()
        HARMS[harm](file)
        with pytest.raises(DamagedIndexError, match=file.name):
            annserve.open(path)
        file.write_bytes(sound)


@pytest.mark.parametrize("harm", HARMS)
def test_the_bell_holds_nothing_that_can_be_lost(path, harm):
    expected = contents(annserve.open(path))
    HARMS[harm](next(path.glob("*/bell")))
    reader = annserve.open(path)
    assert contents(reader) == expected
    annserve.open(path).delete(["c"])
    assert reader.get(["c"]) == []


@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("pattern", ["annserve.json", "*/writes.sqlite"])
def test_no_flipped_byte_gives_a_wrong_answer(path, pattern, stride):
    expected, file = contents(annserve.open(path)), next(path.glob(pattern))
    sound = file.read_bytes()
    # SQLite's pages are mostly empty; the quick form keeps to the bytes near something.
    positions = [i for i in range(0, len(sound), stride) if stride == 1 or any(sound[max(0, i - 8) : i + 8])]
    refusals = 0
    for position in positions:
        file.write_bytes(flipped(sound, position))
        refusals += is_refused(path, expected)
    assert refusals == len(positions) if pattern == "annserve.json" else refusals > 10


@pytest.mark.parametrize("sequence", [1, 2])
def test_a_lost_write_is_noticed(path, sequence):
    with closing(sqlite3.connect(next(path.glob("*/writes.sqlite")))) as database, database:
        database.execute("DELETE FROM entries WHERE sequence = ?", (sequence,))
    with pytest.raises(DamagedIndexError, match="writes are missing"):
        annserve.open(path)


def test_a_newer_format_says_to_upgrade(path):
    envelope = json.loads((path / "annserve.json").read_text())
    (path / "annserve.json").write_text(json.dumps(envelope | {"format": 2}))
    with pytest.raises(AnnserveError, match="upgrade annserve"):
        annserve.open(path)


def test_an_index_without_its_manifest_is_replaced_only_when_told(path):
    (path / "annserve.json").unlink()
    with pytest.raises(ConflictError, match="may hold writes"):
        annserve.build(points(2), path)
    assert len(annserve.build(points(2), path, discard_writes=True)) == 2


def test_a_damaged_index_is_not_backed_up_but_can_be_dropped(path, tmp_path):
    next(path.glob("*/ids.data.bin")).unlink()
    with pytest.raises(DamagedIndexError):
        annserve.restore(path, tmp_path / "copy")
    (path / "notes.txt").write_text("the user's")
    annserve.drop(path)
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["index", "notes.txt"]


def test_a_folder_can_move_anywhere(path, tmp_path):
    expected = contents(annserve.open(path))
    moved = annserve.open(shutil.move(path, tmp_path / "índice 索引 ?#%20"))
    assert contents(moved) == expected
    assert moved.delete(["c"]) == 1


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3), (2**17, 3)])
def test_arrays_come_back_aligned_and_read_only(tmp_path, shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    stored = read_array(tmp_path, "a", write_array(tmp_path, "a", array))
    assert type(stored) is np.ndarray
    assert np.array_equal(stored, array)
    assert not stored.flags.writeable
    assert stored.ctypes.data % 64 == 0 or not stored.size
