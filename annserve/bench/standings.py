"""Methods side by side at equal recall."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from annserve.bench import curve
from annserve.bench.methods import METHODS, OWN
from annserve.bench.results import Run
from annserve.report import Axis, Chart, Series, Strong, Table

RECALLS = (0.8, 0.9, 0.95, 0.99)
NOT_REACHED = "–"
LEGEND = (
    f"{NOT_REACHED} no setting reached that recall. ≥ or ≤ even the fastest setting is above that recall. "
    "≈ the interval of the recall leaves the figure uncertain by more than a quarter."
)
_ROUGH = 1.25

Cost = Callable[[Run], float]


def batched(run: Run) -> float:
    return 1 / run.qps


def single(run: Run) -> float:
    return 1 / run.single_qps


class Standing(NamedTuple):
    cost: float
    overshoots: bool
    rough: bool

    def speed(self) -> str:
        return f"{self._mark('≥')}{number(1 / self.cost)}"

    def amount(self, unit: float = 1) -> str:
        return f"{self._mark('≤')}{number(self.cost / unit)}"

    def _mark(self, bound: str) -> str:
        return bound if self.overshoots else "≈" if self.rough else ""


def number(value: float) -> str:
    """To three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:#.3g}"


def curves(runs: Sequence[Run], k: int) -> dict[str, list[Run]]:
    grouped = {name: [run for run in runs if (run.method, run.k) == (name, k)] for name in METHODS}
    return {name: group for name, group in grouped.items() if group}


def standing(runs: Sequence[Run], recall: float, cost: Cost = batched) -> Standing | None:
    reading = curve.cost_at([(run.recall, cost(run)) for run in runs], recall)
    if reading is None:
        return None
    worst = curve.cost_at([(run.recall_low, cost(run)) for run in runs], recall)
    return Standing(*reading, rough=worst is None or worst.cost > _ROUGH * reading.cost)


def lead(ours: Standing | None, theirs: Standing | None) -> str:
    """How many times cheaper ours is."""
    if ours is None or theirs is None or (ours.overshoots and theirs.overshoots):
        return NOT_REACHED
    mark = "≥" if ours.overshoots else "≤" if theirs.overshoots else "≈" if ours.rough or theirs.rough else ""
    return f"{mark}{number(theirs.cost / ours.cost)}×"


def speed_table(runs: Sequence[Run], k: int, costs: dict[str, Cost], caption: str) -> Table:
    """Queries a second at each recall, for each way of calling. The fastest of a column stands out."""
    groups, columns = curves(runs, k), []
    for cost in costs.values():
        for recall in RECALLS:
            found = [standing(group, recall, cost) for group in groups.values()]
            best = min(filter(None, found), default=None)
            columns.append([(Strong if s is best else str)(s.speed()) if s else NOT_REACHED for s in found])
    heads = [f"{label} {recall}".strip() for label in costs for recall in RECALLS]
    return Table(["Method", *heads], list(zip(groups, *columns, strict=True)), caption)


def speed_chart(runs: Sequence[Run], k: int, title: str) -> Chart:
    series = []
    for name, group in curves(runs, k).items():
        best = [group[place] for place in curve.frontier([(run.recall, batched(run)) for run in group])]
        interval = [run.recall_low for run in best], [run.recall_high for run in best]
        recalls, speeds = [run.recall for run in best], [run.qps for run in best]
        series.append(Series(name, recalls, speeds, colour=list(METHODS).index(name), x_interval=interval))
    return Chart(
        title,
        Axis(f"recall@{k}", "recall", 0.4, 1.0002),
        Axis("queries a second", "log"),
        series,
        "One thread, in batches. Up and to the right is better. "
        "The pale bars are 95% intervals of the recall.",
    )


def verdicts(runs: Sequence[Run], k: int) -> list[str]:
    """The first method against the fastest of the other libraries, in words."""
    groups, lines = curves(runs, k), []
    for recall in (0.95, 0.99) if groups else ():
        found = {name: s for name, group in groups.items() if (s := standing(group, recall))}
        first, start = next(iter(groups)), f"At recall@{k} {recall},"
        line = f"{start} {first} answers {found[first].speed()} queries a second." if first in found else ""
        line = line or f"{start} {first} has no figure: none of its settings reached it."
        if peers := [name for name in found if name != first and name not in OWN]:
            rival = min(peers, key=found.__getitem__)
            line += f" The fastest peer in this run is {rival}, at {found[rival].speed()}"
            ratio = lead(found.get(first), found[rival])
            line += "." if ratio == NOT_REACHED else f"; {first} has {ratio} its speed."
        lines.append(line)
    return lines
