"""Building one shard, from its file of rows to a finished shard, in whichever process is given the task."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from annserve.build.memory import Allocator
from annserve.build.train import Trained, train
from annserve.errors import AnnserveError
from annserve.kernels.structs import Floats
from annserve.metric import Metric
from annserve.storage import disk
from annserve.storage.finished import FinishedShard
from annserve.storage.manifest import Recipe

QUERIES_FILE = "queries.npy"


class Task(msgspec.Struct, frozen=True):
    """Names its input and output by paths on storage that all workers share. It holds no vectors."""

    number: int
    digest: str
    index_folder: str
    workshop: str
    shape: tuple[int, int]
    dtype: str
    recipe: Recipe
    threads: int
    spare: int  # bytes of working memory beyond the least that training needs

    @property
    def result(self) -> FinishedShard:
        return FinishedShard(Path(self.index_folder), self.digest)


def rows_file(workshop: Path, number: int) -> Path:
    return workshop / f"{number}.rows"


def train_within(
    vectors: NDArray[Any], recipe: Recipe, queries: Floats | None, threads: int, allocate: Allocator
) -> Trained:
    return train(
        vectors,
        Metric(recipe.metric),
        method=recipe.method,
        target_recall=recipe.target_recall,
        queries=queries,
        threads=threads,
        seed=recipe.seed,
        allocate=allocate,
    )


def build_shard(task: Task) -> None:
    workshop = Path(task.workshop)
    if not workshop.is_dir():
        raise AnnserveError(f"a worker cannot see {task.index_folder}; all must share it, at that path")
    vectors = (
        np.memmap(rows_file(workshop, task.number), task.dtype, "r", shape=task.shape)
        if task.shape[0]
        else np.empty(task.shape, task.dtype)
    )
    queries = np.load(workshop / QUERIES_FILE) if (workshop / QUERIES_FILE).exists() else None
    with disk.writing_to(Path(task.index_folder)):
        trained = train_within(vectors, task.recipe, queries, task.threads, Allocator(task.spare, workshop))
        task.result.save(trained.arrays, trained.settings, workshop)


if __name__ == "__main__":
    build_shard(msgspec.json.decode(sys.stdin.buffer.read(), type=Task))
