"""A build keeps within its limit on working memory, or refuses before it starts."""

import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import annserve
from annserve.build import memory, shard
from annserve.build.workers import Load, LocalWorkers
from annserve.datasets import spool
from annserve.errors import InvalidInputError, LimitError
from tests.index.support import points


def estimate_from(refusal):
    return re.search(r"needs about (\S+)", str(refusal.value))[1]


@pytest.mark.parametrize(
    ("given", "size"), [("2GB", 2 * 10**9), ("1.5 gib", 3 * 2**29), ("500M", 5 * 10**8), (123, 123)]
)
def test_sizes_are_read_as_people_write_them(given, size):
    assert memory.as_size(given) == size


@pytest.mark.parametrize("given", ["", "much", "-1GB", "2 parsecs", 0, True, float("nan")])
def test_other_sizes_are_refused(given):
    with pytest.raises(InvalidInputError, match="such as 500MB"):
        memory.as_size(given)


def test_a_refusal_comes_before_training_and_names_a_limit_that_will_do(tmp_path, monkeypatch):
    monkeypatch.delattr(shard, "train")
    with pytest.raises(LimitError, match="limit is 10MB") as refusal:
        annserve.build(points(100), tmp_path / "new", memory_limit="10MB")
    monkeypatch.undo()
    assert not (tmp_path / "new").exists()
    assert len(annserve.build(points(100), tmp_path / "new", memory_limit=estimate_from(refusal))) == 100


@pytest.mark.parametrize("beside", [False, True])
def test_metadata_that_would_break_the_limit_is_not_read_to_its_end(tmp_path, beside):
    np.save(tmp_path / "rows.npy", vectors := points(60_000, 2))
    columns = {"text": ["word " * 200] * len(vectors)} | ({} if beside else {"vector": vectors.tolist()})
    parquet.write_table(pa.table(columns), table := tmp_path / "table.parquet")
    source, metadata = (tmp_path / "rows.npy", table) if beside else (table, None)
    with pytest.raises(LimitError, match=r"first [1-3]\d,\d+ rows alone need more than the 310MB"):
        annserve.build(source, tmp_path / "new", metadata=metadata, memory_limit="310MB")


def test_the_default_limit_follows_the_container(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "container_room", lambda: [10**6])
    with pytest.raises(LimitError, match="this machine or container has room for"):
        annserve.build(points(50_000), tmp_path)


@pytest.mark.parametrize(
    ("groups", "files", "rooms"),
    [
        ("0::/", {"memory.max": "1000\n", "memory.stat": "anon 300\nfile 600\nanon_thp 7\n"}, [700]),
        (
            "0::/a/b",
            {"a/b/memory.max": "max\n", "a/memory.max": "900\n", "a/memory.stat": "anon 100\n"},
            [800],
        ),
        (
            "5:cpu:/docker/x\n4:memory:/docker/x",
            {"memory/memory.limit_in_bytes": "500\n", "memory/memory.stat": "rss 1\ntotal_rss 50\n"},
            [450],
        ),
        ("0::/", {}, []),
    ],
)
def test_both_versions_of_control_groups_are_read(tmp_path, groups, files, rooms):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.container_room(tmp_path) == rooms


@pytest.mark.parametrize("limit", [7 * 10**8, 2 * 10**9, 10**11])
def test_processes_share_the_limit(limit):
    load = Load(shards=8, rows=10**6, dim=128, method="clique", peak=0, held=0)
    share = LocalWorkers().share(load, 4, limit)
    parent = memory.PROCESS * (share.at_once > 1)
    assert share.at_once * (share.needed + share.spare) + parent <= limit
    assert share.spare >= 0
    assert share.at_once * share.threads == 4
    assert (share.at_once == 1) == (limit < 10**9)


def test_arrays_in_files_give_the_same_index(tmp_path, monkeypatch):
    vectors = points(6000, 16)
    roomy = annserve.build(vectors, tmp_path / "roomy", memory_limit="10GB")
    with pytest.raises(LimitError) as refusal:
        annserve.build(vectors, tmp_path / "tight", memory_limit=1, threads=1)
    mapped, mmap = [], memory.mmap.mmap
    monkeypatch.setattr(
        memory.mmap, "mmap", lambda *given, **named: mapped.append(given) or mmap(*given, **named)
    )
    tight = annserve.build(vectors, tmp_path / "tight", memory_limit=estimate_from(refusal), threads=1)
    assert mapped
    assert tight.snapshot().stored.manifest.arrays == roomy.snapshot().stored.manifest.arrays


@pytest.mark.parametrize("shards", [1, 2])
def test_a_build_and_its_compaction_never_hold_the_vectors(tmp_path, monkeypatch, shards):
    """tracemalloc sees every NumPy array, and no mapped file."""
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 2**20)
    monkeypatch.setattr(memory, "IN_MEMORY_BYTES", 2**20)
    vectors, room = points(100_000, 384), 45 * 10**6
    options = {"method": "exact", "threads": 1, "shards": shards}
    annserve.build(vectors[:9], tmp_path, **options).delete([0])  # the kernels are loaded from here on
    tracemalloc.start()
    try:
        index = annserve.build(
            vectors, tmp_path, memory_limit=memory.PROCESS + room, discard_writes=True, **options
        )
        index.delete([0])
        index.compact(threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < room < vectors.nbytes / 3
    assert np.array_equal(index.get([99_999])[0]["vector"], vectors[-1])


def test_a_compaction_that_has_outgrown_the_limit_can_be_given_another(tmp_path, monkeypatch):
    index = annserve.build(points(5), tmp_path, memory_limit=memory.PROCESS + 10**5, auto_compact=False)
    index.upsert(range(1000), points(1000))
    with pytest.raises(LimitError, match="ANNSERVE_MEMORY_LIMIT"):
        index.compact()
    monkeypatch.setenv("ANNSERVE_MEMORY_LIMIT", "1GB")
    assert index.compact()
    assert len(index) == 1000
