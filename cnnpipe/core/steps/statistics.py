"""Band statistics: how each channel's values are distributed over a cell, wherever in it they lie."""

import itertools
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, Size, shape_of
from cnnpipe.core.steps.pooling import Pooling
from cnnpipe.core.steps.step import Step, raised

_PERCENTILES = np.array([1, 10, 50, 90, 99])
N_STATISTICS = 2 + len(_PERCENTILES)


@dataclass(frozen=True)
class Statistics(Step):
    """Seven channels for each one: its mean, its standard deviation and five percentiles. Cells are as in pooling."""

    size: Size | None = None
    stride: Size | None = None
    grid: Size | None = None
    power: float = 1.0

    @property
    def _pooling(self) -> Pooling:
        return Pooling("mean", self.size, self.stride, self.grid, self.power)

    def output_shape(self, input_shape: Shape) -> Shape:
        return *self._pooling.output_shape(input_shape)[:2], N_STATISTICS * input_shape[2]

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        return *self._pooling.source_region(region, input_shape)[:3], slice(0, input_shape[2])

    def reference(self, maps: Maps, region: Region) -> Array:
        rows, columns = self._pooling.cells_of(region, maps.shape[1:])
        values = maps.read_exact(self.source_region(region, maps.shape[1:]))
        downs, acrosses = (cells.meeting(cells.extent)[1].spans() for cells in (rows, columns))
        cells = [_statistics(values[:, down, across]) for down, across in itertools.product(downs, acrosses)]
        return raised(np.stack(cells, axis=1).reshape(*shape_of(region)[:3], -1)[..., region[3]], self.power)

    def describe(self) -> str:
        return f"statistics {self._pooling.describe_cells()}"


def _statistics(cell: Array) -> Array:
    """(image, channel, statistic). One sort is several times as fast as NumPy's percentiles."""
    ordered = np.moveaxis(cell, 3, 1).copy().reshape(len(cell), cell.shape[3], -1)
    ordered.sort()
    ranks = _PERCENTILES / 100 * (ordered.shape[2] - 1)
    below, above = ordered[..., np.floor(ranks).astype(int)], ordered[..., np.ceil(ranks).astype(int)]
    return np.dstack([ordered.mean(axis=2), ordered.std(axis=2), below + (above - below) * (ranks % 1)])
