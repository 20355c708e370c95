"""One contract for every contestant."""

import numpy as np
import pytest

from annserve.bench import machine
from annserve.bench.methods import METHODS
from annserve.bench.methods.base import Filter, Task
from annserve.bench.recall import Judge
from annserve.metric import Metric


def built(name, metric, folder, **task):
    if not machine.version(METHODS[name].package):
        pytest.skip(f"{METHODS[name].package} is not installed")
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1260, 5)) @ rng.normal(size=(5, 13)) * rng.uniform(0.5, 2, (1260, 1))
    vectors, queries = np.split(points.astype(np.float32), [1200])
    vectors.flags.writeable = False
    (folder / name).mkdir()
    method = METHODS[name].load()(Task(vectors, metric, folder / name, threads=1, **task))
    method.build()
    return method, vectors, queries


@pytest.mark.parametrize("metric", Metric)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_finds_the_neighbours_at_its_most_thorough(name, metric, tmp_path):
    method, vectors, queries = built(name, metric, tmp_path)
    judge, asked = Judge.of(vectors, queries, 10, metric), method.prepare(queries)

    searcher = method.searcher(10, method.ladders(10)[-1][-1])

    assert judge.recall(searcher.many(asked), 10).value >= 0.98
    assert judge.recall(np.array([searcher.one(query) for query in asked]), 10).value >= 0.98
    assert method.size() > vectors.nbytes


@pytest.mark.parametrize("name", ["clique", "hybrid", "exact", "faiss-ivfpq", "faiss-hnsw"])
def test_methods_that_filter_search_among_the_matching_rows(name, tmp_path):
    only = Filter({"shelf": 1}, np.arange(1200) % 7 == 1)
    method, vectors, queries = built(
        name, Metric.L2, tmp_path, metadata=[{"shelf": n % 7} for n in range(1200)]
    )

    rows = method.searcher(10, method.ladders(10)[-1][-1], only).many(method.prepare(queries))

    assert method.can_filter
    assert Judge.of(vectors, queries, 10, Metric.L2, only.allowed).recall(rows, 10).value >= 0.98
