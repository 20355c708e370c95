"""Each vector operation against NumPy, on whichever instruction set is the compile target."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import uint8 as u8
from numpy import uint32 as u32

from annserve.alignment import aligned
from annserve.kernels import instructions, simd
from annserve.kernels.jit import entry
from annserve.kernels.simd import load, store
from annserve.kernels.structs import Floats, Struct, at

SEEDS = range(20)


@entry
def look_up(tables, symbols, out):
    store(out, 0, instructions.lookup(load(tables, 0, u8, 64), load(symbols, 0, u8, 64)))


@entry
def add_byte_products(sums, x, y):
    store(
        sums,
        0,
        instructions.add_byte_products(load(sums, 0, i32, 64), load(x, 0, u8, 256), load(y, 0, i8, 256)),
    )


@entry
def word_products(x, y, out):
    store(out, 0, instructions.word_products(load(x, 0, i16, 32), load(y, 0, i16, 32)))


@entry
def set_bits(mask, out):
    store(out, 0, instructions.set_bits(mask))


@entry
def summarise(x, y, out):
    a, b = load(x, 0, f32, 16), load(y, 0, f32, 16)
    mask = simd.below(a, b)
    store(out[0], 0, simd.where(mask, a * b + a, -1))
    store(out[1], 0, simd.shift_in(a, b))
    store(out[2], 0, simd.rounded(simd.maximum(simd.magnitude(a), b)))
    return mask, simd.bit_count(mask), simd.lowest_bit(mask), simd.smallest(a), simd.largest(a), simd.total(a)


@entry
def double_at(values, places):
    lanes = load(places, 0, u32, 16)
    simd.scatter(values, lanes, simd.gather(values, lanes) * 2)


class Inner(Struct):
    values: Floats
    weight: float


class Outer(Struct):
    inner: Inner
    calls: int = 0


@entry
def weigh(address):
    outer = at(Outer, address)
    outer.calls += 1
    return outer.inner.values[-1] * outer.inner.weight, len(outer.inner.values)


@pytest.mark.parametrize("seed", SEEDS)
def test_lookup_reads_each_run_from_its_own_table(seed):
    rng, out = np.random.default_rng(seed), np.empty(64, u8)
    tables, symbols = rng.integers(256, size=64, dtype=u8), rng.integers(16, size=64, dtype=u8)
    look_up(tables, symbols, out)
    assert (out == tables[np.arange(64) // 16 * 16 + symbols]).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_products_never_saturate(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.choice([0, 1, 126, 127], 256).astype(u8), rng.choice([-127, -1, 5, 127], 256).astype(i8)
    sums = rng.integers(-(10**9), 10**9, 64, dtype=i32)
    expected = sums + (x.astype(int) * y).reshape(-1, 4).sum(1)
    add_byte_products(sums, x, y)
    assert (sums == expected).all()

    (x, y), out = rng.integers(-32767, 32768, (2, 32), dtype=i16), np.empty(16, i32)
    word_products(x, y, out)
    assert (out == (x.astype(int) * y).reshape(-1, 2).sum(1)).all()


def test_set_bits_lists_the_lowest():
    out = np.empty(16, u32)
    for mask in [0, 0xFFFF, 0xFF00, -1, *np.random.default_rng(0).integers(-(2**62), 2**62, 300).tolist()]:
        expected = [bit for bit in range(instructions.MASK_STEP) if mask >> bit & 1]
        set_bits(mask, out)
        assert out[: len(expected)].tolist() == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_float_operations_give_numpys_bits(seed):
    (x, y), out = np.random.default_rng(seed).normal(0, 100, (2, 16)).astype(f32), np.empty((3, 16), f32)
    less, halves = np.flatnonzero(x < y), x
    while len(halves) > 1:
        halves = halves.reshape(2, -1).sum(0)
    assert summarise(x, y, out) == ((1 << less).sum(), len(less), less[0], x.min(), x.max(), halves[0])
    assert (out[0] == np.where(x < y, x * y + x, -1)).all()  # rounded twice: never fused
    assert (out[1] == np.r_[x[-1], y[:-1]]).all()
    assert (out[2] == np.rint(np.maximum(abs(x), y))).all()


def test_gather_and_scatter_reach_the_given_places():
    values, places = np.arange(100, dtype=f32), np.random.default_rng(0).permutation(100)[:16].astype(u32)
    double_at(values, places)
    assert (values == np.arange(100) * (1 + np.isin(np.arange(100), places))).all()


def test_a_struct_carries_arrays_numbers_and_structs():
    outer = Outer(inner=Inner(values=np.arange(6, dtype=f32).reshape(2, 3), weight=0.5))
    assert weigh(outer.address) == weigh(outer.address) == (2.5, 6)
    assert outer.current("calls") == 2


@pytest.mark.parametrize("values", [np.zeros(4), np.zeros(8, f32)[::2]])
def test_a_struct_refuses_an_array_that_kernels_would_misread(values):
    with pytest.raises(TypeError, match="contiguous float32"):
        Inner(values=values, weight=1.0)


def test_aligned_arrays_start_on_a_cache_line():
    assert all(aligned((size, 3), f32).ctypes.data % 64 == 0 for size in range(1, 40))
