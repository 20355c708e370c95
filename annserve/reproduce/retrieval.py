"""Retrieval error against load, for each rule and each model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.random import Generator

from annserve import progress
from annserve.memories import CliqueNetwork, Hopfield, Rule, Willshaw, theory
from annserve.report import Axis, Block, Chart, Heading, Series, Text
from annserve.reproduce.figures import with_numbers
from annserve.reproduce.simulate import PROBES, Model, filled, recall_error

_LOADS = range(2_500, 30_001, 2_500)
_HOPFIELD_LOADS = range(10, 121, 10)
_HOPFIELD_PROBES = 500
_RULES = {Rule.SUM_OF_SUM: "Sum of sum", Rule.SUM_OF_MAX: "Sum of max", Rule.BOOLEAN: "Boolean"}
_LOAD, _ERROR = Axis("Messages stored"), Axis("Error rate", low=0, high=1.02)

_clique, _willshaw = partial(CliqueNetwork, 8, 256), partial(Willshaw, 2048, 8)


def run(rng: Generator) -> list[Block]:
    blocks: list[Block] = [
        Heading("Retrieval"),
        Text(
            "The clique network has 8 clusters of 256 neurons, and the Willshaw network has 8 of the same "
            f"2,048 neurons active. Each point is {PROBES:,} probes after four iterations, unless it says "
            "otherwise. An answer that is not exactly the stored message, a tie included, is an error."
        ),
    ]
    charts = (_erasures, _wrong_symbols, _hopfield, _density)
    with progress.step("Retrieval", len(charts)) as advance:
        for chart in charts:
            blocks += with_numbers(chart(rng))
            advance(1)
    return blocks


def _errors(make: Callable[[], Model], loads: Sequence[int], rng: Generator, **options: Any) -> list[float]:
    return [recall_error(make, load, rng, **options) for load in loads]


def _binary_models(rng: Generator, **spoil: int) -> list[Series]:
    rules = [Series(n, _LOADS, _errors(_clique, _LOADS, rng, rule=r, **spoil)) for r, n in _RULES.items()]
    return [*rules, Series("Willshaw, top 8", _LOADS, _errors(_willshaw, _LOADS, rng, **spoil))]


def _erasures(rng: Generator) -> Chart:
    once = _errors(_clique, _LOADS, rng, erased=4, iterations=1)
    predicted = [theory.erasure_error(8, 256, load, 4) for load in _LOADS]
    series = [
        *_binary_models(rng, erased=4),
        Series("Clique, one iteration", _LOADS, once, "points", colour=4),
        Series("Closed form, one iteration", _LOADS, predicted, "dashed", colour=4),
    ]
    caption = "On erasures alone, sum of max and the Boolean rule give the same answers but for sampling."
    return Chart("Four of eight symbols erased", _LOAD, _ERROR, series, caption)


def _wrong_symbols(rng: Generator) -> Chart:
    caption = "The Boolean rule only ever switches neurons off, so it notices a wrong symbol and mends none."
    return Chart("Two of eight symbols wrong", _LOAD, _ERROR, _binary_models(rng, wrong=2), caption)


def _hopfield(rng: Generator) -> Chart:
    loads = _HOPFIELD_LOADS
    errors = partial(_errors, partial(Hopfield, 790), loads, rng, probes=_HOPFIELD_PROBES)
    series = [
        Series("Half erased", loads, errors(erased=395)),
        Series("A quarter wrong", loads, errors(wrong=197)),
        Series("Unstable", loads, errors(iterations=1), "points", colour=4),
        Series(
            "Closed form, unstable", loads, [theory.hopfield_unstable(790, m) for m in loads], "dashed", 4
        ),
    ]
    caption = (
        f"{_HOPFIELD_PROBES} probes a point. At 60 patterns this network takes as many bits as the clique "
        "network above, whose loads are 250 times as high."
    )
    return Chart("Hopfield with 790 neurons", _LOAD, _ERROR, series, caption)


def _density(rng: Generator) -> Chart:
    series = [
        Series("Clique", _LOADS, [filled(_clique(), m, rng).density for m in _LOADS], "points", 0),
        Series("Closed form, clique", _LOADS, [theory.density(256, m) for m in _LOADS], "dashed", 0),
        Series("Willshaw", _LOADS, [filled(_willshaw(), m, rng).density for m in _LOADS], "points", 3),
        Series(
            "Closed form, Willshaw",
            _LOADS,
            [theory.willshaw_density(2048, 8, m) for m in _LOADS],
            "dashed",
            3,
        ),
    ]
    return Chart("Density", _LOAD, Axis("Share of connections in use", low=0), series)
