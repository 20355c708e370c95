"""Gripon and Berrou's figures for the clique network, each beside ours."""

from functools import partial

from numpy.random import Generator

from annserve import progress
from annserve.memories import CliqueNetwork, Hopfield, Willshaw, theory
from annserve.report import Block, Heading, Text
from annserve.reproduce.figures import Figure, verdicts
from annserve.reproduce.simulate import false_accepts, filled, recall_error

_PROBES = 10_000


def run(rng: Generator) -> list[Block]:
    with progress.step("Published figures"):
        stated, simulated = from_the_talks(rng), from_the_reference(rng)
    return [
        Heading("The published figures"),
        Text(
            "c is the number of clusters, ℓ the neurons in each, M the messages stored, and d the neurons of "
            "a Hopfield network. Efficiency is the bits of the messages over the bits of the memory. Each "
            "Hopfield network has the same size in bits as the clique network that it is compared with."
        ),
        verdicts(stated, "Published", "Stated in Gripon and Berrou's 2011 talk. The tolerance is rounding."),
        Text(
            "Efficiencies and gains are arithmetic on the talk's loads; the error rates below show what "
            "those loads cost. The talk's “137% at 1% error” joins two operating points: false accepts are "
            "far rarer at 137%, and reach 1% near M = 163,556."
        ),
        Text(
            "The talk does not give every rate as a number. The next figures are not published ones: they "
            "come from a separate, earlier simulation of the same rules, with 2,500 probes. An answer that "
            "is not exactly the stored message, a tie included, is an error."
        ),
        verdicts(
            simulated,
            "Reference",
            "Against the reference simulation. The tolerance is sampling noise or rounding.",
        ),
    ]


def from_the_talks(rng: Generator) -> list[Figure]:
    figures = []
    for clusters, neurons, load, rival_neurons, rival_load, efficiency, diversity, capacity in [
        (8, 256, 15_000, 790, 60, 52, 250, 20),
        (4, 512, 60_000, 740, 56, 137, 1_071, 52),
    ]:
        ours = filled(CliqueNetwork(clusters, neurons), load, rng)
        rival = filled(Hopfield(rival_neurons), rival_load, rng)
        more = len(ours) / len(rival)
        against = f"against Hopfield with d = {rival_neurons}, M = {rival_load}"
        set_up = f"c = {clusters}, ℓ = {neurons}, M = {load:,}"
        figures += [
            Figure(f"Efficiency at {set_up}", efficiency, 0.5, 100 * ours.efficiency, "%"),
            Figure(f"Gain in messages {against}", diversity, 0.5, more, "×"),
            Figure(
                f"Gain in bits held {against}", capacity, 0.5, more * ours.message_bits / rival.length, "×"
            ),
        ]
    rate = 100 * false_accepts(4, 512, 60_000, 2_000_000, rng)
    return [*figures, Figure("False accepts at 137% efficiency", 1, 0.5, rate, "%")]


def from_the_reference(rng: Generator) -> list[Figure]:
    error = partial(recall_error, partial(CliqueNetwork, 8, 256), rng=rng, erased=4, probes=_PROBES)
    willshaw = recall_error(partial(Willshaw, 2048, 8), 15_000, rng, erased=4, probes=_PROBES)
    unstable = recall_error(partial(Hopfield, 790), 60, rng, probes=2_400, iterations=1)
    eight, four = filled(CliqueNetwork(8, 256), 15_000, rng), filled(CliqueNetwork(4, 512), 60_000, rng)
    full = filled(CliqueNetwork(4, 512), 163_556, rng)
    hopfields = [100 * filled(Hopfield(d), load, rng).efficiency for d, load in [(790, 60), (740, 56)]]
    rare, common = false_accepts(4, 512, 60_000, 2 * 10**7, rng), false_accepts(4, 512, 163_556, 10**6, rng)
    return [
        Figure("c = 8, ℓ = 256, M = 15,000: density", 0.2046, 0.001, eight.density),
        Figure("The same: efficiency", 52.3, 0.05, 100 * eight.efficiency, "%"),
        Figure("The same, 4 erased, sum of sum: error after 4 iterations", 0.021, 0.010, error(15_000)),
        Figure("The same after 1 iteration", 0.845, 0.025, error(15_000, iterations=1)),
        Figure("The same after 2 iterations", 0.105, 0.02, error(15_000, iterations=2)),
        Figure("The same after 4 iterations with γ = 0", 0.63, 0.03, error(15_000, gamma=0)),
        Figure("M = 20,000: error of sum of sum", 0.175, 0.03, error(20_000)),
        Figure("M = 20,000: error of sum of max", 0.13, 0.03, error(20_000, rule="sum_of_max")),
        Figure("Willshaw, 8 of 2,048 active, 4 erased, M = 15,000: error", 0.096, 0.04, willshaw),
        Figure("Hopfield, d = 790, M = 60: unstable patterns", 9, 3, 100 * unstable, "%"),
        Figure("The same: efficiency of Hopfield", 2.56, 0.005, hopfields[0], "%"),
        Figure("c = 4, ℓ = 512, M = 60,000: efficiency", 137.3, 0.05, 100 * four.efficiency, "%"),
        Figure("The same: false accepts", 8.8e-5, 1e-5, rare),
        Figure("Hopfield, d = 740, M = 56: efficiency", 2.60, 0.005, hopfields[1], "%"),
        Figure("c = 4, ℓ = 512, M = 163,556: false accepts", 0.0104, 0.0005, common),
        Figure("The same: bits a message", 9.62, 0.005, full.bits / len(full)),
        Figure("A Bloom filter at 1%: bits a message", 9.59, 0.005, theory.bloom_bits(0.01)),
    ]
