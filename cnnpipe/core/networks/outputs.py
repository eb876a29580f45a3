"""The layers of a network that give maps, and how their grids relate to the image."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Size, ceil_div


class Output(NamedTuple):
    """One layer's maps.

    `cells` says what a cell is. Of "windows", cell i sees only the pixels within `reach` of pixel i × `stride`.
    The others see the whole image: "patches" has a cell for each whole square of `stride` pixels, "vector" has
    one cell, and only running the graph tells the grid of an "unknown" layer.
    """

    name: str
    channels: int
    cells: Literal["windows", "patches", "vector", "unknown"]
    stride: int = 1
    reach: int = 0

    def grid(self, size: Size) -> Size:
        rows, columns = size
        if self.cells == "windows":
            return ceil_div(rows, self.stride), ceil_div(columns, self.stride)
        return (rows // self.stride, columns // self.stride) if self.cells == "patches" else (1, 1)


def joined(outputs: Sequence[Output], maps: Sequence[Array]) -> Array:
    """(image, channel, row, column) maps, averaged down to the coarsest grid, as one (image, row, column, channel)."""
    grid = np.min([values.shape[2:] for values in maps], axis=0)
    coarsest_stride = max(output.stride for output in outputs)
    are_windows = all(output.cells == "windows" for output in outputs)
    parts = []
    for output, values in zip(outputs, maps, strict=True):
        values = values.transpose(0, 2, 3, 1)
        for axis, n_cells in enumerate(grid, start=1):
            # Windows go in runs of one length, so that a cell does not depend on the image's size.
            run = coarsest_stride / output.stride if are_windows else values.shape[axis] / n_cells
            values = _run_means(values, axis, run, n_cells)
        parts.append(values)
    return np.concatenate(parts, axis=3)


def _run_means(values: Array, axis: int, run: float, n_runs: int) -> Array:
    """The means of runs of cells along an axis. The last run takes what is left."""
    if n_runs == values.shape[axis]:
        return values
    runs = np.split(np.ascontiguousarray(values), [round(run * number) for number in range(1, n_runs)], axis)
    return np.stack([cells.mean(axis) for cells in runs], axis)
