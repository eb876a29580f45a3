"""A linear model's weights as a step. After a convolution it takes each row of activations while that is in cache."""

from dataclasses import dataclass

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, Size, shape_of
from cnnpipe.core.steps.pooling import Reduction
from cnnpipe.core.steps.step import Layer, Step, Task
from cnnpipe.core.steps.totals import Cells, Totals


@dataclass(frozen=True, eq=False)
class Projection(Reduction):
    weights: Array  # (output, channel)

    mixes_channels = True

    def output_shape(self, input_shape: Shape) -> Shape:
        return *input_shape[:2], len(self.weights)

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        return *region[:3], slice(0, input_shape[2])

    def reference(self, maps: Maps, region: Region) -> Array:
        return maps.read_exact(self.source_region(region, maps.shape[1:])) @ self.weights[region[3]].T

    def start(self, region: Region, size: Size, dtype: str) -> list[Totals]:
        rows, columns = (Cells.each(length).select(span) for length, span in zip(size, region[1:3], strict=True))
        return [
            ProjectedTotals(self.weights[region[3]], region[0], rows, columns, aligned_empty(shape_of(region), dtype))
        ]

    def result(self, totals: list[Totals], scale: float = 1.0) -> Array:
        return totals[0].out

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        return Layer((self,), task)

    def first_centre(self) -> tuple[float, float]:
        return 0, 0

    def describe(self) -> str:
        return f"{len(self.weights)} weighted sums of the channels"


class ProjectedTotals(Totals):
    """Each position is a cell of its own. The kernels add one pack of features' share at a time."""

    weights: Array

    def __init__(self, weights: Array, images: slice, rows: Cells, columns: Cells, out: Array) -> None:
        super().__init__(None, images, rows, columns, out)
        self.weights = weights
        out.fill(0)

    def add(self, values: Array, window: Region) -> None:
        super().add(np.matmul(values, self.weights.T), window)
