"""The whole way from a raw image to some maps, and the steps that settings stand for."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from cnnpipe.core.loading import Loading
from cnnpipe.core.regions import Shape
from cnnpipe.core.settings import ConvolutionSettings, PoolingSettings
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.invariance import Invariance
from cnnpipe.core.steps.pooling import Pooling, Poolings
from cnnpipe.core.steps.statistics import Statistics
from cnnpipe.core.steps.step import Step, Task, output_shape

_DEFAULT_GRID = 3


@dataclass(frozen=True)
class Recipe:
    loading: Loading
    steps: tuple[Step, ...] = ()

    @property
    def output_shape(self) -> Shape:
        return output_shape(self.steps, self.loading.shape)

    @property
    def digests(self) -> list[str]:
        """What the channels mean."""
        return [digest for step in self.steps for digest in step.digests()]

    def convolved(self, features: Step, settings: ConvolutionSettings) -> Recipe:
        return Recipe(self.loading, (*self.steps, features.placed(settings.padding, settings.stride)))

    def pooled(self, settings: PoolingSettings) -> Recipe:
        """A symmetry covers every step from the images on, and comes before the power."""
        if settings.symmetry == "none":
            return Recipe(self.loading, (*self.steps, _pooling(settings, self.output_shape)))
        steps = *self.steps, _pooling(replace(settings, power=1.0), self.output_shape)
        return Recipe(self.loading, (Invariance(steps, settings.symmetry, settings.power),))

    def chain(self, dtype: str = "float32") -> Chain:
        """For a recipe that has steps."""
        return Chain(self.steps, Task(self.loading.shape, dtype))

    def describe(self) -> list[str]:
        return [self.loading.describe(), *(step.describe() for step in self.steps)]


def _pooling(settings: PoolingSettings, shape: Shape) -> Step:
    default = min(_DEFAULT_GRID, shape[0]), min(_DEFAULT_GRID, shape[1])
    grids = [None] if settings.pool_size else settings.grid or [default]
    regions = settings.pool_size, settings.pool_stride
    if settings.op == ("statistics",):
        return Statistics(*regions, grids[0], settings.power)
    ops: Any = settings.op
    first, *others = (Pooling(op, *regions, grid) for op, grid in itertools.product(ops, grids))
    return Poolings((first, *others), settings.power) if others else replace(first, power=settings.power)
