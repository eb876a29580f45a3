"""From filter responses to feature values, inside the kernels."""

from typing import NamedTuple

import numpy as np

from cnnpipe.core.kernels.compiler import inlined
from cnnpipe.core.kernels.simd import (
    WIDTH,
    Vector,
    load,
    load_splat,
    low_bits_as_exponent,
    maximum,
    minimum,
    multiply_add,
    negative,
    splat,
    store,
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
def combine(mode: int, total: Vector, value: Vector) -> Vector:
    return maximum(total, value) if mode == MAX else total + value


@inlined
def clamp(lines: Array, place: Place) -> None:
    for row in range(place.rows[1] - place.rows[0]):
        for column in range(place.columns[1] - place.columns[0]):
            at = row * lines.shape[1] + column * WIDTH
            store(lines, at, maximum(minimum(load(lines, at), splat(LARGEST_EXPONENT)), splat(-LARGEST_EXPONENT)))


@inlined
def sides(
    is_sigmoid: bool, mode: int, lines: Array, place: Place, response: Response, rows: Size, columns: Size
) -> tuple[Vector, Vector]:
    """max(0, z − α) and max(0, −z − α), or the sigmoid, each pooled over some rows and columns of a place."""
    bias, alpha = load(response.biases, place.pack * WIDTH), splat(np.float32(response.alpha))
    zero = alpha - alpha  # Against a constant zero, LLVM makes two instructions of a maximum.
    above = below = splat(-0.0)  # Adding to this zero costs nothing.
    least = splat(np.inf)
    for row in range(*rows):
        gain_row = _gain_row(response.gains, place.image, row)
        line = (row - place.rows[0]) * lines.shape[1] - place.columns[0] * WIDTH
        for column in range(*columns):
            value = load(lines, line + column * WIDTH)
            if is_sigmoid and mode == MAX:  # It only falls, so one sigmoid serves them all.
                least = minimum(least, value)
            elif is_sigmoid:
                above = above + _sigmoid(value)
            else:
                gain = load_splat(response.gains, gain_row + column)
                over = multiply_add(value, gain, bias - alpha)
                under = multiply_add(negative(value), gain, negative(bias + alpha))
                above, below = combine(mode, above, maximum(over, zero)), combine(mode, below, maximum(under, zero))
    return _sigmoid(least) if is_sigmoid and mode == MAX else above, below
