"""A whole benchmark: pose the problem, give each method a process in turn, and write the report."""

import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from annserve import children, progress
from annserve.bench import document, machine, results
from annserve.bench.load import serve_and_load
from annserve.bench.methods import METHODS, OWN
from annserve.bench.methods.own import DEFAULT_SEARCH, index_path
from annserve.bench.problem import Problem, pose
from annserve.bench.results import Outcome, Results, Run, Settings
from annserve.bench.worker import Job
from annserve.datasets import Dataset
from annserve.errors import AnnserveError, ConflictError, InvalidInputError
from annserve.storage import disk

WORK = ".bench-work"  # inside the report's folder, until the run ends
_USUAL_POINTS = 14  # on a curve, for the progress bar


def benchmark(
    dataset: Dataset,
    methods: Sequence[str],
    settings: Settings,
    out: Path,
    *,
    overrides: Mapping[str, dict[str, Any]] | None = None,
    method_seconds: float | None = None,
    http: bool = False,
    fresh: bool = False,
    keep: bool = False,
) -> Results:
    """Write report.html, report.md and results.json in `out`, taking up a run that was stopped there."""
    methods = sorted(set(methods), key=list(METHODS).index)
    if http and methods[0] not in OWN:
        raise InvalidInputError(f"--http serves an annserve index: add one of {', '.join(OWN)} to --methods")
    work = out / WORK
    with _alone_in(work):
        if fresh:
            shutil.rmtree(work / "problem", ignore_errors=True)
        problem = pose(dataset, settings, work / "problem")
        limit = method_seconds or max(900, 900 * problem.data.rows * problem.data.dim / 128e6)
        jobs = [_complete(problem, name, (overrides or {}).get(name, {}), limit) for name in methods]
        found = Results(
            data=problem.data,
            settings=settings,
            machine=machine.describe(METHODS[name].package for name in methods),
            methods=[job.outcome for job in jobs],
            runs=[run for job in jobs for run in job.runs],
            filtered_runs=[run for job in jobs for run in job.filtered_runs],
        )
        try:
            if http and jobs[0].outcome.status == "finished":
                served = "clique" if methods[0] == "centres" else methods[0]
                found.http = serve_and_load(index_path(problem.folder / served, served), problem)
        finally:  # a server that fails must not cost the rest of the report
            results.save(found, out / "results.json")
            document.report(found).write(out)
        if not keep:
            shutil.rmtree(work)
    return found


def require_recall(found: Results, least: float) -> None:
    """The CI gate. annserve is judged at its default search; a peer, which has none, at its best."""
    subject = found.methods[0]
    if subject.status != "finished":
        raise AnnserveError(f"--min-recall: {subject.method} did not finish ({subject.status})")

    def judged(runs: list[Run], k: int) -> list[float]:
        mine = [run for run in runs if run.method == subject.method and run.k == k]
        return [run.recall for run in mine if run.params == DEFAULT_SEARCH or subject.method not in OWN]

    for runs, where in ((found.runs, ""), (found.filtered_runs, " under the filter")):
        for k in found.settings.ks:
            if (reached := max(judged(runs, k), default=1)) < least:
                advice = "; --target-recall raises the default" if subject.method in OWN else ""
                raise AnnserveError(
                    f"{subject.method} has recall@{k} {reached:.4f}{where}, "
                    f"below --min-recall {least}{advice}"
                )


@contextmanager
def _alone_in(work: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(disk.locked(work, wait=False))
        except BlockingIOError:
            raise ConflictError(f"another benchmark is writing to {work.parent}; choose another -o") from None
        yield


def _complete(problem: Problem, name: str, overrides: dict[str, Any], limit: float) -> Job:
    """The method's job, from an earlier run if that finished it on the same terms."""
    package, path = METHODS[name].package, problem.folder / f"{name}.json"
    job = Job(machine=machine.describe([package]), overrides=overrides, outcome=Outcome(method=name))
    if path.exists():
        earlier = results.load(Job, path)
        if (earlier.machine, earlier.overrides, earlier.outcome.status) == (
            job.machine,
            overrides,
            "finished",
        ):
            with progress.step(f"{name}: measured earlier"):
                return earlier
    if not machine.version(package):
        job.outcome.status, job.outcome.detail = "missing", f"install it with: pip install {package}"
        return job

    results.save(job, path)
    with progress.step(name, _USUAL_POINTS * len(problem.settings.ks)) as advance:
        code = _supervise(path, limit, advance)
    job = results.load(Job, path)
    if job.outcome.status != "finished":
        if code is None:
            job.outcome.status, job.outcome.detail = (
                "timed out",
                f"stopped after {limit:g} s (--method-seconds)",
            )
        else:
            said = path.with_suffix(".log").read_text(errors="replace").strip().rpartition("\n")[2]
            job.outcome.detail = f"ended by {signal.Signals(-code).name}" if code < 0 else said[:300]
    return job


def _supervise(path: Path, limit: float, advance: progress.Advance) -> int | None:
    """The worker's exit code, or None if it ran out of time."""
    command = children.command("annserve.bench.worker", str(path))
    environment = children.environment() | {"PYTHON_COLORS": "0"}
    deadline, shown = monotonic() + limit, 0
    with (
        path.with_suffix(".log").open("wb") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as worker,
    ):
        try:
            while (left := deadline - monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    return worker.wait(min(left, 1))
                points = len(results.load(Job, path).runs)
                advance(points - shown)
                shown = points
            return None
        finally:
            worker.kill()
