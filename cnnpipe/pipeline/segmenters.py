"""The two ways to score a scene: a model of pixels at every pixel, and a model of whole images every so many."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from cnnpipe.core.budget import Memory
from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.pixel_scores import PixelScores
from cnnpipe.core.regions import Array, Region, Shape, Size, ceil_div, shape_of, whole, within
from cnnpipe.core.scenes import held, mirrored, mirrored_extent
from cnnpipe.core.settings import SegmentSettings
from cnnpipe.core.steps.step import Source
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.entries import Entry
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.scenes.map_files import TILE
from cnnpipe.pipeline.replay import Replay
from cnnpipe.pipeline.scene import Scene, decoded
from cnnpipe.store.models import ModelArtifact

_BLOCK_VALUES = 2**23  # Bands and scores.
_BLOCK_WINDOWS, _BLOCKS_A_SIDE = (4, 32), 8  # The fewest and most windows along a side, and the blocks wanted.


class Scored(NamedTuple):
    scores: Array  # (row, column, output). With classes, those after the first, and each less the first one's.
    missing: Array | None  # (row, column)


class Segmenter(ABC):
    """Threads and scenes may share it. A cell of its map spans `step` pixels."""

    step: Size = (1, 1)

    @abstractmethod
    def block(self, scene: Scene) -> Size: ...

    @abstractmethod
    def score(self, scene: Scene, cells: Region) -> Scored: ...

    @abstractmethod
    def memory(self, scene: Scene) -> Memory: ...

    def size(self, scene: Scene) -> Shape:
        return tuple(map(ceil_div, scene.raster.shape[:2], self.step, strict=True))


def segmenter_for(model: ModelArtifact, settings: SegmentSettings) -> Segmenter:
    loadings = {recipe.loading for recipe in model.recipes}
    if not model.is_of_pixels:
        return _Sliding(model, settings)
    if settings.step or settings.window:
        raise UsageError(f"`step` and `window` slide a model of whole images, and {model.path} classifies pixels")
    if len(loadings) > 1:
        raise CnnpipeError(
            f"{model.path} joins scenes that were loaded in different ways; train on one scenes artifact"
        )
    return _EveryPixel(model)


def _contrasts(model: LinearModel) -> tuple[Array, Array]:
    """Only the differences between the classes' scores matter, which saves computing one of them."""
    if model.classes is None:
        return model.weights, model.intercept
    return model.weights[1:] - model.weights[0], model.intercept[1:] - model.intercept[0]


class _EveryPixel(Segmenter):
    def __init__(self, model: ModelArtifact) -> None:
        weights, intercept = _contrasts(model.model)
        self._scores, self._n_outputs = PixelScores(model.recipes, weights, intercept), len(intercept)

    def block(self, scene: Scene) -> Size:
        """Two tiles of a map file, or less where pixels have many bands or classes."""
        fitting = math.isqrt(_BLOCK_VALUES // (2 * (scene.raster.shape[2] + self._n_outputs)))
        side = min(TILE, 2 ** int(math.log2(max(32, fitting))))
        return side, 2 * side

    def score(self, scene: Scene, cells: Region) -> Scored:
        maps, region = scene.maps, (slice(0, 1), *cells, slice(0, self._n_outputs))
        source = mirrored_extent(self._scores.source_region(region), maps.shape)
        values, missing = scene.read(source[1:3])
        scores = self._scores.compute(mirrored(held(maps, values[None], source)), region)
        return Scored(scores[0], None if missing is None else missing[within(cells, source[1:3])])

    def memory(self, scene: Scene) -> Memory:
        block = 1, *map(min, self.block(scene), scene.raster.shape[:2], strict=True), self._n_outputs
        read = shape_of(self._scores.source_region(whole(block)))
        itemsize = np.dtype(scene.loading.dtype).itemsize
        decoding = math.prod(read[:3]) * scene.raster.shape[2] * (8 + 2 * itemsize)
        return self._scores.memory(block, Source(read, itemsize)).plus(Memory(0, decoding + 4 * math.prod(block)))


class _Sliding(Segmenter):
    """Each window is centred on its cell, or moved inwards from the scene's edge, and is read as an image is."""

    def __init__(self, model: ModelArtifact, settings: SegmentSettings) -> None:
        loading = model.recipes[0].loading
        rows, columns = (round(length * (loading.most_shrink or 1)) for length in loading.shape[:2])
        self._window = settings.window or (rows, columns)
        self.step = settings.step or (ceil_div(self._window[0], 2), ceil_div(self._window[1], 2))
        (self._weights, self._intercept), self._replay = _contrasts(model.model), Replay(model.recipes, any_range=True)

    def block(self, scene: Scene) -> Size:
        side = math.isqrt(_BLOCK_VALUES // scene.raster.shape[2])
        n_windows = int(np.clip(max(self.size(scene)) // _BLOCKS_A_SIDE, *_BLOCK_WINDOWS))
        rows, columns = (min(n_windows, max(1, side // step)) for step in self.step)
        return rows, columns

    def _spans(self, scene: Scene, cells: slice, axis: int) -> list[tuple[slice, int]]:
        """Each cell's window and middle pixel, along one axis."""
        length, step = scene.raster.shape[axis], self.step[axis]
        side, firsts = min(length, self._window[axis]), np.arange(cells.start, cells.stop) * step
        starts = np.clip(firsts + (step - side) // 2, 0, length - side)
        middles = np.clip(firsts + step // 2, starts, starts + side - 1)
        return [
            (slice(start, start + side), middle)
            for start, middle in zip(starts.tolist(), middles.tolist(), strict=True)
        ]

    def score(self, scene: Scene, cells: Region) -> Scored:
        rows, columns = (self._spans(scene, span, axis) for axis, span in enumerate(cells))
        source = tuple(slice(spans[0][0].start, spans[-1][0].stop) for spans in (rows, columns))
        stored = scene.raster.read(source)
        if stored.values.dtype.kind == "f":
            stored = stored._replace(declared=stored.declared.marking(math.nan))
        missing = np.zeros((len(rows), len(columns)), bool)
        if (holes := decoded(stored, scene.choices).missing) is not None:
            middles = (
                [middle - span.start for _, middle in spans]
                for spans, span in zip((rows, columns), source, strict=True)
            )
            missing = holes[np.ix_(*middles)]
        windows = [within((rows[row][0], columns[column][0]), source) for row, column in np.argwhere(~missing)]

        def read(index: int) -> StoredImage:
            is_valid = None if stored.is_valid is None else stored.is_valid[windows[index]]
            return stored._replace(values=stored.values[windows[index]], is_valid=is_valid)

        scores = np.zeros((*missing.shape, len(self._intercept)), np.float32)
        if entries := [Entry(f"a window of {stored.name}", read, index) for index in range(len(windows))]:
            scores[~missing] = self._replay.rows_at_once(entries) @ self._weights.T + self._intercept
        return Scored(scores, missing)

    def memory(self, scene: Scene) -> Memory:
        spans = zip(self.block(scene), self.step, self._window, scene.raster.shape, strict=False)
        n_pixels = math.prod(min(n_cells * step + window, length) for n_cells, step, window, length in spans)
        rows = 12 * math.prod(self.block(scene)) * self._weights.shape[1]
        return self._replay.memory.plus(Memory(0, rows + 16 * n_pixels * scene.raster.shape[2]))
