"""Capacity against memory, for Hopfield and clique networks held to the same test."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from numpy.random import Generator

from annserve import progress
from annserve.memories import CliqueNetwork, Hopfield, theory
from annserve.report import Axis, Block, Chart, Heading, Series, Table, Text
from annserve.reproduce.figures import number
from annserve.reproduce.simulate import Model, filled, recall_error

_ERROR = 0.02
_CLIQUE_NEURONS = (16, 32, 64, 128, 256, 512)
_HOPFIELD_NEURONS = (100, 200, 400, 790, 1200)


class _Point(NamedTuple):
    memory: Model  # filled to its capacity
    predicted: float  # messages


def run(rng: Generator) -> list[Block]:
    cliques, once, hopfields = [], [], []
    with progress.step("Capacity", len(_CLIQUE_NEURONS) + len(_HOPFIELD_NEURONS)) as advance:
        for neurons in _CLIQUE_NEURONS:
            predicted = theory.capacity(8, neurons, error=_ERROR, erased=4)
            full = partial(_at_capacity, partial(CliqueNetwork, 8, neurons), predicted, 4_000, rng)
            cliques.append(full(iterations=4))
            once.append(full(iterations=1))
            advance(1)
        for neurons in _HOPFIELD_NEURONS:
            make = partial(Hopfield, neurons)
            hopfields.append(_at_capacity(make, theory.hopfield_capacity(neurons), 600, rng, iterations=4))
            advance(1)

    series = [
        _measured("Clique", cliques, "marked", 0),
        _measured("Clique, one iteration", once, "points", 4),
        _predicted("Closed form, one iteration", once, 4),
        _measured("Hopfield", hopfields, "marked", 1),
        _predicted("d / (2 ln d) patterns", hopfields, 1),
    ]
    rows = [
        _row(f"Clique, ℓ = {a.memory.neurons}", a, number(len(b.memory)))
        for a, b in zip(cliques, once, strict=True)
    ]
    rows += [_row(f"Hopfield, d = {point.memory.neurons}", point, "") for point in hopfields]
    columns = ("Network", "Memory, bits", "Messages", "Efficiency", "In one iteration", "Closed form")
    return [
        Heading("Capacity"),
        Text(
            f"Capacity here is the highest load at which {1 - _ERROR:.0%} of the messages come back exactly "
            "from half their symbols, in four iterations. The clique networks have 8 clusters, and their "
            "closed form is for one iteration."
        ),
        Chart("Capacity against memory", Axis("Memory, bits", "log"), Axis("Bits held", "log"), series),
        Table(columns, rows, "Messages held at capacity."),
    ]


def _at_capacity(
    make: Callable[[], Model], predicted: float, probes: int, rng: Generator, *, iterations: int
) -> _Point:
    """Bisect the load, to within 2%, between a quarter of the closed form and eight times it."""
    erased = make().length // 2
    holds, fails = max(int(predicted / 4), 1), int(predicted * 8)
    while fails - holds > max(holds // 50, 1):
        load = max(round((holds * fails) ** 0.5), holds + 1)
        if recall_error(make, load, rng, erased=erased, probes=probes, iterations=iterations) <= _ERROR:
            holds = load
        else:
            fails = load
    return _Point(filled(make(), holds, rng), predicted)


def _measured(label: str, points: list[_Point], style: Literal["marked", "points"], colour: int) -> Series:
    held = [len(memory) * memory.message_bits for memory, _ in points]
    return Series(label, [memory.bits for memory, _ in points], held, style, colour)


def _predicted(label: str, points: list[_Point], colour: int) -> Series:
    held = [load * memory.message_bits for memory, load in points]
    return Series(label, [memory.bits for memory, _ in points], held, "dashed", colour)


def _row(name: str, point: _Point, in_one_iteration: str) -> list[str]:
    memory = point.memory
    sizes = [number(memory.bits), number(len(memory)), f"{memory.efficiency:.1%}"]
    return [name, *sizes, in_one_iteration, f"{point.predicted:,.0f}"]
