"""False accepts against load, with 512 neurons a cluster."""

from numpy.random import Generator

from annserve import progress
from annserve.memories import theory
from annserve.report import Axis, Block, Chart, Heading, Series, Text
from annserve.reproduce.figures import with_numbers
from annserve.reproduce.simulate import false_accepts

_NEURONS = 512
# Each range starts where false accepts become common enough to count.
_LOADS = {
    4: range(50_000, 500_001, 50_000),
    6: range(200_000, 700_001, 50_000),
    8: range(350_000, 700_001, 50_000),
}
_ACCEPTS = 400  # to expect at each point, for a standard error of about 5%


def run(rng: Generator) -> list[Block]:
    series = []
    with progress.step("Membership", sum(map(len, _LOADS.values()))) as advance:
        for colour, (clusters, loads) in enumerate(_LOADS.items()):
            predicted = [theory.false_accepts(clusters, _NEURONS, load) for load in loads]
            measured = []
            for load, rate in zip(loads, predicted, strict=True):
                measured.append(
                    false_accepts(clusters, _NEURONS, load, max(int(_ACCEPTS / rate), 10**5), rng)
                )
                advance(1)
            series += [
                Series(f"c = {clusters}", loads, measured, "points", colour),
                Series(f"Closed form, c = {clusters}", loads, predicted, "dashed", colour),
            ]
    chart = Chart(
        "False accepts at ℓ = 512",
        Axis("Messages stored"),
        Axis("Share of random messages accepted", "log"),
        series,
        f"Each point has enough probes for about {_ACCEPTS} false accepts or more.",
    )
    return [
        Heading("Membership"),
        Text(
            "A clique network never rejects a stored message. It accepts another when all its connections "
            "happen to be in use. The closed form, p^(c(c−1)/2), takes them to be independent, and so is a "
            "little optimistic at low loads."
        ),
        *with_numbers(chart),
    ]
