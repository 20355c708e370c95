import json
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from annserve import AnnserveError, datasets
from annserve.bench import run, truth
from annserve.bench.problem import pose
from annserve.bench.results import Results, Settings, load
from annserve.cli import app
from annserve.metric import Metric
from annserve.storage import disk

QUICK = ["--point-seconds", "0.004", "-o", "out"]
POINTS = np.random.default_rng(0).normal(size=(1100, 12)).astype(np.float32)
BASE, QUERIES = POINTS[:1000], POINTS[1000:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", BASE)


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *arguments, *QUICK], catch_exceptions=False).stdout


@pytest.fixture
def found(tmp_path):
    return lambda: load(Results, tmp_path / "out/results.json")


def public_set(neighbours):
    with h5py.File("set.hdf5", "w") as file:
        file.attrs["distance"] = "euclidean"
        file["train"], file["test"], file["neighbors"] = BASE, QUERIES, neighbours
    return "set.hdf5"


def test_a_users_file_becomes_a_whole_report(tmp_path, found):
    pq.write_table(pa.table({"embedding": list(BASE), "shelf": np.arange(1000) % 10}), "mine.parquet")

    said = bench(
        "mine.parquet",
        "--methods",
        "kd-tree,centres,clique",
        "--filter",
        '{"shelf": 3}',
        "--http",
        "--min-recall",
        "0.9",
    )

    plain = json.loads((tmp_path / "out/results.json").read_text())
    assert all({"method", "k", "recall", "qps", "params"} <= one.keys() for one in plain["runs"])
    results = found()
    assert {(r.method, r.k) for r in results.runs} == {
        (m, k) for m in ("clique", "centres", "kd-tree") for k in (1, 10)
    }
    assert all(r.recall_low <= r.recall <= r.recall_high and r.p50_ms <= r.p99_ms for r in results.runs)
    assert (results.data.rows, results.data.tuning_queries, results.data.queries) == (900, 25, 75)
    assert {r.method for r in results.filtered_runs if r.recall > 0.9} == {"clique", "centres"}
    assert (results.http[0].errors, results.http[0].recall) == (0, 1)
    for name in ("report.html", "report.md"):
        text = (tmp_path / "out" / name).read_text()
        for part in (
            "SIFT1M on other",
            "What the memory saves",
            "Over HTTP",
            "no filter here: kd-tree",
            results.data.checksum,
        ):
            assert part in text
    assert "kd-tree" in said
    assert not (tmp_path / "out" / run.WORK).exists()


def test_tuning_reported_and_indexed_rows_are_all_apart(tmp_path):
    problem = pose(datasets.from_memory(BASE), Settings(), tmp_path / "work")
    parts = [problem.array("vectors"), *(judge.queries for judge in problem.judges())]
    assert sorted(map(bytes, np.vstack(parts))) == sorted(map(bytes, BASE))


def test_right_truth_is_accepted_and_the_gate_can_fail(found):
    source = public_set(truth.nearest(BASE, QUERIES, 20, Metric.L2)[0])
    with pytest.raises(AnnserveError, match=r"lsh has recall@\d+ 0\.\d+, below --min-recall 0.99"):
        bench(
            source,
            "--methods",
            "lsh",
            "--set",
            "lsh.bits=40",
            "--set",
            "lsh.tables=1",
            "--min-recall",
            "0.99",
        )
    assert found().data.truth_checked
    assert found().methods[0].settings == {"tables": 1, "bits": 40}


@pytest.mark.parametrize(
    ("rows", "metric", "cause"), [(BASE, Metric.DOT, "another metric"), (POINTS, Metric.L2, "larger base")]
)
def test_truth_for_other_data_is_refused(rows, metric, cause):
    with pytest.raises(AnnserveError, match=cause):
        bench(public_set(truth.nearest(rows, QUERIES, 10, metric)[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "kdtree"], "did you mean kd-tree"),
        (["-k", "0"], "from 1 to 10,000"),
        (["-k", "1e17"], "from 1 to 10,000"),
        (["-k", "901"], "more than the 900 rows"),
        (["--filter", "{a: 1}"], "not JSON"),
        (["--filter", '{"a": 1}'], "no metadata"),
        (["--set", "trees=4"], "METHOD.SETTING=VALUE"),
        (["--methods", "lsh", "--http"], "serves an annserve index"),
        (["--truth", "base.npy"], "needs the --queries"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(AnnserveError, match=message):
        bench("base.npy", *arguments)


@pytest.mark.parametrize(
    ("library", "limit", "status", "detail"),
    [
        ("import os; os.abort()", "60", "crashed", "ended by SIGABRT"),
        ("raise MemoryError('no room')", "60", "crashed", "MemoryError: no room"),
        ("import time; time.sleep(60)", "0.5", "timed out", "stopped after 0.5 s (--method-seconds)"),
    ],
)
def test_a_failing_library_is_reported(library, limit, status, detail, tmp_path, monkeypatch, found):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/cv2.py").write_text(library)
    monkeypatch.syspath_prepend(tmp_path / "broken")  # a worker imports from where its parent does
    with pytest.raises(AnnserveError, match="no method gave a result"):
        bench("base.npy", "--methods", "kd-tree", "--method-seconds", limit)
    assert (found().methods[0].status, found().methods[0].detail) == (status, detail)


def test_the_run_goes_on_past_missing_and_failing_methods(monkeypatch, found):
    monkeypatch.setitem(run.METHODS, "scann", run.METHODS["scann"]._replace(package="absent"))
    said = bench("base.npy", "--methods", "kd-tree,ann,scann", "--set", "kd-tree.tres=4")
    assert [outcome.status for outcome in found().methods] == ["crashed", "finished", "missing"]
    assert "no build setting tres; there are trees" in said
    assert "pip install absent" in said


def test_a_stopped_run_resumes_unless_its_terms_changed(tmp_path, found):
    arguments = ["base.npy", "--methods", "kd-tree,ann"]
    work = tmp_path / "out" / run.WORK / "problem"
    command = [sys.executable, "-m", "annserve", "bench", *arguments, *QUICK]
    # A shell starts background jobs, and so perhaps these tests, deaf to Ctrl-C.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as first:
        while not (work / "ann.json").exists():
            assert first.poll() is None
            time.sleep(0.01)
        first.send_signal(signal.SIGINT)
    speeds = [one["qps"] for one in json.loads((work / "kd-tree.json").read_text())["runs"]]

    bench(*arguments, "--keep")
    assert [outcome.status for outcome in found().methods] == ["finished", "finished"]
    assert [one.qps for one in found().runs if one.method == "kd-tree"] == speeds

    np.save("base.npy", BASE[::-1])
    bench("base.npy", "--methods", "kd-tree")
    assert [one.qps for one in found().runs] != speeds


def test_two_runs_cannot_share_a_folder(tmp_path):
    (work := tmp_path / "out" / run.WORK).mkdir(parents=True)
    with (
        disk.locked(work),
        pytest.raises(AnnserveError, match="another"),
    ):
        bench("base.npy")
