"""Arrays that SIMD loads never split across two cache lines."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def aligned(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line. Pages are not taken until they are written."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    start = -room.ctypes.data % 64
    return np.asarray(room[start : start + size].view(dtype).reshape(shape))
