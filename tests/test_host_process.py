"""What the process around annserve has already set up: CPU limits, other libraries, its working folder."""

import builtins
import importlib.util
import io
import os
import subprocess
import sys

import pytest

import annserve
from annserve import threads
from annserve.server.process import running
from tests.index.support import points

CPU_MAX = "/sys/fs/cgroup/cpu.max"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="quotas and affinity are Linux's")
@pytest.mark.parametrize(
    ("quota", "affinity", "expected"),
    [("max", 64, 64), ("100000", 64, 1), ("250000", 64, 3), ("max", 2, 2), ("800000", 2, 2)],
)
def test_threads_follow_the_quota_and_the_affinity(monkeypatch, quota, affinity, expected):
    exists, real_open = os.path.exists, builtins.open

    def opened(path, *arguments, **options):
        return io.StringIO(f"{quota} 100000") if path == CPU_MAX else real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(affinity)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == CPU_MAX or exists(path))
    monkeypatch.setattr(builtins, "open", opened)
    assert threads.usable_cpus.__wrapped__() == expected


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="it needs the decisive extra")
def test_building_and_searching_work_after_torch_has_started_its_threads(tmp_path):
    code = """
import torch
torch.set_num_threads(2)
torch.manual_seed(0)
vectors = torch.randn(2500, 8) @ torch.randn(8, 64)
import annserve
index = annserve.build(vectors, "index", threads=2)
assert index.info()["parts"]
assert index.search(vectors, 1, recall=0.99, threads=2).ids.ravel().tolist() == list(range(2500))
assert (vectors @ vectors.T).shape == (2500, 2500)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=300)


def test_a_child_server_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    annserve.build(points(3), tmp_path / "few")
    (tmp_path / "typer.py").write_text("raise SystemExit('a file of the user was imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    with running("few") as server:
        assert len(annserve.Client(server.url).index("few")) == 3
