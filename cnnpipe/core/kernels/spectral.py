"""The Fourier route: transform each tile once, multiply spectra, and transform back for each group.

Half a group's filters go in as real parts and half as imaginary parts. The image is real, so one
complex transform returns both halves' responses. A stride becomes extra input planes, one for each
phase of each channel, on which the stride is one.

A spectrum is stored by column frequency, then row frequency, then plane.
"""

from typing import NamedTuple

from cnnpipe.core.kernels.compiling import LANES, inlined, kernel
from cnnpipe.core.kernels.finishing import Response, Sink, finish_row
from cnnpipe.core.kernels.fourier import transform
from cnnpipe.core.kernels.simd import WIDTH, Vector, load, load_splat, splat, store, times_i
from cnnpipe.core.regions import Array, Size

_BYTES = 4 * WIDTH


class Tiling(NamedTuple):
    origins: Array  # (tile, 3): the image, row and column of each tile's first output
    size: Size  # The transform's lengths.
    step: Size  # The outputs that a tile gives.
    stride: Size
    down: int  # Addresses of the transforms down a column and along a row.
    along: int


@kernel
def transform_tiles(pixels: Array, tiling: Tiling, grid: Array, spectra: Array) -> None:
    """Fill `spectra` (tile, frequency, plane, 2). `grid` (row, column + 1, lane) is scratch space."""
    _, pixel_rows, pixel_columns, n_channels = pixels.shape
    n_tiles, _, n_planes, _ = spectra.shape
    (n_rows, n_columns), (row_stride, column_stride) = tiling.size, tiling.stride
    start, row_bytes = grid.ctypes.data, grid.strides[0]
    for first in range(0, n_tiles * n_planes, LANES):
        n_lanes = min(LANES, n_tiles * n_planes - first)
        for row in range(n_rows):
            for column in range(n_columns):
                store(grid, (row * grid.shape[1] + column) * WIDTH, splat(0))
            for lane in range(n_lanes):
                tile, plane = divmod(first + lane, n_planes)
                phase, channel = divmod(plane, n_channels)
                y = (tiling.origins[tile, 1] + row) * row_stride + phase // column_stride
                x = tiling.origins[tile, 2] * column_stride + phase % column_stride
                if y < pixel_rows:
                    values = pixels[tiling.origins[tile, 0], y]
                    for column in range(min(n_columns, (pixel_columns - x - 1) // column_stride + 1)):
                        grid[row, column, lane] = values[x + column * column_stride, channel]
            transform(tiling.along, start + row * row_bytes, _BYTES, start + row * row_bytes, _BYTES)
        for column in range(n_columns):
            transform(tiling.down, start + column * _BYTES, row_bytes, start + column * _BYTES, row_bytes)
            for lane in range(n_lanes):
                tile, plane = divmod(first + lane, n_planes)
                for row in range(n_rows):
                    # The forward transform of real values is the conjugate of the inverse one.
                    spectra[tile, column * n_rows + row, plane, 0] = grid[row, column, lane]
                    spectra[tile, column * n_rows + row, plane, 1] = -grid[row, column, LANES + lane]


@inlined
def _add_product(total: Vector, filters: Array, weight: int, spectra: Array, value: int) -> Vector:
    weights = load(filters, weight * WIDTH)
    return total + weights * load_splat(spectra, 2 * value) + times_i(weights) * load_splat(spectra, 2 * value + 1)


@inlined
def _multiply(
    filters: Array, group: int, spectra: Array, tiles: range, frequencies: range, products: Array
) -> None:
    """products[tile, frequency] = Σ over planes of filter · spectrum, four frequencies at a time."""
    _, n_frequencies, n, _ = spectra.shape
    for frequency in range(frequencies.start, frequencies.stop, 4):
        w = (group * n_frequencies + frequency) * n
        for tile in tiles:
            x = (tile * n_frequencies + frequency) * n
            sum0 = sum1 = sum2 = sum3 = splat(0)
            for plane in range(n):
                sum0 = _add_product(sum0, filters, w + plane, spectra, x + plane)
                sum1 = _add_product(sum1, filters, w + n + plane, spectra, x + n + plane)
                sum2 = _add_product(sum2, filters, w + 2 * n + plane, spectra, x + 2 * n + plane)
                sum3 = _add_product(sum3, filters, w + 3 * n + plane, spectra, x + 3 * n + plane)
            at = ((tile - tiles.start) * products.shape[1] + frequency - frequencies.start) * WIDTH
            store(products, at, sum0)
            store(products, at + WIDTH, sum1)
            store(products, at + 2 * WIDTH, sum2)
            store(products, at + 3 * WIDTH, sum3)


@kernel
def convolve_spectra(
    spectra: Array,
    tiling: Tiling,
    filters: Array,
    products: Array,
    grids: Array,
    line: Array,
    response: Response,
    sink: Sink,
) -> None:
    """`filters` is (group, frequency, plane, lane). The tiles of one batch share each load of it.

    `products` (tile, frequency, lane), `grids` (tile, row, column + 1, lane) and `line` are scratch space.
    """
    n_rows, n_columns = tiling.size
    tile_bytes, row_bytes = grids.strides[:2]
    # A one-row tile needs no transform down its columns, so its products are its grid.
    halfway = products if n_rows == 1 else grids[:, 0]
    run = n_columns if n_rows == 1 else n_rows
    for group in range(len(filters)):
        for first in range(0, len(spectra), len(grids)):
            tiles = range(first, min(first + len(grids), len(spectra)))
            for column in range(n_rows * n_columns // run):
                _multiply(filters, group, spectra, tiles, range(column * run, (column + 1) * run), products)
                for slot in range(len(tiles) if n_rows > 1 else 0):
                    target = grids.ctypes.data + slot * tile_bytes + column * _BYTES
                    transform(tiling.down, products[slot].ctypes.data, _BYTES, target, row_bytes)
            for tile in tiles:
                image, top, left = tiling.origins[tile, 0], tiling.origins[tile, 1], tiling.origins[tile, 2]
                right = min(left + tiling.step[1], len(sink.column_cells))
                for row in range(top, min(top + tiling.step[0], len(sink.row_cells))):
                    source = halfway[tile - first].ctypes.data + (row - top) * row_bytes
                    transform(tiling.along, source, _BYTES, line.ctypes.data, _BYTES)
                    finish_row(line, image, row, left, right, group, response, sink)
