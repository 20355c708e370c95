"""Numbers as the reports show them, and the table that sets a published figure beside ours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from annserve.report import Chart, Strong, Table


@dataclass(frozen=True)
class Figure:
    name: str
    expected: float
    tolerance: float
    ours: float
    unit: str = ""

    @property
    def agrees(self) -> bool:
        return abs(self.ours - self.expected) <= self.tolerance

    @property
    def verdict(self) -> str:
        return "agrees" if self.agrees else Strong("differs")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def verdicts(figures: Iterable[Figure], source: str, caption: str) -> Table:
    rows = [
        (f.name, f"{number(f.expected)} ± {number(f.tolerance)}{f.unit}", number(f.ours) + f.unit, f.verdict)
        for f in figures
    ]
    return Table(("Figure", source, "Ours", "Verdict"), rows, caption)


def with_numbers(chart: Chart) -> Sequence[Chart | Table]:
    """A chart, and its points as a folded table."""
    columns = [dict(zip(series.x, series.y, strict=True)) for series in chart.series]
    rows = [
        [number(x), *(number(column[x]) if x in column else "" for column in columns)]
        for x in sorted({x for column in columns for x in column})
    ]
    labels = [chart.x.label, *(series.label for series in chart.series)]
    return chart, Table(labels, rows, f"{chart.title}: the numbers", folded=True)
