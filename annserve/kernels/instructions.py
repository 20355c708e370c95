"""The few operations that need a form for each instruction set. All forms give the same bits.

The form follows the *compile target*, so NUMBA_CPU_NAME=generic forces the portable one.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from annserve.kernels.simd import I8, I32, I64, Typed, Vector, call, operation, shuffle

I16 = ir.IntType(16)


@cache
def target_has(feature: str) -> bool:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if feature == "neon":  # every 64-bit Arm CPU has it, listed or not
        return bool(triple.startswith(("aarch64", "arm64")))
    return f"+{feature}" in features.split(",")


WIDE = target_has("avx512f")  # registers of 16 lanes, and 32 of them
MASK_STEP = 16 if WIDE else 8  # the bits that `set_bits` takes at a time
BYTES_AHEAD = 6144 if WIDE else 2048  # asked of memory before they are needed; tuned on Zen 5 and on Zen 3


def _by_register(b: Any, bits: int, form: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`form` on each register's worth of `args`, which are of one size, with the results joined."""
    first = args[0].type
    count = first.count * first.element.width // bits

    def piece(x: Any, number: int) -> Any:
        width = x.type.count // count
        return shuffle(b, x, range(number * width, (number + 1) * width))

    pieces = [form(*(piece(x, number) for x in args)) for number in range(count)]
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(b, x, range(2 * x.type.count), y) for x, y in pairs]
    return pieces[0]


def _instruction(b: Any, name: str, bits: int, lane: Any, *args: Any) -> Any:
    result = ir.VectorType(lane, bits // lane.width)
    return _by_register(b, bits, lambda *pieces: call(b, f"llvm.{name}", result, pieces), args)


def _products(b: Any, x: Any, y: Any, run: int) -> Any:
    """Portable: the 32-bit sum of each `run` adjacent products of signed lanes."""
    wide = ir.VectorType(I32, x.type.count)
    products = b.mul(b.sext(x, wide), b.sext(y, wide))
    while run > 1:
        count = products.type.count
        even, odd = (shuffle(b, products, range(first, count, 2)) for first in (0, 1))
        products, run = b.add(even, odd), run // 2
    return products


def _word_products(b: Any, x: Any, y: Any) -> Any:
    if target_has("avx512bw"):
        return _instruction(b, "x86.avx512.pmaddw.d.512", 512, I32, x, y)
    if target_has("avx2"):
        return _instruction(b, "x86.avx2.pmadd.wd", 256, I32, x, y)
    # On NEON this is already the best form: smull, smull2, addp.
    return _by_register(b, 128, lambda x, y: _products(b, x, y, 2), (x, y))


@operation
def word_products(_: Any, x: Any, y: Any) -> Typed:
    """x[2i]·y[2i] + x[2i+1]·y[2i+1] of int16 lanes, as int32."""
    return Vector(types.int32, x.width // 2)(x, y), lambda ctx, b, _, args: _word_products(b, *args)


@operation
def add_byte_products(_: Any, sums: Any, x: Any, y: Any) -> Typed:
    """sums[i] + Σ x[4i+j]·y[4i+j], for x in 0..127 and y in −127..127, where no form saturates."""

    def emit(ctx: Any, b: Any, _: Any, args: Any) -> Any:
        if target_has("avx512vnni"):
            return _instruction(b, "x86.avx512.vpdpbusd.512", 512, I32, *args)
        if target_has("dotprod"):
            return _instruction(b, "aarch64.neon.sdot.v4i32.v16i8", 128, I32, *args)
        if target_has("avx2"):
            pairs = _instruction(b, "x86.avx2.pmadd.ub.sw", 256, I16, *args[1:])
            return b.add(args[0], _word_products(b, pairs, ir.Constant(pairs.type, 1)))
        return b.add(args[0], _by_register(b, 128, lambda x, y: _products(b, x, y, 4), args[1:]))

    return sums(sums, x, y), emit


@operation
def lookup(_: Any, tables: Any, symbols: Any) -> Typed:
    """Each run of 16 symbols (0..15) looks up its own run of 16 table bytes."""

    def emit(ctx: Any, b: Any, _: Any, args: Any) -> Any:
        if target_has("avx512bw"):
            return _instruction(b, "x86.avx512.pshuf.b.512", 512, I8, *args)
        if target_has("avx2"):
            return _instruction(b, "x86.avx2.pshuf.b", 256, I8, *args)
        if target_has("neon"):
            return _instruction(b, "aarch64.neon.tbl1.v16i8", 128, I8, *args)

        def lane_by_lane(table: Any, indices: Any) -> Any:
            found = indices
            for lane in map(I32, range(16)):
                found = b.insert_element(
                    found, b.extract_element(table, b.extract_element(indices, lane)), lane
                )
            return found

        return _by_register(b, 128, lane_by_lane, args)

    return symbols(tables, symbols), emit


@operation
def set_bits(_: Any, mask: Any) -> Typed:
    """Lanes that begin with the positions of the set bits among the mask's lowest MASK_STEP."""

    def emit(ctx: Any, b: Any, _: Any, args: Any) -> Any:
        lanes, low = ir.VectorType(I32, MASK_STEP), b.trunc(args[0], ir.IntType(MASK_STEP))
        if WIDE:
            flags = b.bitcast(low, ir.VectorType(ir.IntType(1), 16))
            positions = ir.Constant(lanes, list(range(16)))
            return call(b, "llvm.x86.avx512.mask.compress.v16i32", lanes, [positions, positions, flags])
        packed = [sum(bit << 8 * i for i, bit in enumerate(_bits_of(byte))) for byte in range(256)]
        table = ctx.insert_unique_const(b.module, "set_bits", ir.Constant(ir.ArrayType(I64, 256), packed))
        positions = b.load(b.gep(table, [I32(0), b.zext(low, I64)]))
        return b.zext(b.bitcast(positions, ir.VectorType(I8, 8)), lanes)

    return Vector(types.uint32, MASK_STEP)(types.int64), emit


def _bits_of(byte: int) -> list[int]:
    return [bit for bit in range(8) if byte >> bit & 1]
