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

QUAD = 4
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
    """Fill `spectra` (quad, frequency, plane, tile of the quad, 2). `grid` (row, column + 1, lane) is scratch space."""
    _, pixel_rows, pixel_columns, n_channels = pixels.shape
    n_tiles, n_planes = len(tiling.origins), spectra.shape[2]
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
                spectrum = spectra[tile // QUAD, column * n_rows :, plane, tile % QUAD]
                for row in range(n_rows):
                    # The forward transform of real values is the conjugate of the inverse one.
                    spectrum[row, 0], spectrum[row, 1] = grid[row, column, lane], -grid[row, column, LANES + lane]


@inlined
def _add_product(total: Vector, weights: Vector, spectra: Array, at: int) -> Vector:
    return total + weights * load_splat(spectra, at) + times_i(weights) * load_splat(spectra, at + 1)


@inlined
def _multiply(filters: Array, group: int, spectra: Array, quad: int, frequencies: range, products: Array) -> None:
    """products[frequency, tile] = Σ over planes of filter · spectrum, for the four tiles of a quad."""
    _, n_frequencies, n_planes, _, _ = spectra.shape
    w = (group * n_frequencies + frequencies.start) * n_planes * WIDTH
    x = (quad * n_frequencies + frequencies.start) * n_planes * 2 * QUAD
    for at in range(0, len(frequencies) * QUAD * WIDTH, QUAD * WIDTH):
        sum0 = sum1 = sum2 = sum3 = splat(0)
        for _ in range(n_planes):
            weights = load(filters, w)
            sum0 = _add_product(sum0, weights, spectra, x)
            sum1 = _add_product(sum1, weights, spectra, x + 2)
            sum2 = _add_product(sum2, weights, spectra, x + 4)
            sum3 = _add_product(sum3, weights, spectra, x + 6)
            w, x = w + WIDTH, x + 2 * QUAD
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
    """`filters` is (group, frequency, plane, lane). The tiles that fill `grids` share each load of it.

    `products` (frequency, 4, lane), `grids` (tile, row, column + 1, lane) and `line` are scratch space.
    """
    n_rows, n_columns = tiling.size
    n_tiles = len(tiling.origins)
    tile_bytes, row_bytes = grids.strides[:2]
    for group in range(len(filters)):
        for first in range(0, n_tiles, len(grids)):
            last = min(first + len(grids), n_tiles)
            for column in range(n_columns):
                frequencies = range(column * n_rows, (column + 1) * n_rows)
                for leader in range(first, last, QUAD):
                    _multiply(filters, group, spectra, leader // QUAD, frequencies, products)
                    for tile in range(leader, min(leader + QUAD, last)):
                        source = products.ctypes.data + (tile - leader) * _BYTES
                        target = grids.ctypes.data + (tile - first) * tile_bytes + column * _BYTES
                        transform(tiling.down, source, QUAD * _BYTES, target, row_bytes)
            for tile in range(first, last):
                image, top, left = tiling.origins[tile, 0], tiling.origins[tile, 1], tiling.origins[tile, 2]
                right = min(left + tiling.step[1], len(sink.column_cells))
                for row in range(top, min(top + tiling.step[0], len(sink.row_cells))):
                    source = grids.ctypes.data + (tile - first) * tile_bytes + (row - top) * row_bytes
                    transform(tiling.along, source, _BYTES, line.ctypes.data, _BYTES)
                    finish_row(line, image, row, left, right, group, response, sink)
