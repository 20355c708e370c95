"""Truth and recall in plain NumPy."""

import numpy as np
from scipy.spatial.distance import cdist

from annserve.build.train import train
from annserve.index.engine import Engine
from annserve.metric import Metric

METRICS = ["l2", "cosine", "dot"]


def engine_of(vectors, metric="l2", **options):
    return Engine(*train(vectors, Metric(metric), **options))


def cloud(rng, rows, dim, rank=12):
    """Rows near a subspace, as real vectors are."""
    basis = np.random.default_rng(dim).normal(size=(rank, dim))
    return (rng.normal(size=(rows, rank)) @ basis + 0.3 * rng.normal(size=(rows, dim))).astype(np.float32)


def distance_table(queries, vectors, metric="l2"):
    q, x = queries.astype(float), vectors.astype(float)
    return -q @ x.T if metric == "dot" else cdist(q, x, "euclidean" if metric == "l2" else "cosine")


def recall_of(rows, table):
    """Of answers with distinct rows, against a table of true distances in which hidden rows are infinite."""
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    assert (rows >= 0).all()
    kth = np.partition(table, rows.shape[1] - 1, axis=1)[:, rows.shape[1] - 1, None]
    found = np.take_along_axis(table, rows, 1)
    assert np.isfinite(found).all()
    return (found <= kth + 1e-6 * abs(kth) + 1e-15).mean()
