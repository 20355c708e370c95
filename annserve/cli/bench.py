"""`annserve bench`."""

import difflib
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from annserve import limits
from annserve.bench.methods import DEFAULTS, METHODS, OWN
from annserve.cli.options import parsed_filter
from annserve.errors import AnnserveError, InvalidInputError
from annserve.metric import Metric

if TYPE_CHECKING:
    from annserve.bench.results import Results


def _option(help: str, *flags: str, **checks: Any) -> Any:
    return typer.Option(*flags, help=help, **checks)


def bench(
    sources: Annotated[list[str], typer.Argument(metavar="DATASET", help="Files, a folder or a known name.")],
    methods: Annotated[str, _option(f"With commas, from: all, {', '.join(METHODS)}.")] = ",".join(DEFAULTS),
    k: Annotated[str, _option("Neighbours a query; several with commas.", "-k")] = "1,10",
    queries: Annotated[Path | None, _option("By default the data set's own, or rows held out.")] = None,
    truth: Annotated[Path | None, _option("Each query's true neighbours, to be checked.")] = None,
    ignore_truth: Annotated[
        bool, _option("Do not check the data set's own truth.", "--ignore-truth")
    ] = False,
    output: Annotated[
        Path | None, _option("The report's folder.", "-o", "--output", show_default="reports/NAME")
    ] = None,
    metric: Annotated[Metric | None, _option("By default the one that the file states, or l2.")] = None,
    vector_column: Annotated[str | None, _option("The column that holds the vectors.")] = None,
    id_column: Annotated[str | None, _option("The column that holds the ids.")] = None,
    metadata: Annotated[Path | None, _option("A file of metadata, for --filter.")] = None,
    filter: Annotated[str | None, _option("Also measure under this filter, in JSON.")] = None,
    http: Annotated[bool, _option("Also load a real server at fixed arrival rates.", "--http")] = False,
    min_recall: Annotated[
        float | None, _option("Fail if the default search's recall is lower.", min=0, max=1)
    ] = None,
    target_recall: Annotated[
        float | None, _option("What annserve's indexes are built for.", show_default="0.95")
    ] = None,
    set_: Annotated[list[str] | None, _option("A build setting, as in kd-tree.trees=4.", "--set")] = None,
    max_queries: Annotated[int, _option("Use no more queries than this.", min=10)] = 10_000,
    point_seconds: Annotated[float, _option("Time for each setting.", min=0.001, max=3600)] = 2.0,
    method_seconds: Annotated[
        float | None, _option("Time for each method.", min=0.1, show_default="900, and more for large data")
    ] = None,
    seed: Annotated[int, _option("For the choice of queries, and for builds.", min=0, max=2**31 - 1)] = 0,
    fresh: Annotated[bool, _option("Start again instead of resuming.", "--fresh")] = False,
    keep: Annotated[bool, _option("Keep the work, so that a later run can add methods.", "--keep")] = False,
) -> None:
    """Measure recall against speed beside other libraries, and write report.html, report.md and results.json.

    A run that was stopped resumes when it is given again.
    """
    names, ks, expression = _methods(methods), _ks(k), parsed_filter(filter)
    overrides = _overrides(set_ or [], names, target_recall)

    from annserve import api, datasets
    from annserve.bench import run
    from annserve.bench.results import Settings

    api.refuse_indexes(sources)
    dataset = datasets.read(
        sources, vector_column=vector_column, id_column=id_column, metadata=metadata, metric=metric
    )
    if queries:
        dataset = replace(dataset, queries=datasets.read_queries(queries), truth=None)
    if truth and dataset.queries is None:
        raise InvalidInputError("--truth needs the --queries that it was made for")
    if truth or ignore_truth:
        dataset = replace(dataset, truth=datasets.read_truth(truth) if truth and not ignore_truth else None)

    out = output or Path("reports", dataset.name)
    settings = Settings(
        ks=ks, filter=expression, max_queries=max_queries, point_seconds=point_seconds, seed=seed
    )
    found = run.benchmark(
        dataset,
        names,
        settings,
        out,
        overrides=overrides,
        method_seconds=method_seconds,
        http=http,
        fresh=fresh,
        keep=keep,
    )
    summarise(found, out)
    if not found.runs:
        raise AnnserveError("no method gave a result")
    if min_recall is not None:
        run.require_recall(found, min_recall)


def summarise(found: "Results", out: Path) -> None:
    from annserve.bench import document, standings
    from annserve.report import Items, Text
    from annserve.report.terminal import show

    show(*(document.speed_table(found, k) for k in found.settings.ks))
    if found.http:
        show(document.http_table(found))
    show(
        Text(standings.LEGEND), Items(document.findings(found)), Text(f"The report is {out / 'report.html'}")
    )


def _methods(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split() or [text]
    for name in set(names) - {"all", *METHODS}:
        guess = "".join(
            f" (did you mean {near}?)" for near in difflib.get_close_matches(name, METHODS, 1, 0.5)
        )
        raise InvalidInputError(f"unknown method {name!r}{guess}; choose from {', '.join(METHODS)}")
    return list(METHODS) if "all" in names else names


def _ks(text: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 1 <= float(word) <= limits.K for word in words):
        raise InvalidInputError(f"-k takes whole numbers from 1 to {limits.K:,}, as in 1,10; got {text!r}")
    return tuple(sorted({int(word) for word in words}))


def _overrides(
    assignments: list[str], names: list[str], target_recall: float | None
) -> dict[str, dict[str, Any]]:
    overrides: dict[str, dict[str, Any]] = {name: {} for name in names}
    if target_recall is not None:
        if not 0 < target_recall <= 1:
            raise InvalidInputError(f"--target-recall must be above 0 and at most 1; got {target_recall}")
        overrides |= {name: {"target_recall": target_recall} for name in OWN}
    for assignment in assignments:
        left, _, value = assignment.partition("=")
        name, _, setting = left.partition(".")
        if name not in names or name in OWN or not setting or not value:
            raise InvalidInputError(
                f"--set takes METHOD.SETTING=VALUE for a peer in --methods; got {assignment!r}"
            )
        try:
            overrides[name][setting] = json.loads(value.lower())
        except ValueError:
            overrides[name][setting] = value
    return overrides
