"""Between float32 and float16 bits, with integer operations: NumPy's casts are ten times slower."""

import numpy as np

from cnnpipe.core.kernels.compiler import kernel
from cnnpipe.core.regions import Array

u32, f32 = np.uint32, np.float32
_INFINITY = 0x7C00


@kernel
def _narrow(values: Array, halves: Array) -> int:
    largest = u32(0)
    for at in range(len(values)):
        bits = f32(values[at]).view(u32)
        size = u32(bits & 0x7FFFFFFF)
        # Rebias the exponent, and round to the nearest even.
        normal = u32(u32(size - (112 << 23) + 0xFFF + (u32(size >> 13) & 1)) >> 13)
        # Adding 0.5 lines the mantissa of a tiny value up with float16's subnormals.
        subnormal = u32(f32(size.view(f32) + f32(0.5)).view(u32) - (126 << 23))
        half = subnormal if size < u32(113 << 23) else normal
        largest = max(largest, half)
        halves[at] = half | (u32(bits >> 16) & 0x8000)
    return int(largest)


@kernel
def _widen(halves: Array, values: Array) -> None:
    for at in range(len(halves)):
        size = u32(halves[at] & 0x7FFF)
        normal = u32((size << 13) + (112 << 23)).view(f32)
        value = f32(np.int32(size)) * f32(2.0**-24) if size < u32(0x400) else normal
        values[at] = -value if halves[at] & 0x8000 else value


def narrow(values: Array, halves: Array) -> bool:
    """Round contiguous float32 values into `halves`. False if one is too large for float16."""
    return _narrow(values.reshape(-1), halves.reshape(-1).view(np.uint16)) < _INFINITY


def widen(halves: Array) -> Array:
    """Finite float16 values as float32."""
    values = np.empty(halves.shape, np.float32)
    _widen(np.ascontiguousarray(halves).reshape(-1).view(np.uint16), values.reshape(-1))
    return values
