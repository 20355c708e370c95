import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import annserve
from annserve.bench.recall import Judge
from annserve.cli import app
from annserve.metric import Metric

PLUGIN = Path(__file__).parents[2] / "benchmarks/plugin"


def test_the_demo_builds_benchmarks_and_queries_a_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.import_module("annserve.cli.demo"), "POINT_SECONDS", 0.004)

    said = CliRunner().invoke(app, ["demo"], catch_exceptions=False).stdout

    (answer,) = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
    assert len(answer["results"]) == 3
    assert len(annserve.open("indexes/sample")) > 10_000
    runs = json.loads(Path("reports/sample/results.json").read_text())["runs"]
    assert {run["method"] for run in runs if run["recall"] > 0.8} == {"clique", "kd-tree", "lsh"}
    assert "annserve serve indexes/sample" in said


@pytest.mark.parametrize(("distance", "metric"), [("euclidean", "l2"), ("angular", "cosine"), ("ip", "dot")])
def test_the_plugin_answers_as_its_harness_calls_it(distance, metric, tmp_path, monkeypatch):
    algorithms = tmp_path / "ann_benchmarks/algorithms"
    shutil.copytree(PLUGIN, algorithms / "annserve")
    (algorithms / "base").mkdir()
    (algorithms / "base/module.py").write_text("class BaseANN: ...")
    monkeypatch.syspath_prepend(tmp_path)
    (entry,) = yaml.safe_load((PLUGIN / "config.yml").read_text())["float"]["any"]
    (group,) = entry["run_groups"].values()
    vectors, queries = np.split(np.random.default_rng(0).normal(size=(520, 8)), [500])

    constructor = getattr(importlib.import_module(entry["module"] + ".module"), entry["constructor"])
    plugin = constructor(distance, group["args"][0][0])
    plugin.fit(vectors)
    plugin.set_query_arguments(group["query_args"][0][-1])
    plugin.batch_query(queries, 10)

    assert Judge.of(vectors, queries, 10, Metric(metric)).recall(plugin.res, 10).value == 1
    assert np.array_equal(plugin.query(queries[0], 10), plugin.res[0])
    assert plugin.get_memory_usage() > 500 * 8 * 4 / 1024
