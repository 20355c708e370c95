"""The rows, queries and truth that every method faces, kept in a folder that each worker maps."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import feather

from annserve.bench import results
from annserve.bench.methods.base import Filter
from annserve.bench.recall import Judge
from annserve.bench.results import Data, Settings
from annserve.datasets import Dataset
from annserve.errors import InvalidInputError
from annserve.index.filters import matching
from annserve.threads import spans
from annserve.vectors import as_vectors, check_rows

_FEWEST_QUERIES = 10
_MOST_TUNING_QUERIES = 2_000
_AGREEMENT = 0.99  # truth computed in float32 may swap a few near ties
_BLOCK = 8_192


@dataclass(frozen=True)
class Problem:
    folder: Path
    data: Data
    settings: Settings

    @classmethod
    def read(cls, folder: Path) -> "Problem":
        return cls(folder, *results.load(tuple[Data, Settings], folder / "problem.json"))

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def metadata(self) -> Any:
        return None if self.settings.filter is None else feather.read_table(self.folder / "metadata.arrow")

    def filter(self) -> Filter | None:
        return None if self.settings.filter is None else Filter(self.settings.filter, self.array("allowed"))

    def judges(self, only: Filter | None = None) -> tuple[Judge, Judge]:
        """For the tuning queries, and for the reported ones."""
        reach, allowed = (self.array("filtered_reach"), only.allowed) if only else (self.array("reach"), None)
        judge = Judge(self.array("vectors"), self.array("queries").copy(), self.data.metric, reach, allowed)
        return judge.only(slice(self.data.tuning_queries)), judge.only(slice(self.data.tuning_queries, None))


def pose(dataset: Dataset, settings: Settings, folder: Path) -> Problem:
    """Fill `folder`. If it holds this very problem already, everything in it is kept."""
    kept, queries, given = _split(dataset, settings)
    if max(settings.ks) > len(kept):
        raise InvalidInputError(
            f"k = {max(settings.ks)} is more than the {len(kept):,} rows to index", field="k"
        )
    metadata, allowed = _filtered(dataset, kept, settings.filter)
    tuning = min(len(queries) // 4, _MOST_TUNING_QUERIES)
    data = Data(
        name=dataset.name,
        rows=len(kept),
        dim=queries.shape[1],
        metric=dataset.metric,
        checksum=_checksum(dataset.vectors, kept, queries),
        held_out=dataset.queries is None,
        tuning_queries=tuning,
        queries=len(queries) - tuning,
        truth_checked=given is not None,
        matching_rows=None if allowed is None else int(allowed.sum()),
    )
    problem = Problem(folder, data, settings)
    posed = (folder / "problem.json").exists() and Problem.read(folder) == problem
    if not posed or (allowed is not None and not np.array_equal(allowed, problem.array("allowed"))):
        _write(problem, dataset.vectors, kept, queries, metadata, allowed)
    if given is not None:
        _check_truth(given, Judge(problem.array("vectors"), queries, data.metric, problem.array("reach")))
    return problem


def _split(dataset: Dataset, settings: Settings) -> tuple[NDArray[np.int64], NDArray[np.float32], Any]:
    """The rows to index; the queries, shuffled so that any first few are a fair sample; their given truth."""
    rng, rows = np.random.default_rng(settings.seed), len(dataset.vectors)
    if dataset.queries is None:
        if rows < 10 * _FEWEST_QUERIES:
            raise InvalidInputError(
                f"{dataset.name} has {rows} rows; holding out queries needs {10 * _FEWEST_QUERIES}, "
                "or give --queries"
            )
        held = rng.choice(rows, min(settings.max_queries, rows // 10), replace=False)
        return np.delete(np.arange(rows), held), as_vectors(dataset.vectors[held]), None

    queries = as_vectors(dataset.queries, dataset.vectors.shape[1])
    check_rows(queries, dataset.metric, "query {}".format)
    if len(queries) < _FEWEST_QUERIES:
        raise InvalidInputError(f"a benchmark needs {_FEWEST_QUERIES} queries, and there are {len(queries)}")
    chosen = rng.permutation(len(queries))[: settings.max_queries]
    if dataset.truth is None:
        return np.arange(rows), queries[chosen], None
    if len(dataset.truth) != len(queries):
        raise _wrong_truth(f"it has {len(dataset.truth):,} lines for {len(queries):,} queries")
    if dataset.truth.max() >= rows:
        raise _wrong_truth(f"it names row {dataset.truth.max():,} of {rows:,}, so it is for a larger base")
    return np.arange(rows), queries[chosen], dataset.truth[chosen]


def _filtered(
    dataset: Dataset, kept: NDArray[np.int64], expression: dict[str, Any] | None
) -> tuple[Any, Any]:
    if expression is None:
        return None, None
    if dataset.metadata is None:
        raise InvalidInputError(f"{dataset.name} has no metadata to filter; give --metadata", field="filter")
    metadata: pa.Table = dataset.metadata.take(kept)
    allowed = matching(metadata, expression)
    if not allowed.any():
        fields = ", ".join(metadata.column_names)
        raise InvalidInputError(f"the filter keeps no row; the fields are {fields}", field="filter")
    return metadata, allowed


def _checksum(vectors: NDArray[Any], kept: NDArray[np.int64], queries: NDArray[np.float32]) -> str:
    digest = hashlib.sha256()
    for span in spans(len(kept), _BLOCK):
        digest.update(np.ascontiguousarray(vectors[kept[span]], "<f4").data)
    digest.update(np.ascontiguousarray(queries, "<f4").data)
    return digest.hexdigest()


def _write(
    problem: Problem,
    source: NDArray[Any],
    kept: NDArray[np.int64],
    queries: NDArray[np.float32],
    metadata: Any,
    allowed: NDArray[np.bool_] | None,
) -> None:
    folder, data, k = problem.folder, problem.data, max(problem.settings.ks)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", source.dtype, (data.rows, data.dim))
    for span in spans(data.rows, _BLOCK):
        vectors[span] = source[kept[span]]
    np.save(folder / "queries.npy", queries)
    np.save(folder / "reach.npy", Judge.of(np.asarray(vectors), queries, k, data.metric).reach)
    if allowed is not None:
        feather.write_feather(metadata, folder / "metadata.arrow")
        np.save(folder / "allowed.npy", allowed)
        np.save(folder / "filtered_reach.npy", Judge.of(vectors, queries, k, data.metric, allowed).reach)
    results.save((data, problem.settings), folder / "problem.json")


def _check_truth(given: NDArray[Any], judge: Judge) -> None:
    k = min(given.shape[1], judge.reach.shape[1])
    agreement = judge.recall(given, k).value
    if agreement < _AGREEMENT:
        raise _wrong_truth(
            f"only {agreement:.1%} of its neighbours are the nearest by {judge.metric}, "
            "so it was made for another metric or other rows"
        )


def _wrong_truth(reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"the ground truth does not fit: {reason}. Check the files and --metric, or pass --ignore-truth",
        code="wrong_truth",
    )
