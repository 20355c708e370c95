"""The bit kernels against dense NumPy twins, on shapes that straddle word boundaries."""

import numpy as np
import pytest

from annserve.memories import CliqueNetwork, Rule, Willshaw

SHAPES = [(2, 1), (2, 3), (3, 63), (4, 64), (5, 65), (8, 130), (20, 5), (70, 2)]


def dense(neuron_lists, count):
    weights = np.zeros((count, count), bool)
    weights[neuron_lists[:, :, None], neuron_lists[:, None, :]] = True
    np.fill_diagonal(weights, False)
    return weights


def is_clique(weights, neuron_lists):
    first, second = np.triu_indices(neuron_lists.shape[1], 1)
    return weights[neuron_lists[:, first], neuron_lists[:, second]].all(axis=1)


def clique_twin(weights, cues, neurons, rule, iterations, gamma):
    clusters = cues.shape[1]
    blocks = weights.reshape(clusters, neurons, -1).astype(np.float32)
    active = cues[:, :, None] == np.arange(neurons)
    if rule is Rule.BOOLEAN:
        active[cues < 0] = True
    for _ in range(iterations):
        votes = active.transpose(1, 0, 2).astype(np.float32) @ blocks
        votes = (votes if rule is Rule.SUM_OF_SUM else votes > 0).sum(axis=0).reshape(active.shape)
        if rule is Rule.BOOLEAN:
            active &= votes == clusters - 1
        else:
            scores = votes + gamma * active
            active = (scores == scores.max(axis=2, keepdims=True)) & (scores > 0)
    return active


def spoil(rng, messages, neurons):
    chance = rng.random(messages.shape)
    cues = np.where(chance < 0.15, rng.integers(0, neurons, messages.shape), messages)
    cues[chance > 0.6] = -1
    cues[0] = -1
    return cues


def filled(rng, clusters, neurons, load):
    messages = rng.integers(0, neurons, (int(load * neurons**2) + 1, clusters))
    network = CliqueNetwork(clusters, neurons)
    network.store(messages)
    return network, messages, dense(messages + neurons * np.arange(clusters), clusters * neurons)


@pytest.mark.parametrize(("clusters", "neurons"), SHAPES)
@pytest.mark.parametrize("load", [0.05, 0.9])
def test_membership_and_density(clusters, neurons, load):
    rng = np.random.default_rng([clusters, neurons])
    network, messages, weights = filled(rng, clusters, neurons, load)
    near = messages.copy()
    near[np.arange(len(near)), rng.integers(0, clusters, len(near))] = rng.integers(0, neurons, len(near))
    probes = np.concatenate([messages, near, rng.integers(0, neurons, (300, clusters))])

    expected = is_clique(weights, probes + neurons * np.arange(clusters))
    assert np.array_equal(network.contains(probes), expected)
    assert network.density == weights.sum() / 2 / network.bits


@pytest.mark.parametrize(("clusters", "neurons"), SHAPES)
@pytest.mark.parametrize("rule", Rule)
def test_clique_retrieval(clusters, neurons, rule):
    rng = np.random.default_rng([clusters, neurons])
    for load, iterations, gamma in [(0.05, 1, 1), (0.3, 4, 1), (0.3, 3, 0), (0.9, 2, 300)]:
        network, messages, weights = filled(rng, clusters, neurons, load)
        cues = spoil(rng, messages[rng.integers(0, len(messages), 30)], neurons)
        options = {"rule": rule, "iterations": iterations, "gamma": gamma}

        active = clique_twin(weights, cues, neurons, **options)
        assert np.array_equal(network.activity(cues, **options), active)
        answers = np.where(active.sum(axis=2) == 1, active.argmax(axis=2), -1)
        assert np.array_equal(network.recall(cues, **options), answers)


def test_retrieval_sees_batches_of_any_size_stored_between_recalls():
    rng = np.random.default_rng(0)
    network, messages = CliqueNetwork(4, 100), np.empty((0, 4), int)
    for count in [1, 1, 1500, 3, 0, 1100, 2]:
        messages = np.concatenate([messages, batch := rng.integers(0, 100, (count, 4))])
        network.store(batch)
        cues = np.where(np.eye(4, dtype=bool), messages[-1], -1)

        weights = dense(messages + 100 * np.arange(4), 400)
        expected = clique_twin(weights, cues, 100, Rule.SUM_OF_SUM, 1, 1)
        assert np.array_equal(network.activity(cues, iterations=1), expected)


@pytest.mark.parametrize(("neurons", "active"), [(2, 2), (63, 3), (64, 8), (65, 4), (300, 6)])
@pytest.mark.parametrize("threshold", [None, 1, 3, 1000])
def test_willshaw(neurons, active, threshold):
    rng = np.random.default_rng([neurons, active])
    load = neurons**2 // (4 * active**2) + 1
    patterns = rng.random((load + 200, neurons)).argsort(axis=1)[:, :active]
    network = Willshaw(neurons, active)
    network.store(patterns[:load])
    weights = dense(patterns[:load], neurons)
    assert np.array_equal(network.contains(patterns), is_clique(weights, patterns))
    assert network.density == weights.sum() / 2 / network.bits

    cues = spoil(rng, patterns[:40], neurons)
    on = (cues[:, :, None] == np.arange(neurons)).any(axis=1)
    for _ in range(3):
        scores = on @ (weights + np.eye(neurons))
        on = (scores >= (threshold or np.sort(scores)[:, [-active]])) & (scores > 0)
    assert np.array_equal(network.activity(cues, iterations=3, threshold=threshold), on)
    for answer, flags in zip(network.recall(cues, iterations=3, threshold=threshold), on, strict=True):
        listed = list(np.flatnonzero(flags)) if flags.sum() <= active else []
        assert list(answer) == listed + [-1] * (active - len(listed))
