"""How large a block is, and how much memory blocks take. All of it follows from shapes."""

import math
from typing import NamedTuple

import numpy as np

from cnnpipe.core.kernels.routes import PACK
from cnnpipe.core.layer import PLAIN_VALUES, Layer
from cnnpipe.core.regions import Shape, ceil_div, fit_block, shape_of, whole

_MiB = 2**20
_CHUNK_BYTES = 16 * _MiB
_BLOCK_VALUES = 2**27  # Convolved values: a tenth of a second's work, or so.
_MOST_BLOCK_IMAGES = 1024

PYTHON_BYTES = 80 * _MiB  # With NumPy and cnnpipe.
_NUMBA_BYTES = 170 * _MiB  # Including what compiling takes.
COLUMN_BYTES = 600  # For each image: its id, label, split and group as Python strings.


def automatic_batch(n_features: int, n_positions: int) -> int:
    """All features at once, so that each image is transformed once; fewer for very large images."""
    return n_features if n_features * n_positions <= 4 * _BLOCK_VALUES else min(n_features, 4 * PACK)


def block_shape(layer: Layer, n_images: int) -> Shape:
    """A block is one chunk of the output: megabytes at most, and quick enough to resume and share out."""
    rows, columns, _ = layer.output_shape
    positions_a_cell = math.prod(layer.size) / (rows * columns)
    by_bytes = _CHUNK_BYTES // (layer.block_channels * layer.dtype.itemsize)
    by_work = int(_BLOCK_VALUES / (layer.block_channels * positions_a_cell))
    most_images, *size = fit_block((rows, columns), min(by_bytes, by_work))
    return min(most_images, _MOST_BLOCK_IMAGES, n_images), *size, layer.block_channels


class Memory(NamedTuple):
    fixed: int
    per_block: int

    def peak(self, n_blocks: int) -> int:
        return self.fixed + n_blocks * self.per_block

    def most_blocks(self, allowed: int) -> int:
        return (allowed - self.fixed) // self.per_block


def memory_needed(layer: Layer, block: Shape, input_shape: Shape, input_chunks: Shape, input_dtype: str) -> Memory:
    """An upper bound on the resident memory of a process that fills blocks."""
    input_bytes = np.dtype(input_dtype).itemsize
    fixed = PYTHON_BYTES + COLUMN_BYTES * input_shape[0]
    if layer.route or np.float16 in (layer.dtype, np.dtype(input_dtype)):
        fixed += _NUMBA_BYTES
    # The values, their stored or padded form, and the temporaries of pooling.
    per_block = math.prod(block) * max(4, layer.dtype.itemsize) * (4 if layer.pooling else 2)
    per_block += 2 * math.prod(input_chunks) * input_bytes + 4 * _MiB
    if not layer.convolution:
        return Memory(fixed, per_block + 12 * math.prod(input_chunks))

    bank, window = layer.convolution.bank, whole(np.minimum(layer.window, (block[0], *layer.size)).tolist())
    fixed += 5 * bank.filters.nbytes
    n_images, *source = shape_of(layer.convolution.source_region(window))
    n_read = min(block[0], layer.images_a_read(input_chunks))
    per_block += math.prod(source) * (3 * input_bytes * n_read + 8 * n_images)
    per_block += 32 * max(PLAIN_VALUES, bank.filters[0].size)
    if route := layer.route:
        batch = layer.block_channels // bank.activation.sides
        fixed += (ceil_div(len(bank), batch) * ceil_div(batch, PACK) + 4) * route.filter_values * 4 * PACK
        per_block += route.scratch_bytes(n_images)
    return Memory(fixed, per_block)
