"""Shrinking a scene before it is convolved, bringing the scores back to its size, and picking the highest."""

import numpy as np

from cnnpipe.core.kernels.compiler import inlined, kernel
from cnnpipe.core.kernels.simd import WIDTH, load, load_first, load_splat, multiply_add, splat, store, store_first
from cnnpipe.core.regions import Array


@kernel
def shrink(source: Array, factor: int, sums: Array, means: Array) -> None:
    """`source` is (row, column × channel), and `means` is (row, column, channel)."""
    n_rows, n_columns, n_channels = means.shape
    share = 1 / factor**2
    for row in range(n_rows):
        for at in range(len(sums)):
            sums[at] = 0
        for source_row in range(row * factor, (row + 1) * factor):
            line = source[source_row]
            for at in range(len(sums)):
                sums[at] += line[at]
        for channel in range(n_channels):
            for column in range(n_columns):
                total = 0.0
                for source_column in range(column * factor, (column + 1) * factor):
                    total += sums[source_column * n_channels + channel]
                means[row, column, channel] = total * share


@inlined
def _mix(source: Array, start: int, step: int, weights: Array, target: Array, is_added: bool) -> None:
    """A weighted sum of runs of `source`, which lie `step` apart and are as long as `target`."""
    n_whole = len(target) // WIDTH * WIDTH
    for at in range(0, n_whole, WIDTH):
        total = load(target, at) if is_added else splat(0)
        for tap in range(len(weights)):
            total = multiply_add(load_splat(weights, tap), load(source, start + tap * step + at), total)
        store(target, at, total)
    n_left = len(target) - n_whole
    total = load_first(target, n_whole, n_left) if is_added else splat(0)
    for tap in range(len(weights)):
        total = multiply_add(load_splat(weights, tap), load_first(source, start + tap * step + n_whole, n_left), total)
    store_first(target, n_whole, total, n_left)


@kernel
def spread_columns(cells: Array, box: Array, firsts: Array, fractions: Array, line: Array, wide: Array) -> None:
    """Smooth each row of `cells` (row, column, channel) with `box`, and interpolate it into `wide` (row, value).

    `line` and each row of `wide` have a vector to spare at their end.
    """
    n_rows, n_columns, n_channels = cells.shape
    for row in range(n_rows):
        target = wide[row]
        if not len(fractions):  # A cell is a pixel.
            _mix(cells, row * n_columns * n_channels, n_channels, box, target[:-WIDTH], False)
            continue
        _mix(cells, row * n_columns * n_channels, n_channels, box, line[:-WIDTH], False)
        # Whole vectors are stored in turn, each over the spare lanes of the one before.
        for column in range(len(firsts)):
            fraction = load_splat(fractions, column)
            for channel in range(0, n_channels, WIDTH):
                at = firsts[column] * n_channels + channel
                left, right = load(line, at), load(line, at + n_channels)
                store(target, column * n_channels + channel, multiply_add(fraction, right - left, left))


@kernel
def add_rows(wide: Array, firsts: Array, weights: Array, out: Array) -> None:
    """Add to each row of `out` its weighted sum of the rows of `wide` from its first."""
    for row in range(len(out)):
        _mix(wide, firsts[row] * wide.shape[1], wide.shape[1], weights[row], out[row], True)


@kernel
def find_winners(contrasts: Array, winners: Array) -> None:
    """The highest of each pixel's scores, counted from 1, or 0 if none is above zero. NumPy is slow on short axes."""
    for pixel in range(len(contrasts)):
        best, winner = np.float32(0), 0
        for output in range(contrasts.shape[1]):
            score = contrasts[pixel, output]
            winner = output + 1 if score > best else winner
            best = max(best, score)
        winners[pixel] = winner
