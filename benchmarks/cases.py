"""What the parts of features.py share: made-up items, their indexes, and contests in turns."""

import os
import statistics
from functools import cached_property, partial
from itertools import count

import faiss
import items
import numpy as np
import pyarrow as pa
from items import names, seconds

import annserve

DIM, QUERIES = 96, 1000
TURNS, PATIENCE = 7, 0.3  # a contest ends after this many turns or seconds
KINDS = {metric: {"metric": metric} for metric in ("l2", "cosine", "dot")}
KINDS |= {"`hybrid`": {"method": "hybrid"}, "`exact`": {"method": "exact"}, "2 shards": {"shards": 2}}


def made_up(rows, dim, seed):
    """Points of 200 clusters in 24 dimensions, mapped linearly to `dim`, with a tenth as much noise added."""
    shape, chance = np.random.default_rng(0), np.random.default_rng(seed)
    centres, mapping = shape.normal(size=(200, 24)), shape.normal(size=(24, dim)) / 48**0.5
    points = centres[chance.integers(0, 200, rows)] + chance.normal(size=(rows, 24))
    return points.astype("f4") @ mapping.astype("f4") + chance.standard_normal((rows, dim), "f4") / 10


def race(*calls):
    """Each call's median seconds, after a turn to warm up. It gets the turn's number, to vary its input."""
    times = []
    os.sync()  # or an earlier contest's files would be written during this one
    while len(times) < TURNS and np.sum(times[1:]) < PATIENCE:
        times.append([seconds(call, len(times)) for call in calls])
    return [statistics.median(own[1:]) for own in zip(*times, strict=True)]


def flat(vectors, metric="l2"):
    index = faiss.IndexFlat(
        vectors.shape[1], faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    )
    index.add(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors)
    return index


def sync(*paths):
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())


class Case:
    """Made-up items, and their indexes, each built when it is first needed."""

    def __init__(self, folder, rows, dim):
        self.folder, self.rows, self.dim = folder, rows, dim
        self.vectors, self.queries = made_up(rows, dim, 1), made_up(QUERIES, dim, 2)
        self.ids, self.fields = names(range(rows)), items.fields(rows)
        self.build_seconds, self._serial = {}, count()

    def path(self, suffix=""):
        return self.folder / f"{next(self._serial)}{suffix}"

    def bare(self, kind="l2"):
        return self._index(kind, **KINDS[kind])

    def full(self):
        return self._index("full", ids=self.ids, metadata=self.fields)

    def _index(self, name, **options):
        if name not in self.build_seconds:
            build = partial(annserve.build, self.vectors, self.folder / name, **options)
            self.build_seconds[name] = seconds(build)
        return annserve.open(self.folder / name)

    def copy(self):
        self.full().backup(path := self.path())
        return annserve.open(path, auto_compact=False)

    def written(self):
        """A copy with one item in twenty replaced."""
        index = self.copy()
        ids = self.ids[::20]
        index.upsert(ids, made_up(len(ids), self.dim, 3), self.fields[: len(ids)])
        return index

    @cached_property
    def table(self):
        vectors = pa.FixedSizeListArray.from_arrays(self.vectors.ravel(), self.dim)
        return pa.table({"id": self.ids, "vector": vectors, **self.fields.to_pydict()})

    def calls(self, size):
        """For each method that works on `size` items, its arguments at every turn."""
        old = [names(range(turn * size, (turn + 1) * size)) for turn in range(TURNS)]
        new = [names(range(self.rows + turn * size, self.rows + (turn + 1) * size)) for turn in range(TURNS)]
        records = self.fields[:size].to_pylist()
        return {
            "get": [{"ids": ids} for ids in old],
            "list": [{"limit": size, "after": f"doc-{turn}"} for turn in range(TURNS)],
            "upsert": [{"ids": ids, "vectors": self.queries[:size], "metadata": records} for ids in new],
            "set_metadata": [{"ids": ids, "metadata": records} for ids in old],
            "delete": [{"ids": ids} for ids in new],
        }


def turns(index, method, arguments):
    """A call for `race`. Hits are read whole, since a server has to send them whole."""

    def call(turn):
        answer = getattr(index, method)(**arguments[turn])
        return (answer.ids, answer.metadata_json()) if isinstance(answer, annserve.Hits) else answer

    return call
