"""What every route does with rows of filter responses: activate them, then store, pool or project them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from cnnpipe.core.kernels.compiler import inlined
from cnnpipe.core.kernels.simd import (
    WIDTH,
    Vector,
    add_lanes_of_four,
    add_lanes_of_one,
    add_lanes_of_two,
    interleave_high,
    interleave_low,
    load,
    load_first,
    load_splat,
    low_bits_as_exponent,
    maximum,
    minimum,
    multiply_add,
    negative,
    prefetch,
    splat,
    store,
    store_first,
)
from cnnpipe.core.regions import Array, Size

SIGMOID, THRESHOLD, ABSOLUTE, RELU = range(4)
STORE, SUM, MAX = range(3)
LARGEST_EXPONENT = 120


class Place(NamedTuple):
    """Whose responses some lines (row, column × lane) hold."""

    image: int
    rows: Size  # The first and the end.
    columns: Size
    pack: int


class Response(NamedTuple):
    """How a response r becomes a value: activation((r + offset) · gain + bias), or sigmoid(r + offset).

    The routes add the offset, where it costs them nothing.
    """

    offsets: Array  # (image, feature)
    gains: Array  # (image, row, column), or (1, 1, column) when all are equal
    biases: Array  # (feature,)
    activation: int
    alpha: float
    needs_clamp: bool  # Whether a response might be too large for the sigmoid. Few are, and clamping takes time.


class Sink(NamedTuple):
    """Where the values of a window go. When storing, each position is a cell of its own."""

    mode: int
    out: Array  # (image, cell row, cell column, channel)
    first_row: int  # The first cell of `out` that the window meets.
    first_column: int
    # (row, 3): the range of cells that hold each row, counted from `first_row`, and the next row with another range
    row_cells: Array
    column_cells: Array
    column_spans: Array  # (cell, 2): the range of columns in each cell
    weights: Array | None  # To project: (pack, output, side, lane), for the values above and below the threshold.


Sinks: TypeAlias = tuple[Sink, ...]  # One for each pooling of the same responses.


@inlined
def offset_of(response: Response, image: int, pack: int) -> Vector:
    return load(response.offsets, image * response.offsets.shape[1] + pack * WIDTH)


@inlined
def _gain_row(gains: Array, image: int, row: int) -> int:
    return (image * gains.shape[1] + row) * gains.shape[2] if gains.shape[0] * gains.shape[1] > 1 else 0


@inlined
def _sigmoid(z: Vector) -> Vector:
    """1 / (1 + 2**z), for z within ±LARGEST_EXPONENT. The factor −log2(e) is already in the filters and the offset.

    With z = whole + r, 2**r is (even + odd) / (even − odd) to 5e-7, and one division serves both.
    """
    shift = splat(1.5 * 2**23 + 127)  # Adding it rounds z, and leaves the biased exponent in the low bits.
    rounded = z + shift
    r = z - (rounded - shift)
    even = multiply_add(r, r, splat(25.0391067))
    below = multiply_add(r, splat(-8.67783884), even)
    return below / multiply_add(low_bits_as_exponent(rounded), multiply_add(r, splat(8.67783884), even), below)


@inlined
def _combine(mode: int, total: Vector, value: Vector) -> Vector:
    return maximum(total, value) if mode == MAX else total + value


@inlined
def _deposit(mode: int, out: Array, at: int, value: Vector, count: int) -> None:
    """Put the first `count` lanes of a value into a cell."""
    if count >= WIDTH:
        store(out, at, value if mode == STORE else _combine(mode, load(out, at), value))
    elif count > 0:
        total = value if mode == STORE else _combine(mode, load_first(out, at, count), value)
        store_first(out, at, total, count)


@inlined
def _activate(
    is_sigmoid: bool, mode: int, lines: Array, place: Place, response: Response, rows: Size, columns: Size
) -> tuple[Vector, Vector]:
    """The pooled values of a part of a place: one vector, or two for a two-sided activation."""
    gains, activation = response.gains, response.activation
    bias, alpha, zero = load(response.biases, place.pack * WIDTH), splat(np.float32(response.alpha)), splat(0)
    # The other activations are all made of max(0, z − α) and max(0, −z − α), with α = 0 if need be.
    above = below = zero
    least = splat(np.inf)
    for row in range(*rows):
        gain_row = _gain_row(gains, place.image, row)
        line = (row - place.rows[0]) * lines.shape[1] - place.columns[0] * WIDTH
        for column in range(*columns):
            value = load(lines, line + column * WIDTH)
            if is_sigmoid and mode == MAX:  # It only falls, so one sigmoid serves them all.
                least = minimum(least, value)
            elif is_sigmoid:
                above = above + _sigmoid(value)
            else:
                gain = load_splat(gains, gain_row + column)
                above = _combine(mode, above, maximum(multiply_add(value, gain, bias - alpha), zero))
                below = _combine(
                    mode, below, maximum(multiply_add(negative(value), gain, negative(bias + alpha)), zero)
                )
    if is_sigmoid:
        return _sigmoid(least) if mode == MAX else above, zero
    if activation == THRESHOLD:
        return interleave_low(above, below), interleave_high(above, below)
    return _combine(mode, above, below) if activation == ABSOLUTE else above, zero


@inlined
def _pool(is_sigmoid: bool, mode: int, lines: Array, place: Place, response: Response, sink: Sink) -> None:
    image, (top, bottom), (start, stop), pack = place
    out = sink.out
    _, n_rows, n_columns, n_channels = out.shape
    is_two_sided = not is_sigmoid and response.activation == THRESHOLD
    channel = pack * WIDTH * (2 if is_two_sided else 1)
    while top < bottom:
        rows = top, min(bottom, sink.row_cells[top, 2])
        for cell in range(sink.column_cells[start, 0], sink.column_cells[stop - 1, 1]):
            columns = max(start, sink.column_spans[cell, 0]), min(stop, sink.column_spans[cell, 1])
            first, second = _activate(is_sigmoid, mode, lines, place, response, rows, columns)
            for cell_row in range(sink.row_cells[top, 0], sink.row_cells[top, 1]):
                at = ((image * n_rows + sink.first_row + cell_row) * n_columns + sink.first_column + cell) * n_channels
                if sink.mode == STORE:  # Stored maps overflow the caches, and the next row is needed soon.
                    prefetch(out, at + channel + n_columns * n_channels)
                    prefetch(out, at + channel + n_columns * n_channels + WIDTH // 2)
                _deposit(sink.mode, out, at + channel, first, n_channels - channel)
                if is_two_sided:
                    _deposit(sink.mode, out, at + channel + WIDTH, second, n_channels - channel - WIDTH)
        top = rows[1]


@inlined
def _share(is_sigmoid: bool, above: Vector, below: Vector, weights: Array, index: int) -> Vector:
    share = above * load(weights, 2 * index * WIDTH)
    return share if is_sigmoid else multiply_add(below, load(weights, (2 * index + 1) * WIDTH), share)


@inlined
def _two_shares(is_sigmoid: bool, above: Vector, below: Vector, weights: Array, index: int) -> tuple[Vector, Vector]:
    return _share(is_sigmoid, above, below, weights, index), _share(is_sigmoid, above, below, weights, index + 1)


@inlined
def _add_shares(
    is_sigmoid: bool, above: Vector, below: Vector, weights: Array, first: int, out: Array, at: int
) -> None:
    n_outputs = out.shape[3]
    n_in_fours = n_outputs // 4 * 4
    for output in range(0, n_in_fours, 4):
        pair = _two_shares(is_sigmoid, above, below, weights, first + output)
        other_pair = _two_shares(is_sigmoid, above, below, weights, first + output + 2)
        add_lanes_of_four(out, at + output, (*pair, *other_pair))
    if n_outputs & 2:
        add_lanes_of_two(out, at + n_in_fours, _two_shares(is_sigmoid, above, below, weights, first + n_in_fours))
    if n_outputs & 1:
        last = n_outputs - 1
        add_lanes_of_one(out, at + last, (_share(is_sigmoid, above, below, weights, first + last),))


@inlined
def _project(is_sigmoid: bool, lines: Array, place: Place, response: Response, sink: Sink, weights: Array) -> None:
    """Add this pack's share of each output."""
    image, (top, bottom), (start, stop), pack = place
    gains, out = response.gains, sink.out
    bias, alpha, zero = load(response.biases, pack * WIDTH), splat(np.float32(response.alpha)), splat(0)
    _, n_rows, n_columns, n_outputs = out.shape
    for row in range(top, bottom):
        gain_row = _gain_row(gains, image, row)
        row_start = ((image * n_rows + sink.first_row + row) * n_columns + sink.first_column) * n_outputs
        for column in range(start, stop):
            value = load(lines, (row - top) * lines.shape[1] + (column - start) * WIDTH)
            if is_sigmoid:
                above, below = _sigmoid(value), zero
            else:
                z = multiply_add(value, load_splat(gains, gain_row + column), bias)
                above, below = maximum(z - alpha, zero), maximum(negative(alpha) - z, zero)
            _add_shares(is_sigmoid, above, below, weights, pack * n_outputs, out, row_start + column * n_outputs)


@inlined
def _finish_into(lines: Array, place: Place, response: Response, sink: Sink, weights: Array | None) -> None:
    """Each call has constant flags, so that each gets an inner loop without branches.

    Numba compiles only one side of a test whether an argument is None.
    """
    if weights is not None:
        if response.activation == SIGMOID:
            _project(True, lines, place, response, sink, weights)
        else:
            _project(False, lines, place, response, sink, weights)
    elif response.activation == SIGMOID and sink.mode == MAX:
        _pool(True, MAX, lines, place, response, sink)
    elif response.activation == SIGMOID:
        _pool(True, SUM, lines, place, response, sink)
    elif sink.mode == MAX:
        _pool(False, MAX, lines, place, response, sink)
    else:
        _pool(False, SUM, lines, place, response, sink)


@inlined
def _clamp(lines: Array, place: Place) -> None:
    for row in range(place.rows[1] - place.rows[0]):
        for column in range(place.columns[1] - place.columns[0]):
            at = row * lines.shape[1] + column * WIDTH
            store(lines, at, maximum(minimum(load(lines, at), splat(LARGEST_EXPONENT)), splat(-LARGEST_EXPONENT)))


@inlined
def finish_rows(lines: Array, place: Place, response: Response, sinks: Sinks) -> None:
    if response.needs_clamp:
        _clamp(lines, place)
    for sink in sinks:
        _finish_into(lines, place, response, sink, sink.weights)
