"""Draws a chart as SVG."""

import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from annserve.report.blocks import Axis, Chart, Series

# Markers differ as well as colours, so that a chart reads in grey and to the colour-blind.
_COLOURS = ["#c8281e", "#0b6bb5", "#12876a", "#e08a00", "#7b4fb0", "#3fa9d6", "#c2579a", "#7a5c30"]
_COLOURS += ["#7f9a12", "#1d2f6f", "#f0796b", "#8a919c", "#15181d"]
_MARKERS = "osD^vP<>Xhpd*"
_LINES = {"marked": "-", "line": "-", "dashed": "--", "points": "none"}
_RECALL_TICKS = (0, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1)
_ROOM_AT_ONE = 1.5e-3  # keeps a recall of exactly 1 at a finite place
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10.5,
    "grid.color": "#e6e8ec",
    "legend.frameon": False,
}


def svg(chart: Chart) -> str:
    """The same chart always gives the same text."""
    with mpl.rc_context(_STYLE | {"svg.hashsalt": chart.title}):
        figure = Figure(figsize=(8.6, 4.4), layout="constrained")
        axes = figure.add_subplot(title=chart.title)
        lines = [_draw(axes, series, place) for place, series in enumerate(chart.series)]
        _set_axis(axes, "x", chart.x)
        _set_axis(axes, "y", chart.y)
        if lines:
            axes.legend(lines, [s.label for s in chart.series], loc="upper left", bbox_to_anchor=(1.01, 1))
        out = io.StringIO()
        figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    text = out.getvalue()
    return text[text.index("<svg") :]


def _draw(axes: Axes, series: Series, place: int) -> Any:
    choice = (place if series.colour is None else series.colour) % len(_COLOURS)
    colour = _COLOURS[choice]
    if series.x_interval:
        axes.hlines(series.y, *series.x_interval, color=colour, alpha=0.35, linewidth=1)
    if series.y_interval:
        axes.vlines(series.x, *series.y_interval, color=colour, alpha=0.35, linewidth=1)
    marker = _MARKERS[choice] if series.style in ("marked", "points") else ""
    look: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": _LINES[series.style]}
    return axes.plot(series.x, series.y, markersize=4, linewidth=1.6, zorder=50 - place, **look)[0]


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    ruler = getattr(axes, f"{name}axis")
    set_scale = getattr(axes, f"set_{name}scale")
    if axis.scale == "recall":
        set_scale("function", functions=(_stretch, _unstretch))
        ruler.set_major_locator(ticker.FixedLocator(_RECALL_TICKS))
    elif axis.scale == "log":
        set_scale("log")
        decades = np.ptp(np.log10(ruler.get_view_interval()))
        ruler.set_major_locator(ticker.LogLocator(subs=(1,) if decades > 3 else (1, 2, 5)))
        ruler.set_minor_locator(ticker.NullLocator())
    ruler.set_major_formatter(lambda value, _: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:g}")
    ruler.set_label_text(axis.label)
    getattr(axes, f"set_{name}lim")(axis.low, axis.high)


def _stretch(recall: Any) -> NDArray[np.float64]:
    return np.asarray(-np.log(np.maximum(1 + _ROOM_AT_ONE - recall, 1e-12)))


def _unstretch(place: Any) -> NDArray[np.float64]:
    return np.asarray(1 + _ROOM_AT_ONE - np.exp(-place))
