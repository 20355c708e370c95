"""The process that builds and sweeps one method: `python -m annserve.bench.worker JOB_FILE`.

It writes the job's file again after each point, so whatever it measured outlives it.
"""

import os
import shutil
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import Any

from msgspec import Struct
from threadpoolctl import threadpool_limits

from annserve.bench import machine, results
from annserve.bench.methods import METHODS
from annserve.bench.methods.base import Method, Task
from annserve.bench.methods.own import Centres, Own
from annserve.bench.problem import Problem
from annserve.bench.results import Machine, Outcome, Run
from annserve.bench.sweep import Sweep
from annserve.errors import InvalidInputError


class Job(Struct, kw_only=True):
    machine: Machine
    overrides: dict[str, Any]
    outcome: Outcome
    runs: list[Run] = []
    filtered_runs: list[Run] = []


def work(path: Path) -> None:
    job, problem = results.load(Job, path), Problem.read(path.parent)
    outcome, settings, scratch = job.outcome, problem.settings, path.with_suffix("")
    outcome.started = datetime.now(UTC).isoformat(timespec="seconds")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    vectors, threads = problem.array("vectors"), job.machine.threads
    task = Task(
        vectors, problem.data.metric, scratch, threads, settings.seed, problem.metadata(), job.overrides
    )
    method = METHODS[outcome.method].load()(task)
    if unknown := job.overrides.keys() - (known := method.default_settings().keys()):
        raise InvalidInputError(f"no build setting {', '.join(unknown)}; there are {', '.join(known)}")

    outcome.settings = method.settings
    with threadpool_limits(threads):
        _build(method, outcome)
    shutil.rmtree(scratch)
    results.save(job, path)

    only = problem.filter() if method.can_filter else None
    with threadpool_limits(1):
        for kept, runs in [(None, job.runs), (only, job.filtered_runs)][: 2 if only else 1]:
            for k in settings.ks:
                sweep = Sweep(outcome.method, method, k, settings.point_seconds, kept)
                for run in sweep.runs(*problem.judges(kept)):
                    runs.append(run)
                    results.save(job, path)
    outcome.status = "finished"
    results.save(job, path)


def _build(method: Method, outcome: Outcome) -> None:
    if isinstance(method, Centres) and method.path.exists():
        return  # it searches the index that `clique` built
    if isinstance(method, Own):
        method.rehearse()
    began = perf_counter()
    method.build()
    outcome.build_seconds = perf_counter() - began
    outcome.peak_bytes = machine.peak_memory()
    outcome.index_bytes = method.size()


def _end_with_parent() -> None:
    """The parent holds our input open for as long as it lives."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    work(Path(sys.argv[1]))
