import numpy as np
import pytest

from annserve.kernels import select, sort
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
def insert_in_heap(values, size, arrivals):
    for value in arrivals:
        select.insert_in_heap(values, size, value)


@entry
def sort_ranking(distances, rows, spare, count):
    sort.sort_ranking((distances, rows), (spare[0], spare[1]), count)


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


@pytest.mark.parametrize("size", [1, 2, 17, 18, 273, 274, 5000])
def test_the_heap_keeps_the_least_with_their_greatest_at_its_root(size):
    arrivals = np.random.default_rng(size).integers(-500, 500, 3 * size + 9).astype(np.float32)
    values = np.full(size + 15, FAR, np.float32)
    insert_in_heap(values, size, arrivals)
    assert (np.sort(values[:size]) == np.sort(arrivals)[:size]).all()
    assert values[0] == values[:size].max()


@pytest.mark.parametrize("count", [1, 15, 64, 65, 128, 129, 200, 1000, 10_001])
@pytest.mark.parametrize("distinct", [1, 7, 10**9])
def test_a_ranking_is_sorted_by_distance_and_then_by_row(count, distinct):
    rng = np.random.default_rng(count)
    distances, rows = rng.integers(distinct, size=count + 16) - 3.0, rng.permutation(count + 16) * 1.0
    expected = sorted(zip(distances[:count], rows[:count], strict=True))
    sort_ranking(distances, rows, np.zeros((2, count + 16)), count)
    assert list(zip(distances[:count], rows[:count], strict=True)) == expected


def test_bits_are_read_from_any_offset():
    flags = np.random.default_rng(0).random(200) < 0.5
    bits = np.r_[np.packbits(flags, bitorder="little"), np.zeros(8, np.uint8)]
    for first in range(200):
        assert bits_at(bits, first) == (1 << np.flatnonzero(flags[first : first + 32])).sum()
    assert bits_at(bits[:0], 77) == 0xFFFFFFFF
