from functools import partial

import numpy as np
import pytest

from annserve import AnnserveError
from annserve.memories import CliqueNetwork, Hopfield, Willshaw, theory
from annserve.reproduce.simulate import false_accepts, filled, recall_error


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_they_are_the_published_formulas():
    p = 1 - (1 - 256**-2) ** 15_000
    assert theory.density(256, 15_000) == pytest.approx(p)
    assert theory.erasure_error(8, 256, 15_000, 4) == pytest.approx(1 - (1 - p**4) ** (255 * 4))
    assert theory.false_accepts(8, 256, 15_000) == pytest.approx(p**28, abs=0)
    assert theory.efficiency(4, 512, 60_000) == pytest.approx(1.373, abs=5e-4)
    assert theory.hopfield_capacity(790) == pytest.approx(59.2, abs=0.05)


def test_they_hold_at_the_ends():
    assert theory.density(256, 0) == theory.erasure_error_bound(8, 256, 0, 4) == 0
    assert theory.density(1, 1) == theory.erasure_error_bound(8, 4, 10**9, 4) == 1
    assert theory.density(2**30, 1) == pytest.approx(2.0**-60, abs=0)
    assert theory.erasure_error(8, 256, 15_000, 0) == theory.hopfield_unstable(100, 1) == 0


def test_they_predict_the_other_models(rng):
    density = filled(Willshaw(500, 6), 3_000, rng).density
    assert theory.willshaw_density(500, 6, 3_000) == pytest.approx(density, abs=0.003)
    unstable = recall_error(partial(Hopfield, 200), 20, rng, iterations=1)
    assert theory.hopfield_unstable(200, 20) == pytest.approx(unstable, abs=0.03)


@pytest.mark.parametrize(("clusters", "neurons", "load"), [(4, 32, 200), (6, 12, 60)])
def test_the_bound_on_false_accepts_allows_for_what_the_published_form_misses(rng, clusters, neurons, load):
    measured = np.mean([false_accepts(clusters, neurons, load, 100_000, rng) for _ in range(40)])
    assert theory.false_accepts(clusters, neurons, load) < 0.95 * measured
    assert 0.93 * measured < theory.false_accepts_bound(clusters, neurons, load) < 1.6 * measured


@pytest.mark.parametrize(("load", "clusters", "erased"), [(15_000, 8, 4), (300, 8, 2), (500, 4, 2)])
def test_a_network_sized_for_recall_meets_its_error_rate_without_waste(rng, load, clusters, erased):
    neurons = CliqueNetwork.sized(load, error=0.02, clusters=clusters, erased=erased).neurons
    error = partial(recall_error, load=load, rng=rng, erased=erased, probes=15_000, iterations=1)
    assert error(partial(CliqueNetwork, clusters, neurons)) < 0.023
    assert error(partial(CliqueNetwork, clusters, int(neurons * 0.8))) > 0.02
    assert theory.capacity(clusters, neurons, error=0.02, erased=erased) >= load


@pytest.mark.parametrize(("load", "clusters"), [(50_000, 4), (1_000, 3), (5_000, 6), (5_000, 8)])
def test_a_network_sized_for_membership_meets_its_error_rate(rng, load, clusters):
    neurons = CliqueNetwork.sized(load, error=0.001, clusters=clusters).neurons
    assert false_accepts(clusters, neurons, load, 10**6, rng) < 0.00115
    assert false_accepts(clusters, neurons * 2 // 3, load, 10**6, rng) > 0.001


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"error": 0}, "error"), ({"error": 5}, "error"), ({"error": 0.1, "erased": 8}, "erased")],
)
def test_impossible_requests_are_named(options, cause):
    with pytest.raises(AnnserveError, match=cause):
        CliqueNetwork.sized(1000, **options)
