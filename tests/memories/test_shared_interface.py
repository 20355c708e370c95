"""One contract for the three memories."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from annserve import AnnserveError
from annserve.memories import CliqueNetwork, Hopfield, Willshaw, outer_sum
from annserve.reproduce.simulate import random_messages, spoiled

MAKERS = {
    "clique": partial(CliqueNetwork, 8, 100),
    "willshaw": partial(Willshaw, 800, 8),
    "hopfield": partial(Hopfield, 400),
}


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def make(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def messages(make, rng):
    return random_messages(make(), 10, rng)


@pytest.fixture
def memory(make, messages):
    memory = make()
    memory.store(messages)
    return memory


def test_an_empty_memory_holds_nothing(make, messages):
    empty = make()
    assert (len(empty), empty.density, empty.efficiency) == (0, 0, 0)
    assert not empty.contains(messages).any()


def test_stored_messages_are_recognised_and_others_are_not(memory, messages, rng):
    assert memory.contains(messages).all()
    assert not memory.contains(random_messages(memory, 100, rng)).any()


@pytest.mark.parametrize(("erased", "wrong"), [(4, 0), (0, 2), (2, 1)])
def test_erased_and_wrong_symbols_are_mended(memory, messages, rng, erased, wrong):
    eighth = memory.length // 8
    cues = spoiled(memory, messages, rng, erased * eighth, wrong * eighth)
    assert ((cues != messages).sum(axis=1) == (erased + wrong) * eighth).all()
    before = cues.copy()
    assert np.array_equal(memory.recall(cues), messages)
    assert np.array_equal(cues, before)


def test_a_cue_that_is_all_erased_stays_so(memory):
    assert (memory.recall([memory.ERASED] * memory.length) == memory.ERASED).all()


def test_storing_is_cumulative(make, memory, messages):
    stepwise = make()
    for part in (messages[0], messages[1:4], [], messages[4:]):
        stepwise.store(part)
    assert (len(stepwise), stepwise.density, stepwise.efficiency) == (10, memory.density, memory.efficiency)
    assert stepwise.contains(messages).all()


def test_one_message_gets_one_answer_and_none_get_none(memory, messages):
    assert messages[0].tolist() in memory
    assert memory.contains(messages[0]).shape == ()
    assert np.array_equal(memory.recall(messages[0]), messages[0])
    assert memory.contains([]).shape == (0,)
    assert memory.recall([]).shape == (0, memory.length)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda m: m.astype(">i2"),
        lambda m: m.astype(np.float32),
        lambda m: np.repeat(m, 2, axis=1)[:, ::2],
        lambda m: np.broadcast_to(m, m.shape),  # read-only
    ],
)
def test_any_array_of_integers_will_do(make, messages, convert):
    memory = make()
    memory.store(convert(messages))
    assert memory.contains(messages).all()
    assert np.array_equal(memory.recall(convert(messages)), messages)


@pytest.mark.parametrize("symbol", [800, -2, 2**40, -(2**63), 0.5, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("method", ["store", "contains", "recall"])
def test_a_bad_symbol_is_named_and_nothing_is_stored(make, messages, symbol, method):
    memory, batch = make(), messages.astype(type(symbol))
    batch[9, 3] = symbol
    with pytest.raises(AnnserveError, match="symbol 3 of row 9"):
        getattr(memory, method)(batch)
    assert (len(memory), memory.density) == (0, 0)


def test_an_erased_symbol_cannot_be_stored(make, messages):
    messages[2, 1] = make().ERASED
    with pytest.raises(AnnserveError, match="symbol 1 of row 2"):
        make().store(messages)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda m: m[:, 1:], "shape"),
        (lambda m: m.T, "shape"),
        (lambda m: m[None], "shape"),
        (lambda m: 3, "shape"),
        (lambda m: [m[0], m[1][1:]], "differ in length"),
        (lambda m: m.astype(str), "integers"),
        (lambda m: m > 0, "integers"),
        (lambda m: np.full(m.shape, 2**64 - 1, np.uint64), "64-bit"),  # would wrap to -1
    ],
)
def test_a_wrong_shape_or_type_is_refused(make, messages, spoil, cause):
    memory = make()
    for method in (memory.store, memory.contains, memory.recall):
        with pytest.raises(AnnserveError, match=cause):
            method(spoil(messages))
    assert (len(memory), memory.density) == (0, 0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: CliqueNetwork(1, 256), "clusters"),
        (lambda: CliqueNetwork(8, 0), "neurons"),
        (lambda: CliqueNetwork(8, 2.5), "neurons"),
        (lambda: CliqueNetwork(8, 10**6), "GiB"),
        (lambda: Hopfield(10**6), "GiB"),
        (lambda: Willshaw(4, 5), "active"),
        (lambda: CliqueNetwork(2, 4).store([0, 4]), "expected 0 to 3"),
        (lambda: CliqueNetwork(2, 4).recall([0, 1], rule="best"), "sum_of_max"),
        (lambda: CliqueNetwork(2, 4).recall([0, 1], iterations=0), "iterations"),
        (lambda: CliqueNetwork(2, 4).recall([0, 1], gamma=-1), "gamma"),
        (lambda: Willshaw(9, 3).recall([0, 1, 2], threshold=0), "threshold"),
        (lambda: Willshaw(9, 3).store([[0, 1, 2], [5, 3, 5]]), "row 1 is 5; expected each neuron only once"),
    ],
)
def test_bad_settings_are_named(call, cause):
    with pytest.raises(AnnserveError, match=cause):
        call()


def test_a_tie_is_unresolved_and_activity_shows_it():
    network = CliqueNetwork(3, 4)
    network.store([[0, 1, 2], [0, 1, 3]])
    assert network.recall([0, -1, -1]).tolist() == [0, 1, -1]
    assert network.activity([0, -1, -1])[2].tolist() == [False, False, True, True]


def test_only_the_sum_rules_mend_a_wrong_symbol():
    network = CliqueNetwork(4, 8)
    network.store([1, 2, 3, 4])
    assert network.recall([1, 2, 3, 7], rule="sum_of_max").tolist() == [1, 2, 3, 4]
    assert network.recall([1, 2, 3, 7], rule="boolean").tolist() == [-1] * 4


def test_threads_may_share_the_first_recall_of_a_long_batch(rng):
    networks = CliqueNetwork(8, 256), CliqueNetwork(8, 256)
    messages = random_messages(networks[0], 10_000, rng)
    for network in networks:
        network.store(messages)
    cues = spoiled(networks[0], messages, rng, erased=4)
    with ThreadPoolExecutor(4) as pool:
        answers = np.concatenate(list(pool.map(networks[0].recall, np.split(cues, 20))))
    assert np.array_equal(answers, networks[1].recall(cues))
    assert (answers == messages).all(axis=1).mean() > 0.99


def test_outer_sum_takes_a_stack_of_parts(rng):
    parts = rng.normal(size=(3, 5, 4)).astype(np.float32)
    assert outer_sum(parts).dtype == np.float32
    assert np.allclose(outer_sum(parts), np.einsum("pni,pnj->pij", parts, parts), atol=1e-5)
