"""The table of Gripon, Löwe and Vermet (2018), measured again."""

import itertools
import math
from collections.abc import Sequence

from annserve.bench.results import Run
from annserve.bench.standings import NOT_REACHED, curves, standing
from annserve.report import Table

RECALLS = (0.6, 0.8, 0.95, 0.99)

# Milliseconds a query on SIFT1M, as Gripon's slides give them: at recall@1 0.6, at 0.8, and at a
# high recall, which comes last and differs by method.
PUBLISHED = {
    "hybrid": (0.17, 0.25, 1.1, 0.99),
    "kd-tree": (0.04, 0.22, 3.1, 0.95),
    "kmeans-tree": (0.06, 0.25, 2.8, 0.99),
    "ann": (3.7, 8.2, 24, 0.95),
    "lsh": (6.4, 11.1, 28, 0.98),
}


def table(runs: Sequence[Run]) -> Table:
    groups, rows = curves(runs, 1), []
    for name in groups | PUBLISHED:
        found = (standing(groups.get(name, []), recall) for recall in RECALLS)
        here = [s.amount(1e-3) if s else NOT_REACHED if name in groups else "not run" for s in found]
        times = PUBLISHED.get(name)
        there = [f"{times[0]}", f"{times[1]}", f"{times[2]} at {times[3]}"] if times else [""] * 3
        rows.append([name, *here, *there])
    return Table(
        ["Method", *map(str, RECALLS), "Paper: 0.6", "Paper: 0.8", "Paper: high"],
        rows,
        "Milliseconds a query at recall@1, in batches. The paper's figures are for SIFT1M on other, unknown "
        "hardware: compare the order and the ratios, never the times.",
    )


def orderings(runs: Sequence[Run]) -> list[str]:
    """Whether the paper's methods come in the paper's order, at each recall."""
    groups, lines = curves(runs, 1), []
    names = [name for name in PUBLISHED if name in groups]
    for column, recall in zip((0, 1, 2, 2), RECALLS, strict=True):
        found = {name: standing(groups[name], recall) for name in names}
        here = {name: s.cost if s else math.inf for name, s in found.items()}
        there = {name: PUBLISHED[name][column] for name in names}
        if sum(map(math.isfinite, here.values())) < 2:
            continue
        held = not any(there[a] < there[b] and here[a] > here[b] for a, b in itertools.permutations(names, 2))
        verdict = "held" if held else "did not hold"
        line = f"At {recall} the paper's order {verdict}. Fastest first: {_order(here)}"
        lines.append(f"{line}." if held else f"{line}; in the paper, {_order(there)}.")
    return lines


def _order(times: dict[str, float]) -> str:
    names = sorted(times, key=times.__getitem__)
    return ", ".join(name if math.isfinite(times[name]) else f"{name} (not reached)" for name in names)
