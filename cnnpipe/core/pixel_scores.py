"""A linear model's scores for every pixel of a scene. No pixel's features are ever stored."""

import math
from collections.abc import Sequence

import numpy as np

from cnnpipe.core.budget import Memory
from cnnpipe.core.maps import Maps
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, Region, Shape, hull, shape_of
from cnnpipe.core.scenes import held, shrinking
from cnnpipe.core.steps.pixelwise import Pixelwise
from cnnpipe.core.steps.step import Source, Task


def pixelwise_step(recipe: Recipe) -> Pixelwise:
    """The one step of a recipe for pixels. With none, the features are the bands."""
    (step,) = recipe.steps or (Pixelwise(()),)
    assert isinstance(step, Pixelwise)
    return step


class PixelScores:
    """Each recipe takes its share of the weights as a last step, and their outputs are summed."""

    def __init__(self, recipes: Sequence[Recipe], weights: Array, intercept: Array) -> None:
        self._shape, self._intercept = recipes[0].loading.shape, intercept.astype(np.float32)
        ends = np.cumsum([math.prod(recipe.output_shape) for recipe in recipes])
        shares = np.split(weights, ends[:-1], axis=1)
        self._steps = [pixelwise_step(recipe).projected(share) for recipe, share in zip(recipes, shares, strict=True)]
        self._layers = [step.layer(Task(self._shape)) for step in self._steps]

    def source_region(self, region: Region) -> Region:
        return hull(step.source_region(region, self._shape) for step in self._steps)

    def compute(self, scene: Maps, region: Region) -> Array:
        """(image, row, column, output), from a mirrored scene."""
        n_images, rows, columns, _ = shape_of(region)
        scores = np.empty((n_images, rows, columns, len(self._intercept)), np.float32)
        scores.reshape(n_images * rows, -1)[:] = np.tile(self._intercept, columns)
        source = self.source_region(region)
        scene = held(scene, scene.read(source), source)
        for scale in sorted({step.scale for step in self._steps}):
            own = [layer for layer in self._layers if layer.step.scale == scale]
            small = shrinking(scene, scale)
            needed = hull(layer.step.shrunk_region(region, self._shape) for layer in own)
            small = held(small, small.read(needed), needed)
            for layer in own:
                layer.add(small, region, scores)
        return scores

    def memory(self, block: Shape, source: Source) -> Memory:
        """The layers run in turn, on one read of the scene."""
        needs = [layer.memory(block, source) for layer in self._layers]
        libraries = sum({layer.library_bytes for layer in self._layers})
        return Memory(libraries + sum(need.fixed for need in needs), max(need.per_block for need in needs))
