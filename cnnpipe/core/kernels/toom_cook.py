"""The matrices of Winograd's route, and the code that applies them to a tile, half a vector at a time.

Along one axis, a tile's outputs are  outputs · ((filters · taps) ⊙ (inputs · tile)).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.kernels.compiler import LANES
from cnnpipe.core.kernels.routines import Run
from cnnpipe.core.kernels.simd import HALF, HALF_BYTES, emit_multiply_add
from cnnpipe.core.regions import Array

# For each length of tile, the points that round least, beside infinity.
_POINTS = {1: (), 2: (0,), 3: (0, 1), 4: (0, 1, -1), 5: (-1.25, -0.25, 0.5, 1.25), 6: (0, 0.75, -0.75, 1.375, -1.375)}
_NEGLIGIBLE = 1e-9


class Matrices(NamedTuple):
    inputs: Array
    filters: Array
    outputs: Array


def matrices(length: int, n_taps: int) -> Matrices:
    """Toom and Cook's: a correlation is the transpose of multiplying polynomials by their values at some points."""

    def values_of(n_terms: int) -> Array:
        at_infinity = np.arange(n_terms) == n_terms - 1
        return np.vstack([np.vander(np.array(_POINTS[length], float), n_terms, increasing=True), at_infinity])

    inputs = np.linalg.inv(values_of(length)).T
    largest = inputs[np.arange(length), np.abs(inputs).argmax(axis=1), None]  # A factor of one costs nothing.
    return Matrices(inputs / largest, values_of(n_taps) * largest, values_of(length - n_taps + 1).T)


def _weighted_sum(builder: Any, factors: Array, values: Sequence[Any], total: Any = None) -> Any:
    for index in np.argsort(factors != 1, stable=True):
        factor = HALF([float(factors[index])] * LANES)
        if abs(factors[index]) > _NEGLIGIBLE:
            value = values[index]
            total = builder.fmul(value, factor) if total is None else emit_multiply_add(builder, value, factor, total)
    return total


def _along_both_axes(
    builder: Any, down: Array, along: Array, load: Callable[[int, int], Any], start: Any = None
) -> Iterator[tuple[int, int, Any]]:
    """Yield (row, column, value) of  start + down · tile · alongᵀ."""
    columns = []
    for column in range(along.shape[1]):
        values = [load(row, column) for row in range(down.shape[1])]
        columns.append([_weighted_sum(builder, factors, values) for factors in down])
    for row, between in enumerate(zip(*columns, strict=True)):
        for column, factors in enumerate(along):
            yield row, column, _weighted_sum(builder, factors, between, start)


def emit_points(n_rows: int, n_columns: int, column_bytes: int, rows: Run, points: Run) -> None:
    """From rows of pixels to a tile's points."""
    down, along = matrices(n_rows, 1).inputs, matrices(n_columns, 1).inputs
    transformed = _along_both_axes(rows.builder, down, along, lambda row, column: rows.load(row, column * column_bytes))
    for row, column, value in transformed:
        points.store(row * n_columns + column, value)


def emit_outputs(n_rows: int, n_columns: int, row_taps: int, column_taps: int, products: Run, lines: Run) -> None:
    """From the products at a tile's points to rows of responses. After the last point lies an offset for them all."""
    down, along = matrices(n_rows, row_taps).outputs, matrices(n_columns, column_taps).outputs
    offset = products.load(n_rows * n_columns)
    transformed = _along_both_axes(
        lines.builder, down, along, lambda row, column: products.load(row * n_columns + column), offset
    )
    for row, column, value in transformed:
        lines.store(row, value, 2 * HALF_BYTES * column)
