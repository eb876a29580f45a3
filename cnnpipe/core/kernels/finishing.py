"""What both routes do with a row of filter responses: activate it, then store it or pool it."""

from typing import NamedTuple

import numpy as np

from cnnpipe.core.kernels.compiling import inlined
from cnnpipe.core.kernels.simd import (
    WIDTH,
    Vector,
    interleave_high,
    interleave_low,
    load,
    load_first,
    load_splat,
    maximum,
    minimum,
    scale_by_power_of_two,
    splat,
    store,
    store_first,
)
from cnnpipe.core.regions import Array

SIGMOID, THRESHOLD, ABSOLUTE, RELU = range(4)
STORE, SUM, MAX = range(3)


class Response(NamedTuple):
    """How a response r becomes a value: activation((r + offset) · gain + bias)."""

    offsets: Array  # (image, feature)
    gains: Array  # (image, row, column), or (1, 1, column) when all are equal
    biases: Array  # (feature,)
    activation: int
    alpha: float


class Sink(NamedTuple):
    """Where the values of a window go. When storing, each position is a cell of its own."""

    mode: int
    out: Array  # (image, cell row, cell column, channel)
    first_row: int  # The first cell of `out` that the window meets.
    first_column: int
    row_cells: Array  # (row, 2): the range of cells that hold each row, counted from `first_row`
    column_cells: Array
    column_spans: Array  # (cell, 2): the range of columns in each cell


@inlined
def _sigmoid(z: Vector) -> Vector:
    """1 / (1 + 2**z). The factor −log2(e) is already in the gain and the bias."""
    z = maximum(minimum(z, splat(125)), splat(-125))
    shift, one = splat(1.5 * 2**23), splat(1)
    rounded = z + shift
    r = z - (rounded - shift)
    power = splat(0.00967554) + r * splat(0.00132765)
    power = splat(0.24022120) + r * (splat(0.05550713) + r * power)
    power = one + r * (splat(0.69314697) + r * power)
    return one / (one + scale_by_power_of_two(power, rounded))


@inlined
def _activate(z: Vector, activation: int, alpha: Vector, half: int) -> Vector:
    """The threshold gives two vectors of channels for one of features; `half` picks between them."""
    if activation == SIGMOID:
        return _sigmoid(z)
    zero = splat(0)
    if activation == THRESHOLD:
        sides = interleave_high(z, zero - z) if half else interleave_low(z, zero - z)
        return maximum(sides - alpha, zero)
    return maximum(z, zero - z if activation == ABSOLUTE else zero)


@inlined
def _combine(mode: int, total: Vector, value: Vector) -> Vector:
    return maximum(total, value) if mode == MAX else total + value


@inlined
def _deposit(mode: int, out: Array, at: int, value: Vector, count: int) -> None:
    if count >= WIDTH:
        store(out, at, value if mode == STORE else _combine(mode, load(out, at), value))
    else:
        store_first(out, at, value if mode == STORE else _combine(mode, load_first(out, at, count), value), count)


@inlined
def finish_row(
    line: Array, image: int, row: int, start: int, stop: int, group: int, response: Response, sink: Sink
) -> None:
    """`line` holds one group's responses at columns `start` to `stop` of a row."""
    gains, activation, mode, out = response.gains, response.activation, sink.mode, sink.out
    offset = load(response.offsets, image * response.offsets.shape[1] + group * WIDTH)
    bias, alpha = load(response.biases, group * WIDTH), splat(np.float32(response.alpha))
    gain_row = (image * gains.shape[1] + row) * gains.shape[2] if gains.shape[0] * gains.shape[1] > 1 else 0
    _, n_rows, n_columns, n_channels = out.shape
    n_halves = 2 if activation == THRESHOLD else 1

    for half in range(n_halves):
        channel = (group * n_halves + half) * WIDTH
        for cell in range(sink.column_cells[start, 0], sink.column_cells[stop - 1, 1]):
            total = splat(0)  # No activation is negative, so zero starts a maximum too.
            for column in range(max(start, sink.column_spans[cell, 0]), min(stop, sink.column_spans[cell, 1])):
                z = (load(line, (column - start) * WIDTH) + offset) * load_splat(gains, gain_row + column) + bias
                total = _combine(mode, total, _activate(z, activation, alpha, half))
            for cell_row in range(sink.row_cells[row, 0], sink.row_cells[row, 1]):
                at = (image * n_rows + sink.first_row + cell_row) * n_columns + sink.first_column + cell
                _deposit(mode, out, at * n_channels + channel, total, n_channels - channel)
