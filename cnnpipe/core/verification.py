"""The exercise's self-check: single values of some maps, recomputed by their steps' plain references."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Shape
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.step import Step, Task, raised

_MOST_PRODUCTS = 3e10
_MOST_PIXELS = 50


class Comparison(NamedTuple):
    """The worst of one cell's values. A root magnifies rounding near zero, so all are taken before the last power."""

    place: Shape
    stored: float
    expected: float
    error: float  # Of the value's size, or of 1 if that is more.


def choose_points(
    shape: Shape, steps: Sequence[Step], input_shape: Shape, n_points: int, rng: np.random.Generator
) -> list[tuple[Shape, Array]]:
    """Random cells (image, row, column), each with channels. Costly cells are fewer, with more channels each."""
    cost = Chain(steps, Task(input_shape, "float64")).plain_products / math.prod(shape[1:3])
    n_cells = max(1, min(n_points, int(_MOST_PRODUCTS / cost)))
    cells = sorted(map(tuple, rng.integers(0, shape[:3], (n_cells, 3)).tolist()))
    return list(zip(cells, np.array_split(rng.integers(0, shape[3], n_points), n_cells), strict=True))


def choose_rows(rows: Array, n_channels: int, n_points: int, rng: np.random.Generator) -> list[tuple[Shape, Array]]:
    """The same for maps of single pixels, among some of their rows."""
    chosen = np.sort(rng.choice(rows, min(n_points, _MOST_PIXELS))).tolist()
    channels = np.array_split(rng.integers(0, n_channels, n_points), len(chosen))
    return [((row, 0, 0), own) for row, own in zip(chosen, channels, strict=True)]


def compare(
    stored: Maps, recomputed: Maps, power: float, points: Sequence[tuple[Shape, Array]]
) -> Iterator[Comparison]:
    for cell, channels in points:
        first = int(channels.min())
        region = *(slice(at, at + 1) for at in cell), slice(first, int(channels.max()) + 1)
        found, expected = (
            raised(maps.read_exact(region).ravel()[channels - first], 1 / power) for maps in (stored, recomputed)
        )
        errors = np.abs(found - expected) / np.maximum(1, np.abs(expected))
        at = int(errors.argmax())
        yield Comparison((*cell, int(channels[at])), float(found[at]), float(expected[at]), float(errors[at]))
