"""A failure, or sudden death, at each step that touches the disk."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import annserve
from annserve.errors import NotFoundError, UnavailableError
from annserve.index import follower
from annserve.storage import arrays, disk
from annserve.storage.log import Log
from tests.index.support import contents, exit_code, in_child, points

STEPS = [
    *((os, name) for name in ("fsync", "rename", "replace", "pwrite", "mkdir", "unlink", "rmdir")),
    (arrays, "write_file"),
    (disk, "write_file"),
    (Log, "create"),
    (Log, "append"),
]
DIED = 77


def interrupt(patch, step, action):
    """Call `action` in place of the given step; return the list of the steps that were reached."""
    reached = []

    def watched(function, name):
        def call(*arguments, **options):
            if name == "unlink" and reached[-2:] == [name, name]:  # two stand for all of a folder's files
                return function(*arguments, **options)
            reached.append(name)
            if len(reached) == step:
                action()
            return function(*arguments, **options)

        return call

    for owner, name in STEPS:
        patch.setattr(owner, name, watched(getattr(owner, name), name))
    return reached


def fail():
    raise OSError(errno.ENOSPC, "No space left on device")


def build(path, seed=1):
    return annserve.build(points(3, seed=seed), path, method="exact", discard_writes=True)


JOBS = {
    "first build": build,
    "rebuild": build,
    "compaction": lambda path: annserve.open(path).compact(),
    "upsert": lambda path: annserve.open(path).upsert([0, 8], points(2, seed=3)),
    "drop": annserve.drop,
}


def state(path):
    try:
        return contents(annserve.open(path))
    except NotFoundError:
        return None


@pytest.mark.parametrize("how", ["error", "death"])
@pytest.mark.parametrize("name", JOBS)
def test_an_interrupted_job_leaves_the_old_items_or_the_new(tmp_path, monkeypatch, name, how):
    monkeypatch.setattr(follower, "LOOK_EVERY", 1e9)
    job, start, path = JOBS[name], tmp_path / "start", tmp_path / "index"
    if name != "first build":
        build(start, seed=0).upsert([7], points(1))

    def begin():
        shutil.rmtree(path, ignore_errors=True)
        return annserve.open(shutil.copytree(start, path)) if start.exists() else None

    def run(step, action):
        with monkeypatch.context() as patch:
            reached = interrupt(patch, step, action)
            job(path)
        return reached

    begin()
    old, steps, new = state(path), run(0, fail), state(path)
    assert {"pwrite", "append" if name == "upsert" else "replace"} <= set(steps)
    for step in range(1, len(steps) + 1):
        reader = begin()
        if how == "death":
            assert exit_code(in_child(run, step, lambda: os._exit(DIED))) == DIED
            allowed = [old, new]
        else:
            try:
                run(step, fail)
                allowed = [new]
            except UnavailableError:
                allowed = [old, new]
        found = state(path)
        assert found in allowed, f"step {step}, {steps[step - 1]}"
        if how == "error" and name == "first build" and found is None:
            assert not path.exists()
        # Life goes on: the next write reaches a reader that was open all along, and clears the leftovers.
        writer = annserve.open(path) if found else build(path)
        writer.upsert([9], points(1))
        assert len(list(path.iterdir())) == 2
        if reader and found:
            assert contents(reader) == contents(writer)


def test_everything_is_on_disk_before_the_swap_and_the_swap_before_the_pruning(tmp_path, monkeypatch):
    build(tmp_path)
    events = []

    def record(name, describe):
        function = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, **k: events.append(describe(*a)) or function(*a, **k))

    record("fsync", lambda descriptor: os.fstat(descriptor).st_ino)
    for name in ("rename", "replace", "unlink"):
        record(name, lambda *arguments, name=name: name)
    build(tmp_path, seed=2)
    rename, swap = events.index("rename"), events.index("replace")
    pruning = events.index("unlink", swap)
    needed = [*tmp_path.iterdir(), *tmp_path.glob("*/*.bin")]
    assert {path.stat().st_ino for path in needed} <= set(events[:swap])
    assert tmp_path.stat().st_ino in events[rename:swap]
    assert tmp_path.stat().st_ino in events[swap:pruning]


def test_a_write_that_failed_to_commit_leaves_no_trace_in_memory(tmp_path, monkeypatch):
    index = build(tmp_path)
    index.upsert([3], points(1), [{"a": 1}])
    with monkeypatch.context() as patch:
        patch.setattr(Log, "append", lambda *arguments: fail())
        with pytest.raises(UnavailableError, match="No space left"):
            index.upsert([3, 4], points(2, seed=5), [{"a": 2}] * 2)
    index.upsert([5], points(1, seed=6), [{"a": 3}])
    assert contents(index) == state(tmp_path)
    assert [item["id"] for item in index.get([3, 4, 5])] == [3, 5]
    assert index.search(points(1, seed=6)[0], 1).distances.tolist() == [0]


def on_a_small_disk(folder):
    """Runs in a mount namespace of its own, with a 1 MB file system at `folder`."""
    path, ballast = folder / "index", folder / "ballast"
    index = annserve.build(points(10, 64), path, method="exact", auto_compact=False)
    ballast.write_bytes(bytes(700_000))

    def fill():
        for first in itertools.count(10, 100):
            index.upsert(range(first, first + 100), points(100, 64, seed=first))

    with pytest.raises(UnavailableError, match="full"):
        fill()
    acknowledged = contents(index)
    assert len(acknowledged) > 500
    for job in (index.compact, lambda: annserve.build(points(2000, 64), folder / "other", method="exact")):
        with pytest.raises(UnavailableError, match=r"No space left|full"):
            job()
    assert state(path) == acknowledged
    assert (len(list(path.iterdir())), (folder / "other").exists()) == (2, False)

    ballast.unlink()
    index.compact()
    index.upsert([-1], points(1, 64))
    acknowledged = contents(index)
    subprocess.run(["mount", "-o", "remount,bind,ro", folder], check=True)
    read_only = annserve.open(path)
    assert contents(read_only) == acknowledged
    assert read_only.search(points(1, 64)[0], 2).distances.tolist() == [0, 0]
    for job in (lambda: read_only.delete([0]), read_only.compact, read_only.drop):
        with pytest.raises(UnavailableError, match=r"(?i)read-?only"):
            job()
    assert state(path) == acknowledged


def test_a_full_disk_loses_nothing_and_a_read_only_one_serves(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a Linux mount namespace, to make a small file system")
    checkout = Path(__file__).parents[2]
    subprocess.run([*mounted, sys.executable, "-m", __name__, tmp_path], cwd=checkout, check=True)


if __name__ == "__main__":
    on_a_small_disk(Path(sys.argv[1]))
