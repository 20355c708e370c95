"""A sharded build: deal the rows into one file a shard, have workers build them, and collect the results."""

import shutil
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from annserve import progress
from annserve.build.shard import QUERIES_FILE, Task, rows_file
from annserve.build.workers import Share, Workers
from annserve.errors import UnavailableError
from annserve.index.shards import dealt
from annserve.kernels.structs import Floats
from annserve.storage.folder import Draft
from annserve.storage.manifest import Recipe, Shard

ATTEMPTS = 3


def add_shards(
    draft: Draft,
    pieces: Iterable[NDArray[Any]],
    count: int,
    recipe: Recipe,
    queries: Floats | None,
    workers: Workers,
    share: Share,
) -> list[Shard]:
    """Put `count` shards of the rows into the draft. `pieces` are the rows in order, in one array or more."""
    workshop = draft.path / "workshop"
    workshop.mkdir()
    with progress.step("Dealing rows"):
        tasks = _deal(workshop, pieces, count, recipe, queries, share)
    settings: dict[int, dict[str, Any]] = {}

    def unfinished() -> list[Task]:
        for task in tasks:
            if task.number not in settings and (found := task.result.add_to(draft, task.number)) is not None:
                settings[task.number] = found
        return [task for task in tasks if task.number not in settings]

    left, cause = unfinished(), "a finished shard did not arrive intact"
    for _ in range(ATTEMPTS):
        if not left:
            break
        with progress.step(f"Building {len(left)} of {count} shards", len(left)) as advance:
            with progress.shown(False):
                for failure in workers.run(left, share):
                    cause = failure or cause
                    advance(1)
            left = unfinished()
    if left:
        raise UnavailableError(
            f"{len(left)} of {count} shards failed {ATTEMPTS} times: {cause}. "
            "The others are kept, and the same build goes on from them",
            code="shard_failed",
        )
    shutil.rmtree(workshop)
    return [Shard(task.shape[0], settings[task.number]) for task in tasks]


def _deal(
    workshop: Path,
    pieces: Iterable[NDArray[Any]],
    count: int,
    recipe: Recipe,
    queries: Floats | None,
    share: Share,
) -> list[Task]:
    """One pass over the input, whatever its format, so that each worker reads its own rows and no others."""
    rows, digests = [0] * count, [xxhash.xxh3_128() for _ in range(count)]
    for piece in pieces:
        for number, own in enumerate(dealt(piece, sum(rows), count)):
            with rows_file(workshop, number).open("ab") as file:
                file.write(own.data)
            digests[number].update(own.data)
            rows[number] += len(own)
    dim, dtype = piece.shape[1], piece.dtype.str
    if queries is not None:
        np.save(workshop / QUERIES_FILE, queries)
    # A shard is the same whatever memory it was built in, so a build may go on under another limit.
    asked = [version("annserve"), msgspec.structs.replace(recipe, memory_limit=None), dim, dtype]
    for number, digest in enumerate(digests):
        digest.update(msgspec.json.encode([*asked, number, None if queries is None else queries.tobytes()]))
    folders = str(workshop.parent.parent), str(workshop)
    return [
        Task(n, digests[n].hexdigest(), *folders, (rows[n], dim), dtype, recipe, share.threads, share.spare)
        for n in range(count)
    ]
