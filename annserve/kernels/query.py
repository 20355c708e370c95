"""Taking a query in, and putting it in the forms that later steps multiply by."""

import numpy as np
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import uint8 as u8

from annserve.kernels.jit import inlined, kernel
from annserve.kernels.layout import COSINE, FAR, HORIZON, L2, Query, Space
from annserve.kernels.simd import (
    cast,
    largest,
    load,
    magnitude,
    maximum,
    minimum,
    prefetch,
    rounded,
    splat,
    store,
    total,
)
from annserve.kernels.structs import Doubles, Floats, Longs, at

WORD_PEAK = 4095  # 16,384 products of a word and a byte, over 16 lanes, stay within int32
SLOP = 1e-6  # covers float32 rounding in a measured distance


@kernel
def accept(space: Space, group: Longs, values: Floats, numbers: Longs) -> None:
    """Give each query its vector. One that is not finite, or is zero under cosine, is invalid."""
    for number in numbers:
        for j in range(0, space.dim, 16):
            prefetch(values, number * space.dim + j)
    for i in range(len(numbers)):
        query, start = at(Query, group[i]), numbers[i] * space.dim
        vector, squares = query.vector, splat(0, f64, 16)
        for j in range(0, space.dim - 15, 16):
            x = cast(load(values, start + j, f32, 16), f64)
            store(vector, j, x)
            squares += x * x
        norm = total(squares)
        for j in range(space.dim // 16 * 16, space.dim):
            vector[j] = values[start + j]
            norm += vector[j] * vector[j]
        query.shrink = 1 / np.sqrt(norm) if space.metric != L2 and norm else 1.0
        query.valid = norm < np.inf and (norm > 0 or space.metric != COSINE)


@kernel
def place(space: Space, query: Query, origin: Doubles) -> float:
    """Set query.point as seen from `origin`, and return the size of its greatest coordinate."""
    vector, point, shrink, gain = query.vector, query.point, query.shrink, space.gain
    peak = splat(1 / HORIZON, f32, 16)
    for j in range(0, space.width, 16):
        x = cast((load(vector, j, f64, 16) * shrink - load(origin, j, f64, 16)) * gain, f32)
        x = maximum(minimum(x, HORIZON), -HORIZON)
        store(point, j, x)
        peak = maximum(peak, magnitude(x))
    return float(largest(peak))


@kernel
def round_coarsely(space: Space, query: Query) -> None:
    """The form that anchors and axes are multiplied by."""
    per_step = 63 / place(space, query, space.centre)
    point, coarse, squares = query.point, query.coarse, splat(0, f32, 16)
    for j in range(0, space.width, 16):
        x = load(point, j, f32, 16) * per_step
        store(coarse, j, cast(cast(rounded(x), i32) + 64, u8))
        # Rounding moves the point away from all that is near it, so its squared error is taken off.
        squares += x * (rounded(x) * 2 - x)
    query.coarse_step, query.coarse_norm = 1 / per_step, total(squares) / per_step**2


@kernel
def round_finely(space: Space, query: Query, certain: bool) -> None:
    """The form that sketches are multiplied by, and how far that can put a distance out.

    With `certain` the bound holds in the worst case; otherwise to four standard deviations.
    """
    step = place(space, query, space.sketch_origin) / WORD_PEAK
    point, words, per_step = query.point, query.words, 1 / step
    squares = sizes = errors = splat(0, f32, 16)
    for j in range(0, space.width, 16):
        x = load(point, j, f32, 16) * per_step
        store(words, j, cast(cast(rounded(x), i32), i16))
        squares, sizes, errors = squares + x * x, sizes + magnitude(x), errors + magnitude(x - rounded(x))
    norm, size, error = total(squares) * step * step, total(sizes) * step, total(errors) * step
    query.word_step, query.norm, query.rounding_doubt = step, norm, size * 1.01
    if not certain:
        query.rounding_doubt, error = (
            min(size * 1.01, 2.3 * np.sqrt(norm)),
            min(error, np.sqrt(space.dim) * step),
        )
    query.scale_doubt = 256 * (error + size * SLOP)
    # Float32 sums drift with their length, and a point pulled in to the horizon says nothing reliable.
    query.doubt = norm * SLOP * (1 + space.width / 512) if norm < (HORIZON / 2) ** 2 else FAR / 8


@inlined
def past_horizon(query: Query) -> bool:
    return query.doubt >= FAR / 8
