"""Winograd's route, for small patches on many planes: tiles of up to 6×6, with real multiplications only.

Along one axis, a tile's outputs are  outputs · ((filters · taps) ⊙ (inputs · tile)),  with the three matrices of
`matrices`. Between the transforms, each point of a tile is one matrix product over the planes. As in the Fourier
route, a stride becomes extra planes.
"""

from typing import NamedTuple

import numpy as np

from cnnpipe.core.kernels.compiler import inlined, kernel
from cnnpipe.core.kernels.routes import WINOGRAD_TILES_AT_ONCE
from cnnpipe.core.kernels.simd import WIDTH, Vector, load, load_splat, multiply_add, prefetch, splat, store
from cnnpipe.core.kernels.sinks import Place, Response, Sinks, finish_rows, offset_of
from cnnpipe.core.regions import Array, Size

SIX = 6
_AHEAD_STEP = WIDTH * SIX // WINOGRAD_TILES_AT_ONCE
# For each length of tile, the points that round least, beside infinity.
_POINTS = {1: (), 2: (0,), 3: (0, 1), 4: (0, 1, -1), 5: (-1.25, -0.25, 0.5, 1.25), 6: (0, 0.75, -0.75, 1.375, -1.375)}


class Matrices(NamedTuple):
    inputs: Array
    filters: Array
    outputs: Array


def matrices(length: int, n_taps: int) -> Matrices:
    """Toom and Cook's: a correlation is the transpose of multiplying polynomials by their values at some points."""

    def values_of(n_terms: int) -> Array:
        at_infinity = np.arange(n_terms) == n_terms - 1
        return np.vstack([np.vander(np.array(_POINTS[length], float), n_terms, increasing=True), at_infinity])

    return Matrices(np.linalg.inv(values_of(length)).T, values_of(n_taps), values_of(length - n_taps + 1).T)


class Tiles(NamedTuple):
    origins: Array  # (tile, 3): the image, row and column of each tile's first output
    size: Size
    step: Size  # The outputs that a tile gives.
    inputs: Array  # (axis, 6, 6): each axis's matrix, padded with zeros
    outputs: Array


@inlined
def _six_sums(
    factors: Array,
    rows: Size,
    vectors: Array,
    run: tuple[int, int, int],
    start: Vector,
    out: Array,
    places: Size,
    ahead: int = 0,
) -> None:
    """Six weighted sums of one run of vectors, which share each load.

    `rows` is where the first row of factors starts, and the step to the next; so is `places`, for the sums in `out`.
    `run` is the vectors' start, step and count. With `ahead`, it fetches vectors from there, and the next six rows.
    """
    (row, row_step), (at, step, count), (place, place_step) = rows, run, places
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = start
    for term in range(row, row + count):
        vector = load(vectors, at)
        sum0 = multiply_add(vector, load_splat(factors, term), sum0)
        sum1 = multiply_add(vector, load_splat(factors, term + row_step), sum1)
        sum2 = multiply_add(vector, load_splat(factors, term + 2 * row_step), sum2)
        sum3 = multiply_add(vector, load_splat(factors, term + 3 * row_step), sum3)
        sum4 = multiply_add(vector, load_splat(factors, term + 4 * row_step), sum4)
        sum5 = multiply_add(vector, load_splat(factors, term + 5 * row_step), sum5)
        if ahead:
            prefetch(vectors, ahead + (term - row) * _AHEAD_STEP)
            prefetch(factors, row + SIX * (row_step + term - row))
        at += step
    store(out, place, sum0)
    store(out, place + place_step, sum1)
    store(out, place + 2 * place_step, sum2)
    store(out, place + 3 * place_step, sum3)
    store(out, place + 4 * place_step, sum4)
    store(out, place + 5 * place_step, sum5)


@inlined
def _transform_inputs(planes: Array, tiles: Tiles, first: int, last: int, between: Array, points: Array) -> None:
    _, plane_rows, plane_columns, n_planes = planes.shape
    n_rows, n_columns = tiles.size
    point_step = points.shape[1]
    for tile in range(first, last):
        image, top, left = tiles.origins[tile, 0], tiles.origins[tile, 1], tiles.origins[tile, 2]
        corner = ((image * plane_rows + top) * plane_columns + left) * n_planes
        for plane in range(0, n_planes, WIDTH):
            for column in range(n_columns):
                down = corner + column * n_planes + plane, plane_columns * n_planes, n_rows
                _six_sums(tiles.inputs, (0, SIX), planes, down, splat(0), between, (column * WIDTH, SIX * WIDTH))
            for row in range(n_rows):
                along = row * SIX * WIDTH, WIDTH, n_columns
                places = row * n_columns * point_step + (tile - first) * n_planes + plane, point_step
                _six_sums(tiles.inputs, (SIX * SIX, SIX), between, along, splat(0), points, places)


@inlined
def _multiply(filters: Array, pack: int, points: Array, n_padded: int, n_tiles: int, products: Array) -> None:
    """products[point, tile] = Σ over planes of filter · point."""
    _, n_points, n_planes, _ = filters.shape
    for point in range(n_points):
        weights = (pack * n_points + point) * n_planes * WIDTH, WIDTH, n_planes
        for tile in range(0, n_tiles, SIX):
            rows = point * points.shape[1] + tile * n_padded, n_padded
            ahead = weights[0] + n_planes * (WIDTH + tile // SIX * _AHEAD_STEP)  # A share of the next point's.
            places = (point * products.shape[1] + tile) * WIDTH, WIDTH
            _six_sums(points, rows, filters, weights, splat(0), products, places, ahead)


@inlined
def _transform_outputs(
    products: Array, tiles: Tiles, slot: int, offset: Vector, between: Array, lines: Array, column: int
) -> None:
    n_rows, n_columns = tiles.size
    point_step = products.shape[1] * WIDTH
    for across in range(n_columns):
        down = slot * WIDTH + across * point_step, n_columns * point_step, n_rows
        _six_sums(tiles.outputs, (0, SIX), products, down, splat(0), between, (across * WIDTH, SIX * WIDTH))
    for row in range(tiles.step[0]):
        along = row * SIX * WIDTH, WIDTH, n_columns
        places = row * lines.shape[1] + column * WIDTH, WIDTH
        _six_sums(tiles.outputs, (SIX * SIX, SIX), between, along, offset, lines, places)


@kernel
def convolve_tiles(
    planes: Array,
    tiles: Tiles,
    filters: Array,
    points: Array,
    products: Array,
    between: Array,
    lines: Array,
    response: Response,
    sinks: Sinks,
) -> None:
    """`planes` is (image, row, column, plane), padded to whole tiles and vectors.

    `filters` is (pack, point, plane, lane).
    `points` (point + 5, tile × plane), `products` (point, tile + 1, lane), `between` and `lines` are scratch space.
    """
    n_tiles, at_once = len(tiles.origins), products.shape[1] - 1
    output_rows, output_columns = len(sinks[0].row_cells), len(sinks[0].column_cells)
    for first in range(0, n_tiles, at_once):
        last = min(first + at_once, n_tiles)
        _transform_inputs(planes, tiles, first, last, between, points)
        for pack in range(len(filters)):
            _multiply(filters, pack, points, planes.shape[3], last - first, products)
            start = tiles.origins[first, 2]
            for tile in range(first, last):
                image, top, left = tiles.origins[tile, 0], tiles.origins[tile, 1], tiles.origins[tile, 2]
                offset = offset_of(response, image, pack)
                _transform_outputs(products, tiles, tile - first, offset, between, lines, left - start)
                stop = min(left + tiles.step[1], output_columns)
                if stop == output_columns or tile == last - 1:  # A strip of tiles ends, and its rows are long.
                    rows = top, min(top + tiles.step[0], output_rows)
                    finish_rows(lines, Place(image, rows, (start, stop), pack), response, sinks)
                    start = 0
