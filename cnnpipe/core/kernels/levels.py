"""Once an image: centring its pixels, and the maps and offsets that every filter then shares."""

import numpy as np

from cnnpipe.core.kernels.compiler import inlined, kernel
from cnnpipe.core.regions import Array, Size

_ROWS_APART = 8


@inlined
def _mean_of_columns(sums: Array, n_rows: int, means: Array) -> None:
    """From the sums (column × channel) of some rows."""
    n_channels = len(means)
    for channel in range(n_channels):
        total = 0.0
        for at in range(channel, len(sums), n_channels):
            total += sums[at]
        means[channel] = total * n_channels / (n_rows * len(sums))


@kernel
def centre(
    raw: Array, scale: float, line: Array, squares: Array, pixels: Array, levels: Array, variances: Array
) -> None:
    """Subtract a level from each channel in float64, since float32 rounding grows with distance from zero.

    Any level amid the values serves, so it is the mean of some rows. `variances` are the mean squares about it.
    `raw` and `pixels` are (image, row, column × channel), and `pixels` may have margins.
    `levels` and `variances` are (image, channel). `line` and `squares` are scratch space for a row.
    """
    n_images, n_rows, run = raw.shape
    n_channels = levels.shape[1]
    n_columns, sampled_rows = run // n_channels, range(0, n_rows, _ROWS_APART)
    for image in range(n_images):
        for at in range(run):
            line[at] = squares[at] = 0
        for row in sampled_rows:
            for at in range(run):
                line[at] += raw[image, row, at] * scale
        _mean_of_columns(line, len(sampled_rows), levels[image])
        for column in range(n_columns):
            for channel in range(n_channels):
                line[column * n_channels + channel] = levels[image, channel]
        for row in range(n_rows):
            for at in range(run):
                value = np.float32(raw[image, row, at] * scale - line[at])
                pixels[image, row, at] = value
                squares[at] += value * value
        _mean_of_columns(squares, n_rows, variances[image])


@kernel
def contrast_gains(
    raw: Array, factors: Array, shifts: Array, patch: Size, stride: Size, floor: float, sums: Array, gains: Array
) -> None:
    """gains (image, row, column) = 1 / √(variance of the patch of raw · factors − shifts, + floor).

    `sums` (3, at least 2 rows, column) is scratch space: for values, for their squares, and for one row of patches.
    """
    n_images, pixel_rows, pixel_columns, n_channels = raw.shape
    share = 1 / (patch[0] * patch[1] * n_channels)
    for image in range(n_images):
        for y in range(pixel_rows):
            totals, squares = sums[0, y], sums[1, y]
            for x in range(pixel_columns):
                totals[x] = squares[x] = 0
            for channel in range(n_channels):  # Outermost, so that no sum waits for the one before.
                factor, shift = factors[channel], shifts[channel]
                for x in range(pixel_columns):
                    value = raw[image, y, x, channel] * factor - shift
                    totals[x] += value
                    squares[x] += value * value
        for row in range(gains.shape[1]):
            # Rows above this patch are not needed again, so its first row can hold the column sums.
            top = row * stride[0]
            for kind in range(2):
                column_sums, patch_sums = sums[kind, top], sums[2, kind]
                for y in range(top + 1, top + patch[0]):
                    below = sums[kind, y]
                    for x in range(pixel_columns):
                        column_sums[x] += below[x]
                for x in range(pixel_columns):
                    patch_sums[x] = column_sums[x]
                for right in range(1, patch[1]):
                    shifted = column_sums[right:]
                    for x in range(pixel_columns - patch[1] + 1):
                        patch_sums[x] += shifted[x]
            totals, squares = sums[2, 0], sums[2, 1]
            for x in range(pixel_columns - patch[1] + 1):
                totals[x] = max(squares[x] * share - (totals[x] * share) ** 2, 0) + floor
            line = gains[image, row]
            for column in range(len(line)):
                line[column] = totals[column * stride[1]]
            for column in range(len(line)):  # In float32, since roots and divisions are the slowest part.
                line[column] = np.float32(1) / np.sqrt(line[column])
