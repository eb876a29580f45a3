"""Winograd's route, for small patches on many planes: tiles of up to 6×6, with real multiplications only.

Between the transforms, each point of a tile is one matrix product over the planes. As in the Fourier route, a stride
becomes extra planes.
"""

from typing import NamedTuple

from cnnpipe.core.kernels.activations import Place, Response, offset_of
from cnnpipe.core.kernels.compiler import inlined, kernel
from cnnpipe.core.kernels.routes import WINOGRAD_TILES_AT_ONCE
from cnnpipe.core.kernels.routines import transform
from cnnpipe.core.kernels.simd import HALF_BYTES, WIDTH, Vector, load, load_splat, multiply_add, prefetch, splat, store
from cnnpipe.core.kernels.sinks import Sinks, finish_rows
from cnnpipe.core.regions import Array, Size

_SIX = 6
_AHEAD_STEP = WIDTH * _SIX // WINOGRAD_TILES_AT_ONCE


class Tiles(NamedTuple):
    origins: Array  # (tile, 3): the image, row and column of each tile's first output
    step: Size  # The outputs that a tile gives.
    stride: Size
    to_points: int  # The addresses of the two transforms.
    to_outputs: int


@inlined
def _transform_inputs(pixels: Array, tiles: Tiles, first: int, last: int, points: Array) -> None:
    """The planes of one row's phase lie together. Spare lanes land where the next planes then overwrite them."""
    image_bytes, row_bytes, column_bytes, _ = pixels.strides
    row_stride, column_stride = tiles.stride
    run_bytes, target = column_stride * column_bytes, points.ctypes.data
    for tile in range(first, last):
        image, top, left = tiles.origins[tile, 0], tiles.origins[tile, 1], tiles.origins[tile, 2]
        for row in range(top * row_stride, (top + 1) * row_stride):
            source = pixels.ctypes.data + image * image_bytes + row * row_bytes + left * run_bytes
            for at in range(0, run_bytes, HALF_BYTES):
                transform(tiles.to_points, source + at, row_stride * row_bytes, target + at, points.strides[0])
            target += run_bytes


@inlined
def _multiply_six(filters: Array, at: int, points: Array, first: int, ahead: int, products: Array, place: int) -> None:
    """Six tiles share each load of the filters. Meanwhile it fetches filters from `ahead`, and the next six tiles."""
    n_planes = filters.shape[2]
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat(0)
    for plane in range(n_planes):
        weights = load(filters, at + plane * WIDTH)
        sum0 = multiply_add(weights, load_splat(points, first + plane), sum0)
        sum1 = multiply_add(weights, load_splat(points, first + plane + n_planes), sum1)
        sum2 = multiply_add(weights, load_splat(points, first + plane + 2 * n_planes), sum2)
        sum3 = multiply_add(weights, load_splat(points, first + plane + 3 * n_planes), sum3)
        sum4 = multiply_add(weights, load_splat(points, first + plane + 4 * n_planes), sum4)
        sum5 = multiply_add(weights, load_splat(points, first + plane + 5 * n_planes), sum5)
        prefetch(filters, ahead + plane * _AHEAD_STEP)
        prefetch(points, first + _SIX * (n_planes + plane))
    store(products, place, sum0)
    store(products, place + WIDTH, sum1)
    store(products, place + 2 * WIDTH, sum2)
    store(products, place + 3 * WIDTH, sum3)
    store(products, place + 4 * WIDTH, sum4)
    store(products, place + 5 * WIDTH, sum5)


@inlined
def _multiply(filters: Array, pack: int, points: Array, n_tiles: int, products: Array) -> None:
    """products[point, tile] = Σ over planes of filter · point."""
    _, n_points, n_planes, _ = filters.shape
    for point in range(n_points):
        at = (pack * n_points + point) * n_planes * WIDTH
        for tile in range(0, n_tiles, _SIX):
            first, place = point * points.shape[1] + tile * n_planes, (point * products.shape[1] + tile) * WIDTH
            ahead = at + n_planes * (WIDTH + tile // _SIX * _AHEAD_STEP)  # A share of the next point's.
            _multiply_six(filters, at, points, first, ahead, products, place)


@inlined
def _transform_outputs(products: Array, tiles: Tiles, slot: int, offset: Vector, lines: Array, column: int) -> None:
    store(products[-1], slot * WIDTH, offset)
    source, target = products.ctypes.data + 4 * WIDTH * slot, lines.ctypes.data + 4 * WIDTH * column
    for half in (0, HALF_BYTES):
        transform(tiles.to_outputs, source + half, products.strides[0], target + half, lines.strides[0])


@kernel
def convolve_tiles(
    pixels: Array,
    tiles: Tiles,
    filters: Array,
    points: Array,
    products: Array,
    lines: Array,
    response: Response,
    sinks: Sinks,
) -> None:
    """`pixels` is padded to whole tiles, with half a vector to spare. `filters` is (pack, point, plane, lane).

    `points` (point, tile × plane), `products` (point + 1, tile + 1, lane) and `lines` are scratch space.
    """
    n_tiles, at_once = len(tiles.origins), products.shape[1] - 1
    output_rows, output_columns = len(sinks[0].row_cells), len(sinks[0].column_cells)
    for first in range(0, n_tiles, at_once):
        last = min(first + at_once, n_tiles)
        _transform_inputs(pixels, tiles, first, last, points)
        for pack in range(len(filters)):
            _multiply(filters, pack, points, last - first, products)
            start = tiles.origins[first, 2]
            for tile in range(first, last):
                image, top, left = tiles.origins[tile, 0], tiles.origins[tile, 1], tiles.origins[tile, 2]
                _transform_outputs(products, tiles, tile - first, offset_of(response, image, pack), lines, left - start)
                stop = min(left + tiles.step[1], output_columns)
                if stop == output_columns or tile == last - 1:  # A strip of tiles ends, and its rows are long.
                    rows = top, min(top + tiles.step[0], output_rows)
                    finish_rows(lines, Place(image, rows, (start, stop), pack), response, sinks)
                    start = 0
