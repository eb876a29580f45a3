"""Pooling: the mean or the maximum over cells of positions."""

import itertools
import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.budget import PLAIN_VALUES, Memory
from cnnpipe.core.buffers import aligned_empty, as_number
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import (
    Array,
    Region,
    Shape,
    Size,
    describe,
    fit_block,
    grid_cells,
    overlap,
    pieces,
    shape_of,
    whole,
    within,
)
from cnnpipe.core.steps.step import Layer, Source, Step, Task, raised
from cnnpipe.core.steps.totals import Cells, Operation, Totals
from cnnpipe.errors import CnnpipeError

_WINDOW_VALUES = 2**20


class Reduction(Step):
    """A step that can take its input a window at a time, as a convolution makes it."""

    mixes_channels = False  # Whether each output draws on all the channels.

    @abstractmethod
    def start(self, region: Region, size: Size, dtype: str) -> list[Totals]:
        """Empty totals for a region of the output, from maps of `size`."""

    @abstractmethod
    def result(self, totals: list[Totals], scale: float = 1.0) -> Array: ...

    def outputs_a_channel(self, size: Size) -> int:
        return 1

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        return PoolingLayer(self, task)


@dataclass(frozen=True)
class Pooling(Reduction):
    """Regions of `size` a `stride` apart, or the cells of a `grid`; then a power of each value."""

    op: Operation = "mean"
    size: Size | None = None
    stride: Size | None = None
    grid: Size | None = None
    power: float = 1.0

    def cells(self, map_size: Shape) -> tuple[Cells, Cells]:
        needed = self.size or self.grid
        assert needed is not None
        if needed[0] > map_size[0] or needed[1] > map_size[1]:
            what = "pooling region" if self.size else "grid"
            raise CnnpipeError(
                f"a {describe(needed)} {what} does not fit in maps of {describe(map_size[:2])}; "
                f"choose a smaller {what}, such as {describe(np.minimum(needed, map_size[:2]).tolist())}"
            )
        return self._cells_along(0, map_size[0]), self._cells_along(1, map_size[1])

    def _cells_along(self, axis: int, length: int) -> Cells:
        if self.size:
            starts = np.arange(0, length - self.size[axis] + 1, (self.stride or self.size)[axis])
            return Cells(starts, starts + self.size[axis])
        assert self.grid is not None
        bounds = np.arange(self.grid[axis] + 1) * length // self.grid[axis]
        return Cells(bounds[:-1], bounds[1:])

    def cells_of(self, region: Region, map_size: Shape) -> tuple[Cells, Cells]:
        rows, columns = self.cells(map_size)
        return rows.select(region[1]), columns.select(region[2])

    def output_shape(self, input_shape: Shape) -> Shape:
        rows, columns = self.cells(input_shape)
        return len(rows.starts), len(columns.starts), input_shape[2]

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        rows, columns = self.cells_of(region, input_shape)
        return region[0], rows.extent, columns.extent, region[3]

    def start(self, region: Region, size: Size, dtype: str) -> list[Totals]:
        return [Totals(self.op, region[0], *self.cells_of(region, size), aligned_empty(shape_of(region), dtype))]

    def result(self, totals: list[Totals], scale: float = 1.0) -> Array:
        totals[0].finish(scale)
        return raised(totals[0].out, self.power)

    def reference(self, maps: Maps, region: Region) -> Array:
        rows, columns = self.cells_of(region, maps.shape[1:])
        source = self.source_region(region, maps.shape[1:])
        combine: np.ufunc = np.add if self.op == "mean" else np.maximum
        out = np.full(shape_of(region), 0.0 if self.op == "mean" else -np.inf)
        _, n_rows, n_columns, n_channels = shape_of(source)
        for window in pieces(source, (*fit_block((n_rows, n_columns), 4 * PLAIN_VALUES // maps.shape[3]), n_channels)):
            values = maps.read_exact(window)
            (met_rows, downs), (met_columns, acrosses) = rows.meeting(window[1]), columns.meeting(window[2])
            met = out[within(window, source)[0], met_rows, met_columns]
            for (i, down), (j, across) in itertools.product(enumerate(downs.spans()), enumerate(acrosses.spans())):
                met[:, i, j] = combine(met[:, i, j], combine.reduce(values[:, down, across], axis=(1, 2)))
        if self.op == "mean":
            out /= np.outer(rows.stops - rows.starts, columns.stops - columns.starts)[..., None]
        return raised(out, self.power)

    def describe_cells(self) -> str:
        where = f"a {describe(self.grid)} grid" if self.grid else f"{describe(self.size or ())} regions"
        stride = f" {describe(self.stride)} apart" if self.stride and self.stride != self.size else ""
        return f"over {where}{stride}" + (f", to the power {self.power:g}" if self.power != 1 else "")

    def describe(self) -> str:
        return f"{self.op} {self.describe_cells()}"


@dataclass(frozen=True)
class Poolings(Reduction):
    """Several poolings of the same maps, as one cell. Each input channel's values lie together, in the parts' order."""

    parts: tuple[Pooling, ...]
    power: float = 1.0

    def outputs_a_channel(self, size: Size) -> int:
        return sum(math.prod(part.output_shape((*size, 1))) for part in self.parts)

    def output_shape(self, input_shape: Shape) -> Shape:
        rows, columns, n_channels = input_shape
        return 1, 1, n_channels * self.outputs_a_channel((rows, columns))

    def _regions(self, region: Region, size: Size) -> list[tuple[Pooling, Region]]:
        """Each part, with all its cells for the channels that a region of the output draws on."""
        width = self.outputs_a_channel(size)
        channels = slice(region[3].start // width, -(-region[3].stop // width))
        return [(part, (region[0], *whole(part.output_shape((*size, 1))[:2]), channels)) for part in self.parts]

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        rows, columns, _ = input_shape
        return region[0], *whole((rows, columns)), self._regions(region, (rows, columns))[0][1][3]

    def start(self, region: Region, size: Size, dtype: str) -> list[Totals]:
        return [part.start(cells, size, dtype)[0] for part, cells in self._regions(region, size)]

    def result(self, totals: list[Totals], scale: float = 1.0) -> Array:
        return self._joined([part.result([sums], scale) for part, sums in zip(self.parts, totals, strict=True)])

    def reference(self, maps: Maps, region: Region) -> Array:
        size = maps.shape[1], maps.shape[2]
        joined = self._joined([part.reference(maps, cells) for part, cells in self._regions(region, size)])
        first = region[3].start % self.outputs_a_channel(size)
        return joined[..., first : first + shape_of(region)[3]]

    def _joined(self, results: list[Array]) -> Array:
        cells = np.concatenate([values.reshape(len(values), -1, values.shape[3]) for values in results], axis=1)
        return raised(cells.swapaxes(1, 2).reshape(len(cells), 1, 1, -1), self.power)

    def describe(self) -> str:
        parts = " and ".join(part.describe() for part in self.parts)
        return parts + (f", to the power {self.power:g}" if self.power != 1 else "")


class PoolingLayer(Layer):
    """Reads its input a chunk at a time."""

    def __init__(self, reduction: Reduction, task: Task) -> None:
        super().__init__((reduction,), task)
        rows, columns, n_channels = task.input_shape
        self._reduction, self._size = reduction, (rows, columns)
        self._window = fit_block(self._size, _WINDOW_VALUES // n_channels)
        self._batch = min(n_channels, task.batch) if isinstance(task.batch, int) else n_channels
        self.block_channels = self._batch * reduction.outputs_a_channel(self._size)

    @property
    def values_an_image(self) -> float:
        return math.prod(self._size) * self._batch

    def compute(self, maps: Maps, region: Region) -> Array:
        totals = self._reduction.start(region, self._size, self.task.dtype)
        *positions, channels = self._reduction.source_region(region, self.task.input_shape)
        with np.errstate(over="ignore"):
            for chunk in grid_cells(tuple(positions), (maps.chunks or self._window)[:3]):
                window = overlap(chunk, tuple(positions))
                values = as_number(maps.read((*window, channels)))
                for part in totals:
                    part.add(values, window)
            return self._reduction.result(totals, maps.scale)

    def largest_read(self, block: Shape, source: Source) -> Shape:
        return min(block[0], self._window[0]), *self._window[1:], self.task.input_shape[2]

    def memory(self, block: Shape, source: Source) -> Memory:
        """The totals, their padded form and the temporaries of reducing."""
        return Memory(0, 4 * math.prod(block) * np.dtype(self.task.dtype).itemsize + 12 * math.prod(source.chunks))
