"""The report on one benchmark. Everything in it is drawn from results.json."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from annserve.bench import paper, standings
from annserve.bench.methods import METHODS
from annserve.bench.methods.own import DEFAULT_SEARCH
from annserve.bench.results import Results, Run
from annserve.bench.standings import NOT_REACHED, curves, number, standing
from annserve.report import Axis, Block, Chart, Heading, Items, Report, Series, Table, Text

_CALLS: dict[str, standings.Cost] = {"Batch": standings.batched, "Single": standings.single}
_LATENCY_RECALL = 0.95


def report(found: Results) -> Report:
    data, machine = found.data, found.machine
    sections = (_summary, _speed, _paper, _latency, _building, _memory, _filter, _http, _method, _every_run)
    return Report(
        f"Nearest-neighbour search on {data.name}",
        [block for section in sections for block in section(found)],
        f"{data.rows:,} rows of {data.dim:,} dimensions, {data.metric} · {data.queries:,} queries · "
        f"{machine.cpu}",
    )


def findings(found: Results) -> list[str]:
    lines = [line for k in found.settings.ks for line in standings.verdicts(found.runs, k)]
    lines += [
        f"With no tuning, {run.method} gives recall@{run.k} {_recall(run)} "
        f"at {number(run.qps)} queries a second."
        for run in found.runs
        if run.method == found.methods[0].method and run.params == DEFAULT_SEARCH
    ]
    return lines + [f"{o.method}: {o.status}; {o.detail}" for o in found.methods if o.status != "finished"]


def speed_table(found: Results, k: int) -> Table:
    caption = f"Queries a second at equal recall@{k} on one thread: in batches, and a single call a query."
    return standings.speed_table(found.runs, k, _CALLS, caption)


def build_table(found: Results) -> Table:
    rows = [
        [
            outcome.method,
            _settings(outcome.settings),
            number(outcome.build_seconds),
            number(outcome.peak_bytes / 1e6),
            number(outcome.index_bytes / 1e6),
            f"{outcome.index_bytes / found.data.rows:,.0f}",
        ]
        for outcome in found.methods
        if outcome.build_seconds and outcome.peak_bytes and outcome.index_bytes
    ]
    return Table(
        ["Method", "Build settings", "Build, s", "Peak memory, MB", "Size, MB", "Bytes a row"],
        rows,
        f"Builds may use {found.machine.threads} threads. Peak memory is that of the method's own process, "
        "input included. Size is all that a search needs, vectors included.",
        labels=2,
    )


def memory_table(found: Results) -> Table:
    def parts(run: Run) -> float:
        return run.parts or 0

    rows = []
    for k in found.settings.ks:
        pair = [curves(found.runs, k).get(name, []) for name in ("clique", "centres")]
        for recall in standings.RECALLS[1:]:
            on, off = (standing(runs, recall, parts) for runs in pair)
            opened = [s.amount() if s else NOT_REACHED for s in (on, off)]
            faster = standings.lead(*(standing(runs, recall) for runs in pair))
            rows.append([f"recall@{k} {recall}", *opened, standings.lead(on, off), faster])
    return Table(
        ["At", "Parts opened, clique", "Parts opened, centres", "Fewer parts", "Faster"],
        rows,
        "The same index with its memory on (clique) and off (centres). Below 1× the memory loses.",
    )


def _summary(found: Results) -> Iterator[Block]:
    yield Heading("Summary")
    yield Items(findings(found))


def _speed(found: Results) -> Iterator[Block]:
    yield Heading("Recall and speed")
    for k in sorted(found.settings.ks, reverse=True):
        yield standings.speed_chart(found.runs, k, f"Recall@{k} against speed")
        yield speed_table(found, k)
    yield Text(f"In the tables: {standings.LEGEND}")


def _paper(found: Results) -> Iterator[Block]:
    if curves(found.runs, 1):
        yield Heading("The paper's table")
        yield Text(
            "Gripon, Löwe and Vermet, “Associative Memories to Accelerate Approximate Nearest Neighbor "
            "Search”, 2018."
        )
        yield paper.table(found.runs)
        yield Items(paper.orderings(found.runs))


def _latency(found: Results) -> Iterator[Block]:
    k, rows = max(found.settings.ks), []
    for name, runs in curves(found.runs, k).items():
        if enough := [run for run in runs if run.recall >= _LATENCY_RECALL]:
            run = min(enough, key=standings.single)
            rows.append([name, _settings(run.params), _recall(run), *_percentiles(run)])
    yield Heading("Latency")
    yield Table(
        ["Method", "Setting", f"Recall@{k}", "p50, ms", "p95, ms", "p99, ms"],
        rows,
        f"A call a query from Python, at each method's fastest setting that reaches {_LATENCY_RECALL}.",
        labels=2,
    )


def _building(found: Results) -> Iterator[Block]:
    yield Heading("Build and size")
    yield build_table(found)


def _memory(found: Results) -> Iterator[Block]:
    if any(run.method == "centres" for run in found.runs) and any(
        run.method == "clique" for run in found.runs
    ):
        yield Heading("What the memory saves")
        yield memory_table(found)


def _filter(found: Results) -> Iterator[Block]:
    data, runs = found.data, found.filtered_runs
    if data.matching_rows is None:
        return
    yield Heading("Under a filter")
    expression, share = msgspec.json.encode(found.settings.filter).decode(), data.matching_rows / data.rows
    yield Text(
        f"{expression} keeps {data.matching_rows:,} rows ({100 * share:.3g}%). Truth is the nearest of those."
    )
    lines = [
        f"With no tuning, {run.method} gives recall@{run.k} {_recall(run)}."
        for run in runs
        if run.params == DEFAULT_SEARCH
    ]
    able = {run.method for run in runs}
    if unable := [o.method for o in found.methods if o.status == "finished" and o.method not in able]:
        lines.append(f"Left out, since they take no filter here: {', '.join(unable)}.")
    yield Items(lines)
    for k in sorted(found.settings.ks, reverse=True):
        yield standings.speed_chart(runs, k, f"Filtered recall@{k} against speed")
        yield standings.speed_table(
            runs, k, _CALLS, f"Queries a second at equal recall@{k}, under the filter."
        )


def http_table(found: Results) -> Table:
    first = found.http[0]
    return Table(
        [
            "Offered a second",
            "Answered a second",
            "Kept up",
            "Errors",
            f"Recall@{first.k}",
            "p50, ms",
            "p95, ms",
            "p99, ms",
        ],
        [
            [
                f"{load.rate:,.0f}",
                f"{load.achieved:,.0f}",
                "yes" if load.kept_up else "no",
                f"{load.errors:,}",
                f"{load.recall:.3f}",
                *_percentiles(load),
            ]
            for load in found.http
        ],
        f"Single JSON queries to one server process, for {first.method} at its default effort. Times "
        "run from when a request was due. The load generator shares the machine.",
        labels=0,
    )


def _http(found: Results) -> Iterator[Block]:
    if found.http:
        yield Heading("Over HTTP")
        rates = [load.rate for load in found.http]
        series = [
            Series(rank, rates, [getattr(load, f"{rank}_ms") for load in found.http])
            for rank in ("p50", "p95", "p99")
        ]
        yield Chart("Latency under load", Axis("requests offered a second", "log"), Axis("ms", "log"), series)
        yield http_table(found)


def _method(found: Results) -> Iterator[Block]:
    data, settings, machine = found.data, found.settings, found.machine
    source = "held out of the rows at random" if data.held_out else "given with the data"
    checked = " The ground truth that came with the data agrees with it." if data.truth_checked else ""
    started = sorted(outcome.started for outcome in found.methods if outcome.started)
    yield Heading("How it was measured")
    yield Items(
        [
            f"The queries were {source}. {data.tuning_queries:,} chose each method's search settings, "
            f"and the figures come from {data.queries:,} others.",
            f"Truth is an exact search in float64 that uses none of the methods.{checked}",
            "Recall@k is the share of the k places filled by distinct rows no farther than the true k-th "
            "neighbour. Distances are recomputed, so ties count and a method's own distances do not.",
            f"Each setting gets about {settings.point_seconds:g} s. Slow ones answer fewer queries, and "
            "have wider intervals. Speeds are means; the intervals do not cover the noise of timing.",
            "Figures at equal recall lie between two measured settings. None is extrapolated.",
            "Methods run one after another, each in its own process.",
        ]
    )
    yield Table(
        ["Method", "What it is", "From", "Outcome"],
        [
            [o.method, entry.summary, f"{entry.package} {machine.versions.get(entry.package, '')}", o.status]
            for o in found.methods
            for entry in [METHODS[o.method]]
        ],
        labels=4,
    )
    facts = {
        "Hardware": f"{machine.cpu}; {machine.threads} usable CPUs; {machine.memory_bytes / 2**30:.0f} GiB",
        "Software": ", ".join([machine.system, *(f"{name} {v}" for name, v in machine.versions.items())]),
        "Methods started": " to ".join(dict.fromkeys(started[:1] + started[-1:])),
        "Seed": str(settings.seed),
        "Data SHA-256": data.checksum,
    }
    yield Table(["To repeat it", ""], list(facts.items()), labels=2)


def _every_run(found: Results) -> Iterator[Block]:
    yield Heading("Every setting")
    for runs, note in ((found.runs, ""), (found.filtered_runs, ", under the filter")):
        for name in dict.fromkeys(run.method for run in runs):
            yield _runs_table([run for run in runs if run.method == name], name + note)


def _runs_table(runs: Sequence[Run], caption: str) -> Table:
    columns = [
        "k",
        "Setting",
        "Recall",
        "Queries",
        "Batch, /s",
        "Single, /s",
        "p50, ms",
        "p95, ms",
        "p99, ms",
        "Parts",
    ]
    rows = [
        [
            str(run.k),
            _settings(run.params),
            _recall(run),
            f"{run.queries:,}",
            number(run.qps),
            number(run.single_qps),
            *_percentiles(run),
            number(run.parts or 0),
        ]
        for run in runs
    ]
    shown = slice(None if runs[0].parts is not None else -1)
    return Table(columns[shown], [row[shown] for row in rows], caption, labels=2, folded=True)


def _recall(run: Run) -> str:
    return f"{run.recall:.3f} ({run.recall_low:.3f}–{run.recall_high:.3f})"


def _percentiles(timed: Any) -> list[str]:
    return [number(ms) for ms in (timed.p50_ms, timed.p95_ms, timed.p99_ms)]


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
