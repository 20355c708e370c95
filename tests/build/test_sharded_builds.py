"""Shards are built by child processes, tried again, kept across a stop, and published last."""

import numpy as np
import pytest

import annserve
from annserve import api, children
from annserve.build import workers
from annserve.errors import InvalidInputError, UnavailableError
from tests.index.support import points

VECTORS = points(90)


@pytest.fixture
def built(monkeypatch):
    """The numbers of the shards that this process has built. Ctrl-C comes when there are `stop_at`."""

    class Built(list):
        stop_at = None

    numbers, build_shard = Built(), workers.build_shard

    def counted(task):
        if len(numbers) == numbers.stop_at:
            numbers.stop_at = None
            raise KeyboardInterrupt
        build_shard(task)
        numbers.append(task.number)

    monkeypatch.setattr(workers, "build_shard", counted)
    return numbers


def stop_after_two(path, built):
    built.stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        annserve.build(VECTORS, path, shards=3)
    built.clear()


def holds(index, vectors):
    return np.array_equal([item["vector"] for item in index.get(range(len(index)))], vectors)


def test_a_stopped_build_publishes_nothing_and_then_goes_on(tmp_path, built):
    stop_after_two(tmp_path, built)
    assert not api.is_index(tmp_path)
    index = annserve.build(VECTORS, tmp_path, shards=3, memory_limit="1GB")
    assert built == [2]
    assert holds(index, VECTORS)
    assert [path.name[:2] for path in sorted(tmp_path.iterdir())] == ["an", "v1"]
    assert all(path.is_file() for path in tmp_path.glob("v1*/*"))


def test_a_stopped_rebuild_leaves_the_old_index_and_a_drop_leaves_nothing(tmp_path, built):
    annserve.build(VECTORS[:5], tmp_path)
    stop_after_two(tmp_path, built)
    assert holds(annserve.open(tmp_path), VECTORS[:5])
    annserve.drop(tmp_path)
    assert not tmp_path.exists()


@pytest.mark.parametrize(
    "change", [{"source": VECTORS + 1}, {"metric": "dot"}, {"seed": 1}, {"queries": VECTORS[:9]}], ids=list
)
def test_shards_of_another_build_are_not_taken_up(tmp_path, built, change):
    stop_after_two(tmp_path, built)
    annserve.build(**{"source": VECTORS, "path": tmp_path, "shards": 3} | change)
    assert built == [0, 1, 2]


@pytest.mark.parametrize("pattern", ["records.bin", "*.json"])
def test_a_kept_shard_that_was_damaged_is_built_again(tmp_path, built, pattern):
    stop_after_two(tmp_path, built)
    file = next(tmp_path.glob(f"shard-*/{pattern}"))
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)
    assert holds(annserve.build(VECTORS, tmp_path, shards=3), VECTORS)
    assert len(built) == 2


@pytest.fixture
def kill(monkeypatch):
    """Builds use child processes however small they are, and the first `count` of those are killed."""
    started, start = [], children.start
    monkeypatch.setattr(workers, "FEWEST_VALUES_APART", 0)

    def arrange(count):
        def doomed(*arguments, **options):
            started.append(child := start(*arguments, **options))
            if started.index(child) < count:
                child.kill()
            return child

        monkeypatch.setattr(children, "start", doomed)
        return started

    return arrange


def test_a_killed_process_is_replaced(tmp_path, kill):
    started = kill(1)
    assert holds(annserve.build(VECTORS, tmp_path, shards=2, threads=2, memory_limit="2GB"), VECTORS)
    assert [child.returncode for child in started] == [-9, 0, 0]


def test_a_shard_that_keeps_failing_fails_the_build(tmp_path, kill):
    kill(100)
    with pytest.raises(UnavailableError, match="2 of 2 shards failed 3 times: ended by signal 9"):
        annserve.build(VECTORS, tmp_path / "new", shards=2, threads=2, memory_limit="2GB")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "options", [{"shards": 0}, {"shards": 257}, {"shards": 2, "method": "best"}], ids=str
)
def test_bad_options_are_refused_before_any_work(tmp_path, built, options):
    with pytest.raises(InvalidInputError, match=r"shards|method"):
        annserve.build(VECTORS, tmp_path / "new", **options)
    assert not built
    assert not (tmp_path / "new").exists()
