import numpy as np
import pytest

from annserve.kernels import select
from annserve.kernels.jit import entry
from annserve.kernels.layout import FAR

KINDS = {
    "spread": lambda rng, n: rng.normal(5, 1, n),
    "negative": lambda rng, n: -rng.exponential(1, n),
    "tied": lambda rng, n: rng.integers(3, size=n),
    "equal": lambda rng, n: np.zeros(n),
    "over many scales": lambda rng, n: 10 ** rng.uniform(-20, 24, n),
    "mostly hidden": lambda rng, n: np.where(rng.random(n) < 0.03, rng.random(n), FAR),
    "all hidden": lambda rng, n: np.full(n, FAR),
}


@entry
def choose(values, wanted, masks, picks):
    return select.pick_least(values, len(values), wanted, masks, picks), select.least_position(
        values, len(values)
    )


@entry
def insert(values, size, arrivals):
    for value in arrivals:
        select.insert_sorted(values, size, value)


@entry
def bits_at(bits, first):
    return select.bits_at(bits, first)


@pytest.mark.parametrize("kind", KINDS)
def test_the_picks_are_the_least_and_at_least_as_many_as_wanted(kind):
    rng = np.random.default_rng(1)
    for _ in range(100):
        size, wanted = 32 * int(rng.integers(1, 60)), int(rng.integers(1, 300))
        values, picks = KINDS[kind](rng, size).astype(np.float32), np.zeros(size + 16, np.uint32)
        count, least = choose(values, wanted, np.full(size // 32 + 2, 0xFFFFFFFF, np.uint32), picks)
        present = np.count_nonzero(values < FAR / 2)
        assert min(wanted, present) <= count <= present
        assert (np.sort(values[picks[:count]]) == np.sort(values)[:count]).all()
        assert (np.diff(picks[:count].astype(int)) > 0).all()
        assert least == values.argmin()
        if kind == "spread":
            assert count <= wanted * 1.25 + 1


@pytest.mark.parametrize("size", [1, 10, 16, 17, 100])
def test_insertion_keeps_the_least_in_order(size):
    arrivals = np.random.default_rng(size).integers(-50, 50, 300).astype(np.float32)
    values = np.full(size + 15, FAR, np.float32)
    insert(values, size, arrivals)
    assert (values[:size] == np.sort(arrivals)[:size]).all()


def test_bits_are_read_from_any_offset():
    flags = np.random.default_rng(0).random(200) < 0.5
    bits = np.r_[np.packbits(flags, bitorder="little"), np.zeros(8, np.uint8)]
    for first in range(200):
        assert bits_at(bits, first) == (1 << np.flatnonzero(flags[first : first + 32])).sum()
    assert bits_at(bits[:0], 77) == 0xFFFFFFFF
