"""Arrays for blocks of maps: aligned for vector loads and direct disk transfers, in the stored type."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cnnpipe.core.regions import Array
from cnnpipe.errors import SettingError

PAGE = 4096
_FEW = 2**20  # NumPy converts this many halves sooner than Numba starts.

# Once glibc has freed a block this large, it keeps smaller ones for reuse. New pages cost more than some kernels.
np.empty(31 * 2**20, np.uint8)


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + PAGE, np.uint8)
    start = -memory.ctypes.data % PAGE
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


def as_number(values: Array) -> Array:
    """float16 is for storage only."""
    if values.dtype != np.float16:
        return values
    if values.size < _FEW:
        return values.astype(np.float32)
    from cnnpipe.core.kernels.halves import widen

    return widen(values)


def as_stored(values: Array, dtype: DTypeLike) -> Array:
    if np.dtype(dtype) != np.float16:
        return values
    from cnnpipe.core.kernels.halves import narrow

    halves = aligned_empty(values.shape, dtype)
    if not narrow(values, halves):
        raise SettingError("a value is too large for float16, which ends at 65,504; use `dtype` float32")
    return halves


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b":
        return values >= 0.5
    if dtype.kind != "f":
        values = np.clip(np.rint(values, dtype=np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
