"""Arrays that start on a page, as vector loads and direct disk transfers want."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from cnnpipe.core.regions import Array

PAGE = 4096


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + PAGE, np.uint8)
    start = -memory.ctypes.data % PAGE
    return memory[start : start + n_bytes].view(dtype).reshape(shape)
