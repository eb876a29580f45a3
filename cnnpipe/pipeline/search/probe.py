"""Tries symmetries and poolings on a small part of the stack, in memory. One pass over each view serves them all."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from cnnpipe.core.learning.methods import learn
from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, ceil_div, spans
from cnnpipe.core.settings import ConvolutionSettings, LearningSettings, PoolingSettings, Symmetry
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.steps.invariance import VIEWS, View
from cnnpipe.core.steps.pooling import Pooling, Poolings
from cnnpipe.core.steps.step import Task, raised
from cnnpipe.pipeline.search.towers import IMAGES, Choice, can_turn, probe_design
from cnnpipe.pipeline.stacks import needed_for
from cnnpipe.running.threads import map_on_threads, standing_threads

MOST_PROBED_IMAGES = 640
_FINEST_GRID = 4
_BATCH = 32
_LEARNING_IMAGES, _SAMPLES = 256, 10_000


class Probe:
    """Holds each view's means over the finest grid, from which coarser ones follow, and its maxima."""

    def __init__(self, images: Array, seed: int, n_threads: int) -> None:
        self._images, self._n_threads = images, n_threads
        recipe = self._learn(seed)
        rows, columns, _ = recipe.output_shape
        self._grid = min(_FINEST_GRID, rows), min(_FINEST_GRID, columns)
        self._steps = *recipe.steps, Poolings((Pooling("mean", grid=self._grid), Pooling("max", grid=(1, 1))))
        self._views: dict[View, Array] = {}

    def _learn(self, seed: int) -> Recipe:
        """The probe's tables, up to its last convolution."""
        stack, outputs, _ = probe_design(self._images.shape[1:])
        recipes = {IMAGES: Recipe(Loading(self._images.shape[1:], "float32", None, None, 1.0))}
        teaching = Maps.of(self._images[:: ceil_div(len(self._images), _LEARNING_IMAGES)])
        with standing_threads(self._n_threads) as parallel_map:
            for name, table in needed_for(stack, list(outputs)).items():
                recipe = recipes[table["maps"]]
                if table["stage"] == "learn-features":
                    maps = Maps.of(recipe.chain().over(teaching).read_all()) if recipe.steps else teaching
                    settings = LearningSettings.of(table | {"samples": _SAMPLES, "seed": seed})
                    bank = learn(maps, np.arange(maps.shape[0]), settings, parallel_map)[0].fold()
                    continue
                convolved = recipe.convolved(Convolution(bank), ConvolutionSettings.of(table))
                recipes[name] = convolved.pooled(PoolingSettings.of(table))
        return convolved

    def choices(self) -> list[Choice]:
        """The simplest first."""
        grids = [grid for grid in (1, 2, _FINEST_GRID) if grid <= max(self._grid)]
        poolings = [(1, "mean"), (1, "mean,max"), *((grid, "mean") for grid in grids[1:])]
        symmetries: list[Symmetry] = ["none", "mirror"]
        if can_turn(self._images.shape[1:]):
            symmetries.append("all")
        return [Choice(symmetry, *pooling) for pooling, symmetry in itertools.product(poolings, symmetries)]

    def features(self, choice: Choice) -> Array:
        pooled = self._mean_of(VIEWS[choice.symmetry])
        fine = np.moveaxis(pooled[..., :-1], 1, 2).reshape(len(pooled), *self._grid, -1)
        coarse = Pooling("mean", grid=(min(choice.grid, self._grid[0]), min(choice.grid, self._grid[1])))
        parts = [Chain([coarse], Task(fine.shape[1:])).over(Maps.of(fine)).read_all().reshape(len(fine), -1)]
        joined = np.hstack([*parts, pooled[..., -1]] if "max" in choice.op else parts)
        return raised(joined, 0.5)

    def _mean_of(self, views: Sequence[View]) -> Array:
        """(image, channel, the cells and then the maximum)"""
        for view in views:
            if view not in self._views:
                self._views[view] = self._pooled(view.of(Maps.of(self._images)))
        mean: Array = np.mean([self._views[view] for view in views], axis=0)
        return mean

    def _pooled(self, maps: Maps) -> Array:
        chain = Chain(self._steps, Task(maps.shape[1:]))
        cell = slice(0, 1), slice(0, 1), slice(0, chain.output_shape[2])
        regions = [(span, *cell) for span in spans(maps.shape[0], _BATCH)]
        batches = map_on_threads(lambda region: chain.compute(maps, region), regions, self._n_threads)
        return np.concatenate(list(batches)).reshape(maps.shape[0], -1, math.prod(self._grid) + 1)
