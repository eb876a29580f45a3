"""Rectangular parts of arrays, and how to cut an array into parts of a given capacity."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Size = tuple[int, int]
type Shape = tuple[int, ...]
type Region = tuple[slice, ...]


def ceil_div(amount: int, step: int) -> int:
    return -(-amount // step)


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def shape_of(region: Region) -> Shape:
    return tuple(span.stop - span.start for span in region)


def overlap(first: Region, second: Region) -> Region:
    """The part that two regions share; empty along an axis where they do not meet."""
    starts = (max(a.start, b.start) for a, b in zip(first, second, strict=True))
    stops = (min(a.stop, b.stop) for a, b in zip(first, second, strict=True))
    return tuple(slice(start, max(start, stop)) for start, stop in zip(starts, stops, strict=True))


def hull(regions: Iterable[Region]) -> Region:
    """The smallest region that holds them all."""
    axes = zip(*regions, strict=True)
    return tuple(slice(min(span.start for span in axis), max(span.stop for span in axis)) for axis in axes)


def within(inner: Region, outer: Region) -> Region:
    """Where `inner` lies in an array that holds just `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def pieces(region: Region, steps: Sequence[int]) -> Iterator[Region]:
    """Cut a region into parts of shape `steps`, smaller at the far edges."""
    return itertools.product(
        *(
            [slice(start, min(start + step, span.stop)) for start in range(span.start, span.stop, step)]
            for span, step in zip(region, steps, strict=True)
        )
    )


def spans(length: int, step: int) -> list[slice]:
    return [span for (span,) in pieces(whole([length]), [max(1, step)])]


def grid_cells(region: Region, steps: Sequence[int]) -> Iterator[Region]:
    """The whole cells that a region meets, in a grid of `steps` that starts at zero."""
    if 0 in shape_of(region):
        return iter(())
    bounds = zip(region, steps, strict=True)
    return pieces(tuple(slice(s.start // step * step, ceil_div(s.stop, step) * step) for s, step in bounds), steps)


def even_step(length: int, most: int) -> int:
    """The step of at most `most` that cuts `length` into equal parts, as nearly as it can."""
    return ceil_div(length, ceil_div(length, max(1, most)))


def fit_block(size: Size, capacity: int) -> tuple[int, int, int]:
    """(images, rows, columns) holding at most `capacity` positions of images of this size.

    Whole images come in powers of two, so that the chunks of one stage nest in those of the next.
    A larger image is cut into near-squares.
    """
    rows, columns = size
    capacity = max(1, capacity)
    if rows * columns <= capacity:
        return 2 ** int(math.log2(capacity // (rows * columns))), rows, columns
    rows = even_step(rows, max(math.isqrt(capacity), capacity // columns))
    return 1, rows, even_step(columns, capacity // rows)


def describe(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
