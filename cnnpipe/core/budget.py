"""How large a block is, and how much memory blocks take. All of it follows from shapes."""

import math
from typing import NamedTuple

from cnnpipe.core.regions import Shape, fit_block

MiB = 2**20
BLOCK_VALUES = 2**27  # Computed values: a tenth of a second's work, or so.
PLAIN_VALUES = 2**19  # The values of one NumPy call.
_CHUNK_BYTES = 16 * MiB
_MOST_BLOCK_IMAGES = 1024

PYTHON_BYTES = 80 * MiB  # With NumPy and cnnpipe.
NUMBA_BYTES = 170 * MiB  # Including what compiling takes.
COLUMN_BYTES = 900  # For each image: its signature, and its id, label, split and group as Python strings.


def block_shape(shape: Shape, itemsize: int, values_an_image: float) -> Shape:
    """A block is one chunk of the output: megabytes at most, and quick enough to resume and share out.

    `shape` is the output's, with the channels of one block. `values_an_image` are computed on the way to those.
    """
    n_images, rows, columns, n_channels = shape
    by_bytes = _CHUNK_BYTES // (n_channels * itemsize)
    by_work = int(BLOCK_VALUES / (values_an_image / (rows * columns)))
    most_images, *size = fit_block((rows, columns), min(by_bytes, by_work))
    return min(most_images, _MOST_BLOCK_IMAGES, n_images), *size, n_channels


class Memory(NamedTuple):
    fixed: int
    per_block: int

    def plus(self, other: Memory) -> Memory:
        return Memory(self.fixed + other.fixed, self.per_block + other.per_block)

    def peak(self, n_blocks: int) -> int:
        return self.fixed + n_blocks * self.per_block

    def most_blocks(self, allowed: int) -> int:
        return (allowed - self.fixed) // self.per_block


def reading_memory(n_images: int, chunks: Shape, itemsize: int) -> Memory:
    """What a process needs to read stored maps, before it computes anything."""
    return Memory(PYTHON_BYTES + COLUMN_BYTES * n_images, 2 * math.prod(chunks) * itemsize + 4 * MiB)
