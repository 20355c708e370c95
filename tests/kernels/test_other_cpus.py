"""The portable and AVX2 forms, each in a process of its own, since the compile target is set at import."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import annserve
from annserve.kernels.instructions import target_has

ROOT = Path(__file__).parents[2]
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
HAS_AVX2 = platform.machine() == "x86_64" and target_has("avx2")
TARGETS = [
    pytest.param(GENERIC, id="generic"),
    pytest.param(AVX2, id="avx2", marks=pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")),
]

SEARCH = """
import sys, numpy as np, annserve
index, queries = annserve.open(sys.argv[1]), np.load(sys.argv[2])
settings = [{"effort": 0.2}, {}, {"k": 100}, {"filter": {"even": True}}, {"memory": False}, {"exact": True}]
answers = [index.search(queries, **options) for options in settings]
np.save(sys.argv[3], np.hstack([part for hits in answers for part in (hits.ids, hits.distances)]))
"""


def run(environment, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_the_portable_kernels_match_their_twins_and_stay_within_bounds():
    others = ["tests/memories/test_kernels_match_numpy.py", "tests/build/test_hybrid_method.py"]
    awkward = "tests/index/engine/test_awkward_data.py"
    run(GENERIC, "-m", "pytest", "-xq", "tests/kernels", "--ignore", __file__, *others, awkward)


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
def test_the_avx2_instructions_match_their_twins():
    run(AVX2, "-m", "pytest", "-xq", "tests/kernels/test_operations.py")


@pytest.mark.parametrize("target", TARGETS)
def test_a_moved_index_gives_the_same_bits_on_a_plainer_cpu(target, tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(8200, 12)) @ rng.normal(size=(12, 70))).astype(np.float32)
    metadata = [{"even": row % 2 == 0} for row in range(8000)]
    index = annserve.build(rows[:8000], tmp_path / "first", metric="cosine", metadata=metadata)
    assert index.explain(rows[-1])["rounds"]
    np.save(tmp_path / "queries.npy", rows[8000:])
    run({}, "-c", SEARCH, index.path, tmp_path / "queries.npy", tmp_path / "native.npy")
    moved = shutil.move(index.path, tmp_path / "índice 索引")
    run(target, "-c", SEARCH, moved, tmp_path / "queries.npy", tmp_path / "plain.npy")
    assert (np.load(tmp_path / "native.npy") == np.load(tmp_path / "plain.npy")).all()
