import numpy as np
import pyarrow as pa
import pytest

import annserve
from annserve.build import job, shard
from annserve.errors import ConflictError, NotFoundError
from annserve.index import compaction
from annserve.index.columns import metadata_column
from tests.index.support import contents, points, wait_until


@pytest.fixture
def during_training(monkeypatch):
    """Runs a function in the middle of the next build or compaction."""
    train = shard.train

    def arrange(function):
        def interrupted(*arguments, **options):
            monkeypatch.setattr(shard, "train", train)
            function()
            return train(*arguments, **options)

        monkeypatch.setattr(shard, "train", interrupted)

    return arrange


@pytest.fixture
def index(tmp_path):
    index = annserve.build(points(5), tmp_path / "index", auto_compact=False)
    index.upsert([5], points(1, seed=1))
    return index


def test_writes_and_searches_go_on_during_a_compaction(index, during_training):
    expected = {}

    def meanwhile():
        assert index.info()["compacting"]
        index.upsert([0, 6], points(2, seed=2))
        annserve.open(index.path).delete([1, 5])
        assert sorted(index.search(np.ones(4)).ids) == [0, 2, 3, 4, 6]
        expected.update(contents(index))

    during_training(meanwhile)
    assert index.compact()
    assert contents(index) == contents(annserve.open(index.path)) == expected
    assert (index.info()["pending"], index.info()["compacting"]) == (2, False)


def test_a_write_just_before_the_swap_is_carried_over(index, monkeypatch):
    carry_over = job._carry_over

    def then_write(*arguments):
        monkeypatch.setattr(job, "_carry_over", carry_over)
        carried = carry_over(*arguments)
        index.upsert([9], points(1))
        return carried

    monkeypatch.setattr(job, "_carry_over", then_write)
    index.compact()
    assert 9 in contents(annserve.open(index.path))


def test_a_compaction_gives_way_to_a_rebuild(index, during_training):
    during_training(lambda: annserve.build(points(2), index.path, discard_writes=True))
    with pytest.raises(ConflictError, match="rebuilt"):
        index.compact()
    assert len(annserve.open(index.path)) == 2


def test_a_compaction_does_not_bring_a_dropped_index_back(index, during_training):
    during_training(lambda: annserve.drop(index.path))
    with pytest.raises(NotFoundError):
        index.compact()
    assert not index.path.exists()


def test_a_write_during_a_rebuild_stops_the_rebuild(tmp_path, during_training):
    index = annserve.build(points(5), tmp_path)
    during_training(lambda: index.upsert([5], points(1)))
    with pytest.raises(ConflictError, match="holds writes"):
        annserve.build(points(2), tmp_path)
    assert len(annserve.open(tmp_path)) == 6


def test_a_compaction_asks_again_for_what_the_build_asked(tmp_path, monkeypatch):
    options = {"method": "exact", "target_recall": 0.9, "seed": 7}
    index = annserve.build(points(5), tmp_path, metric="dot", queries=points(300, seed=1), **options)
    index.delete([0])
    calls, train = [], shard.train
    monkeypatch.setattr(shard, "train", lambda *given, **named: calls.append(named) or train(*given, **named))
    index.compact()
    assert options.items() <= calls[0].items()
    assert np.array_equal(calls[0]["queries"], points(300, seed=1))
    assert index.metric == "dot"


def test_disk_use_stays_bounded(index):
    sizes = []
    for seed in range(5):
        index.upsert(range(500), points(500, seed=seed))
        index.compact()
        sizes.append(sum(file.stat().st_size for file in index.path.rglob("*")))
    assert max(sizes) < 1.05 * sizes[0]
    assert not index.compact()


def test_compaction_starts_by_itself_when_due_and_lifts_the_backlog(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "BACKLOG_VALUES", 0)
    rows = compaction.LEAST_DUE
    with annserve.build(points(1), tmp_path, method="exact") as index:
        index.upsert(range(1, rows), points(rows - 1))
        assert (index.compaction_due, index.backlogged, index.info()["compacting"]) == (False, False, False)
        index.upsert([rows], points(1))
        assert index.info()["compacting"]
        assert index.backlogged
        wait_until(lambda: not index.info()["compacting"])
        info = index.info()
        assert (info["version"], info["rows"], info["pending"]) == (2, rows + 1, 0)
        assert (info["compaction_failure"], index.backlogged) == (None, False)


def test_a_failed_background_compaction_is_reported(index):
    next(index.path.glob("v*/shard0.*")).unlink()
    assert index.compact(wait=False)
    wait_until(lambda: index.info()["compaction_failure"])
    assert "is missing" in index.info()["compaction_failure"]


def test_closing_stops_the_background_compaction(index):
    index.compact(wait=False)
    index.close()
    info = index.info()
    assert (info["compacting"], info["compaction_failure"], info["rows"]) == (False, None, 6)


def test_pending_rows_take_no_copy_of_a_built_rows_metadata(tmp_path):
    metadata = [{"text": "x" * 50_000}] + [{}] * 499
    index = annserve.build(points(500), tmp_path, metadata=metadata, auto_compact=False)
    index.upsert(range(500, 1001), points(501))
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    try:
        assert len(metadata_column(index.snapshot().items, np.arange(1001))) == 1001
    finally:
        pa.set_memory_pool(usual)
    assert 0 < pool.max_memory() < 10**6
