"""What a report is made of. Every string is plain text: no renderer reads markup in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Heading:
    text: str
    level: Literal[2, 3] = 2


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Items:
    """A bulleted list."""

    items: Sequence[str]


class Strong(str):
    """A table cell to emphasise, such as the best of its column."""


@dataclass(frozen=True)
class Table:
    """Cells come formatted. The first `labels` columns are set left, and the rest right, as numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1
    folded: bool = False  # on the page, only the caption shows until it is clicked

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError(f"every row needs one cell for each of {list(self.columns)}")


@dataclass(frozen=True)
class Axis:
    """The `recall` scale stretches the approach to 1, so that 0.9, 0.99 and 0.999 are evenly spaced."""

    label: str
    scale: Literal["linear", "log", "recall"] = "linear"
    low: float | None = None
    high: float | None = None


Interval = tuple[Sequence[float], Sequence[float]]  # the lows and the highs


@dataclass(frozen=True)
class Series:
    """`colour` is a place in the palette, for series that belong together; by default each has its own."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["marked", "line", "dashed", "points"] = "marked"
    colour: int | None = None
    x_interval: Interval | None = None
    y_interval: Interval | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""


Block = Heading | Text | Items | Table | Chart
