"""What every route does with rows of filter responses: store, pool or project their values."""

from typing import NamedTuple

from cnnpipe.core.kernels.activations import (
    ABSOLUTE,
    MAX,
    SIGMOID,
    STORE,
    SUM,
    THRESHOLD,
    Place,
    Response,
    clamp,
    combine,
    sides,
)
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
    multiply_add,
    prefetch,
    store,
    store_first,
)
from cnnpipe.core.regions import Array

_CACHE_LINE = 16  # In values.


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


type Sinks = tuple[Sink, ...]  # One for each pooling of the same responses.


@inlined
def _deposit(mode: int, out: Array, at: int, value: Vector, count: int) -> None:
    """Put the first `count` lanes of a value into a cell."""
    if count >= WIDTH:
        store(out, at, value if mode == STORE else combine(mode, load(out, at), value))
    elif count > 0:
        total = value if mode == STORE else combine(mode, load_first(out, at, count), value)
        store_first(out, at, total, count)


@inlined
def _pack_width(activation: int) -> int:
    return 2 * WIDTH if activation == THRESHOLD else WIDTH


@inlined
def _prefetch_cell(activation: int, out: Array, cell: int, pack: int) -> None:
    """The output overflows the inner caches, and each pack's share of it is scattered."""
    width = _pack_width(activation)
    for channel in range(0, width, _CACHE_LINE):
        prefetch(out, cell * out.shape[3] + pack * width + channel)


@inlined
def _deposit_sides(mode: int, activation: int, out: Array, cell: int, pack: int, above: Vector, below: Vector) -> None:
    """Put a pack's channels into the cell with this number."""
    n_channels, first = out.shape[3], pack * _pack_width(activation)
    at, count = cell * n_channels + first, n_channels - first
    if activation == THRESHOLD:
        _deposit(mode, out, at, interleave_low(above, below), count)
        _deposit(mode, out, at + WIDTH, interleave_high(above, below), count - WIDTH)
    else:
        _deposit(mode, out, at, combine(mode, above, below) if activation == ABSOLUTE else above, count)


@inlined
def _first_cell(sink: Sink, image: int, cell_row: int) -> int:
    _, n_rows, n_columns, _ = sink.out.shape
    return int((image * n_rows + sink.first_row + cell_row) * n_columns + sink.first_column)


@inlined
def _pool(is_sigmoid: bool, mode: int, lines: Array, place: Place, response: Response, sink: Sink) -> None:
    image, (top, bottom), (start, stop), pack = place
    activation = SIGMOID if is_sigmoid else response.activation
    while top < bottom:
        rows = top, min(bottom, sink.row_cells[top, 2])
        for cell in range(sink.column_cells[start, 0], sink.column_cells[stop - 1, 1]):
            columns = max(start, sink.column_spans[cell, 0]), min(stop, sink.column_spans[cell, 1])
            _prefetch_cell(activation, sink.out, _first_cell(sink, image, sink.row_cells[top, 0]) + cell, pack)
            above, below = sides(is_sigmoid, mode, lines, place, response, rows, columns)
            for cell_row in range(sink.row_cells[top, 0], sink.row_cells[top, 1]):
                number = _first_cell(sink, image, cell_row) + cell
                _deposit_sides(mode, activation, sink.out, number, pack, above, below)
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
def _at_each_position(
    is_sigmoid: bool, lines: Array, place: Place, response: Response, sink: Sink, weights: Array | None
) -> None:
    """Store the values, or add this pack's share of each weighted sum.

    Numba compiles only one side of a test whether an argument is None.
    """
    activation, n_outputs = SIGMOID if is_sigmoid else response.activation, sink.out.shape[3]
    for row in range(*place.rows):
        first = _first_cell(sink, place.image, row)
        for column in range(*place.columns):
            above, below = sides(is_sigmoid, SUM, lines, place, response, (row, row + 1), (column, column + 1))
            if weights is None:
                _prefetch_cell(activation, sink.out, first + column + sink.out.shape[2], place.pack)  # The next row's.
                _deposit_sides(STORE, activation, sink.out, first + column, place.pack, above, below)
            else:
                at = (first + column) * n_outputs
                _add_shares(is_sigmoid, above, below, weights, place.pack * n_outputs, sink.out, at)


@inlined
def _finish_into(
    is_sigmoid: bool, lines: Array, place: Place, response: Response, sink: Sink, weights: Array | None
) -> None:
    if weights is not None or sink.mode == STORE:
        _at_each_position(is_sigmoid, lines, place, response, sink, weights)
    elif sink.mode == MAX:
        _pool(is_sigmoid, MAX, lines, place, response, sink)
    else:
        _pool(is_sigmoid, SUM, lines, place, response, sink)


@inlined
def finish_rows(lines: Array, place: Place, response: Response, sinks: Sinks) -> None:
    """Each call below has constant flags, so that each gets an inner loop without branches."""
    if response.needs_clamp:
        clamp(lines, place)
    for sink in sinks:
        if response.activation == SIGMOID:
            _finish_into(True, lines, place, response, sink, sink.weights)
        else:
            _finish_into(False, lines, place, response, sink, sink.weights)
