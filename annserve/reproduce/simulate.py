"""Measurements on memories filled with random messages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from annserve.memories import CliqueNetwork, Hopfield, Willshaw
from annserve.memories.base import Symbols
from annserve.threads import spans

Model = CliqueNetwork | Willshaw | Hopfield

PROBES = 4_000


def random_messages(memory: Model, count: int, rng: Generator) -> Symbols:
    """Uniform messages, in the form that `recall` answers in."""
    shape = (count, memory.length)
    if isinstance(memory, Hopfield):
        return 2 * rng.integers(0, 2, shape) - 1
    if isinstance(memory, CliqueNetwork):
        return rng.integers(0, memory.neurons, shape)
    patterns = np.zeros(shape, np.int64)
    while (repeats := (np.diff(patterns) == 0).any(axis=1)).any():
        patterns[repeats] = np.sort(rng.integers(0, memory.neurons, (repeats.sum(), memory.length)))
    return patterns


def filled(memory: Model, load: int, rng: Generator) -> Model:
    memory.store(random_messages(memory, load, rng))
    return memory


def spoiled(memory: Model, messages: Symbols, rng: Generator, erased: int = 0, wrong: int = 0) -> Symbols:
    """Cues: in each message, some symbols at random places are erased and others changed."""
    if isinstance(memory, Hopfield):
        changed = -messages
    else:
        changed = (messages + rng.integers(1, memory.neurons, messages.shape)) % memory.neurons
    turn = rng.permuted(np.broadcast_to(np.arange(memory.length), messages.shape), axis=1)
    return np.where(turn < erased, memory.ERASED, np.where(turn < erased + wrong, changed, messages))


def recall_error(
    make: Callable[[], Model],
    load: int,
    rng: Generator,
    *,
    erased: int = 0,
    wrong: int = 0,
    probes: int = PROBES,
    **options: Any,
) -> float:
    """The share of spoiled messages that do not come back exactly; a tie is an error.

    No message is probed twice: at a small load, new memories are filled until there are enough probes.
    """
    errors = 0
    for span in spans(probes, load):
        memory = make()
        messages = random_messages(memory, load, rng)
        memory.store(messages)
        wanted = messages[: span.stop - span.start]
        answers = memory.recall(spoiled(memory, wanted, rng, erased, wrong), **options)
        errors += int((answers != wanted).any(axis=1).sum())
    return errors / probes


def false_accepts(clusters: int, neurons: int, load: int, probes: int, rng: Generator) -> float:
    """The share of random messages that a clique network accepts without having stored them."""
    network = CliqueNetwork(clusters, neurons)
    messages = random_messages(network, load, rng)
    network.store(messages)
    accepted = []
    for span in spans(probes, 2**16):
        tried = random_messages(network, span.stop - span.start, rng)
        accepted.append(tried[network.contains(tried)])
    one_message = np.dtype((np.void, messages[0].nbytes))
    stored = np.isin(np.concatenate(accepted).view(one_message), messages.view(one_message))
    return int((~stored).sum()) / probes
