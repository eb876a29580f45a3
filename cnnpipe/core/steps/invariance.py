"""Invariance to mirrors and turns, by averaging what other steps make of each view of an image."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.budget import Memory
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, describe
from cnnpipe.core.settings import Symmetry
from cnnpipe.core.steps.chain import Chain, reference_maps
from cnnpipe.core.steps.step import Layer, Source, Step, Task, output_shape, raised
from cnnpipe.errors import SettingError


class View(NamedTuple):
    """An image with its rows or columns reversed, and then perhaps transposed."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    def shape(self, shape: Shape) -> Shape:
        rows, columns, n_channels = shape
        return (columns, rows, n_channels) if self.transposed else shape

    def of(self, maps: Maps) -> Maps:
        def reversed_span(span: slice, length: int) -> slice:
            return slice(length - span.stop, length - span.start)

        def read(region: Region) -> Array:
            rows, columns = (region[2], region[1]) if self.transposed else region[1:3]
            rows = reversed_span(rows, maps.shape[1]) if self.upside_down else rows
            columns = reversed_span(columns, maps.shape[2]) if self.mirrored else columns
            values = np.ascontiguousarray(maps.read((region[0], rows, columns, region[3])))
            pixels = values.view(f"V{values.shape[3] * values.itemsize}")  # Whole pixels move several times as fast.
            pixels = pixels[:, :: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]
            return (pixels.swapaxes(1, 2) if self.transposed else pixels).copy().view(values.dtype)

        if self == View():
            return maps
        return maps.derive(self, Maps((maps.shape[0], *self.shape(maps.shape[1:])), read, maps.scale))


VIEWS: dict[Symmetry, list[View]] = {
    "none": [View()],
    "mirror": [View(), View(mirrored=True)],
    "all": [View(*choice) for choice in itertools.product((False, True), repeat=3)],
}


@dataclass(frozen=True)
class Invariance(Step):
    """The mean of the steps' output over an image's views; then a power of each value."""

    steps: tuple[Step, ...]
    symmetry: Symmetry
    power: float = 1.0

    def output_shape(self, input_shape: Shape) -> Shape:
        shape, *others = {output_shape(self.steps, view.shape(input_shape)) for view in VIEWS[self.symmetry]}
        if others:
            raise SettingError(
                f"a quarter turn of {describe(input_shape[:2])} images changes the shape of their maps; "
                "pool over a square `grid`, or use `symmetry` mirror"
            )
        return shape

    def reference(self, maps: Maps, region: Region) -> Array:
        views = [reference_maps(self.steps, view.of(maps)).read(region) for view in VIEWS[self.symmetry]]
        return raised(np.mean(views, axis=0), self.power)

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        return _InvarianceLayer(self, task)

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return max(step.tolerance for step in self.steps)

    def digests(self) -> Iterator[str]:
        return (digest for step in self.steps for digest in step.digests())

    def describe(self) -> str:
        views = "an image and its mirror" if self.symmetry == "mirror" else "an image's eight turns and mirrors"
        power = f", to the power {self.power:g}" if self.power != 1 else ""
        return "; ".join([*(step.describe() for step in self.steps), f"the mean for {views}{power}"])


class _InvarianceLayer(Layer):
    def __init__(self, step: Invariance, task: Task) -> None:
        super().__init__((step,), task)
        self._views = VIEWS[step.symmetry]
        shapes = {view.shape(task.input_shape) for view in self._views}
        self._chains = {shape: Chain(step.steps, replace(task, input_shape=shape)) for shape in shapes}
        self._upright = self._chains[task.input_shape]
        self.block_channels, self.library_bytes = self._upright.block_channels, self._upright.library_bytes

    @property
    def values_an_image(self) -> float:
        return len(self._views) * self._upright.values_an_image

    @property
    def kept_values(self) -> int:
        return len(self._views) * sum(layer.kept_values for layer in self._upright.layers)

    @property
    def plain_products(self) -> float:
        return len(self._views) * self._upright.plain_products

    def compute(self, maps: Maps, region: Region) -> Array:
        views = (view.of(maps) for view in self._views)
        first, *others = (self._chains[viewed.shape[1:]].compute(viewed, region) for viewed in views)
        return raised(sum(others, first) / len(self._views), self.steps[0].power)

    def memory(self, block: Shape, source: Source) -> Memory:
        needs = [chain.memory(block, source) for chain in self._chains.values()]
        outputs = (len(self._views) + 2) * math.prod(block) * np.dtype(self.task.dtype).itemsize
        return Memory(sum(need.fixed for need in needs), max(need.per_block for need in needs) + outputs)
