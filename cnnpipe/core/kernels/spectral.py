"""The Fourier route: transform each tile once, multiply spectra, and transform back for each pack.

Half a pack's filters go in as real parts and half as imaginary parts. The image is real, so one
complex transform returns both halves' responses. A stride becomes extra input planes, one for each
phase of each channel, on which the stride is one.

Frequencies are ordered by column, then by row. Tiles go in quads, which share each load of a filter's
spectrum. The images' spectra are (quad, frequency, block, lane), where a block's lanes hold the real
and then the imaginary parts of PLANES_A_BLOCK planes of the four tiles.
"""

from typing import NamedTuple

from cnnpipe.core.kernels.activations import Place, Response, offset_of
from cnnpipe.core.kernels.compiler import LANES, inlined, kernel
from cnnpipe.core.kernels.routes import QUAD
from cnnpipe.core.kernels.routines import transform
from cnnpipe.core.kernels.simd import (
    WIDTH,
    Vector,
    copy_value,
    load,
    load_splat,
    multiply_add,
    prefetch,
    splat,
    store,
    times_minus_i,
)
from cnnpipe.core.kernels.sinks import Sinks, finish_rows
from cnnpipe.core.regions import Array, Shape, Size

PLANES_A_BLOCK = LANES // QUAD
_BYTES = 4 * WIDTH
_AHEAD = 24 * WIDTH  # The spectra stream from the outer caches, in runs too short for the CPU to foresee.


class Tiling(NamedTuple):
    origins: Array  # (tile, 3): the image, row and column of each tile's first output
    size: Size  # The transform's lengths.
    step: Size  # The outputs that a tile gives.
    stride: Size
    forward: Shape  # The addresses of the transforms down a column and along a row.
    inverse: Shape  # Likewise, for transforms that give only `step` outputs.


@inlined
def _gather_row(pixels: Array, tiling: Tiling, tile: int, plane: int, row: int, line: Array, lane: int) -> None:
    """One row of one plane of a tile, into a lane. What lies past the pixels' edges stays zero."""
    _, pixel_rows, pixel_columns, n_channels = pixels.shape
    row_stride, column_stride = tiling.stride
    phase, channel = divmod(plane, n_channels)
    y = (tiling.origins[tile, 1] + row) * row_stride + phase // column_stride
    x = tiling.origins[tile, 2] * column_stride + phase % column_stride
    source = ((tiling.origins[tile, 0] * pixel_rows + y) * pixel_columns + x) * n_channels + channel
    if y < pixel_rows:
        for column in range(min(tiling.size[1], (pixel_columns - x - 1) // column_stride + 1)):
            copy_value(line, column * WIDTH + lane, pixels, source + column * column_stride * n_channels)


@kernel
def transform_tiles(pixels: Array, tiling: Tiling, grid: Array, spectra: Array) -> None:
    """Fill `spectra` with the conjugates of the tiles' spectra. `grid` (row, column + 1, lane) is scratch space."""
    n_quads, _, n_blocks, _ = spectra.shape
    n_rows, n_columns = tiling.size
    n_planes, row_bytes = pixels.shape[3] * tiling.stride[0] * tiling.stride[1], grid.strides[0]
    for quad in range(n_quads):
        for block in range(n_blocks):
            for row in range(n_rows):
                line = grid[row]
                for column in range(n_columns):
                    store(line, column * WIDTH, splat(0))
                for lane in range(LANES):
                    tile, plane = quad * QUAD + lane % QUAD, block * PLANES_A_BLOCK + lane // QUAD
                    if tile < len(tiling.origins) and plane < n_planes:
                        _gather_row(pixels, tiling, tile, plane, row, line, lane)
                transform(tiling.forward[1], line.ctypes.data, _BYTES, line.ctypes.data, _BYTES)
            for column in range(n_columns):
                target = spectra[quad, column * n_rows, block].ctypes.data
                transform(tiling.forward[0], grid.ctypes.data + column * _BYTES, row_bytes, target, n_blocks * _BYTES)


@inlined
def _add_product(total: Vector, weights: Vector, conjugates: Array, at: int) -> Vector:
    total = multiply_add(weights, load_splat(conjugates, at), total)
    return multiply_add(times_minus_i(weights), load_splat(conjugates, at + LANES), total)


@inlined
def _multiply_planes(
    n_planes: int, filters: Array, pack: int, spectra: Array, quad: int, first: int, products: Array
) -> None:
    """products[frequency − first, tile] = Σ over planes of filter · spectrum."""
    n_frequencies = filters.shape[1]
    w = (pack * n_frequencies + first) * n_planes * WIDTH
    for frequency in range(len(products)):
        start = (quad * n_frequencies + first + frequency) * spectra.shape[2] * WIDTH
        sum0 = sum1 = sum2 = sum3 = splat(-0.0)  # Adding to this zero costs nothing.
        for lane in range(0, n_planes * QUAD, QUAD):
            weights, x = load(filters, w), start + lane + (lane & -LANES)  # Step over the imaginary lanes.
            sum0 = _add_product(sum0, weights, spectra, x)
            sum1 = _add_product(sum1, weights, spectra, x + 1)
            sum2 = _add_product(sum2, weights, spectra, x + 2)
            sum3 = _add_product(sum3, weights, spectra, x + 3)
            prefetch(filters, w + _AHEAD)
            prefetch(filters, w + _AHEAD + LANES)
            prefetch(spectra, start + 2 * lane + _AHEAD)
            w += WIDTH
        prefetch(spectra, start + spectra.shape[2] * WIDTH - LANES + _AHEAD)  # A block with few planes ends here.
        at = frequency * QUAD * WIDTH
        store(products, at, sum0)
        store(products, at + WIDTH, sum1)
        store(products, at + 2 * WIDTH, sum2)
        store(products, at + 3 * WIDTH, sum3)


@inlined
def _multiply(filters: Array, pack: int, spectra: Array, quad: int, first: int, products: Array) -> None:
    """For grey and colour, a loop over the planes would cost as much as their products. A constant unrolls it."""
    n_planes = filters.shape[2]
    if n_planes == 1:
        _multiply_planes(1, filters, pack, spectra, quad, first, products)
    elif n_planes == 3:
        _multiply_planes(3, filters, pack, spectra, quad, first, products)
    else:
        _multiply_planes(n_planes, filters, pack, spectra, quad, first, products)


@kernel
def convolve_spectra(
    spectra: Array,
    tiling: Tiling,
    filters: Array,
    products: Array,
    grids: Array,
    lines: Array,
    response: Response,
    sinks: Sinks,
) -> None:
    """`filters` is (pack, frequency, plane, lane). As many tiles as `grids` holds go through at once.

    `products` (frequency, 4, lane), `grids` (tile, row, column + 1, lane) and `lines` are scratch space.
    """
    n_tiles, n_frequencies, run = len(tiling.origins), filters.shape[1], len(products)
    tile_bytes, row_bytes = grids.strides[:2]
    # One-row tiles have no columns to transform, so a quad's rows come straight from its products.
    is_flat = tiling.size[0] == 1
    rows_start, rows_step = (products.ctypes.data, QUAD * _BYTES) if is_flat else (grids.ctypes.data, _BYTES)
    output_rows, output_columns = len(sinks[0].row_cells), len(sinks[0].column_cells)
    for pack in range(len(filters)):
        for first in range(0, n_tiles, len(grids)):
            last = min(first + len(grids), n_tiles)
            for column in range(n_frequencies // run):
                for leader in range(first, last, QUAD):
                    _multiply(filters, pack, spectra, leader // QUAD, column * run, products)
                    for tile in range(leader, min(leader + QUAD, last)):
                        at = (tile - leader) * WIDTH
                        if column == 0:  # What joins frequency zero joins every output.
                            store(products, at, load(products, at) + offset_of(response, tiling.origins[tile, 0], pack))
                        if not is_flat:
                            target = grids.ctypes.data + (tile - first) * tile_bytes + column * _BYTES
                            transform(
                                tiling.inverse[0], products.ctypes.data + 4 * at, QUAD * _BYTES, target, row_bytes
                            )
            for tile in range(first, last):
                image, top, left = tiling.origins[tile, 0], tiling.origins[tile, 1], tiling.origins[tile, 2]
                right = min(left + tiling.step[1], output_columns)
                start = rows_start + (tile - first) * (_BYTES if is_flat else tile_bytes)
                bottom = min(top + tiling.step[0], output_rows)
                for upper in range(top, bottom, len(lines)):
                    lower = min(upper + len(lines), bottom)
                    for row in range(upper, lower):
                        source, target = start + (row - top) * row_bytes, lines[row - upper].ctypes.data
                        transform(tiling.inverse[1], source, rows_step, target, _BYTES)
                    finish_rows(lines, Place(image, (upper, lower), (left, right), pack), response, sinks)
