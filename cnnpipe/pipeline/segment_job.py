"""What `segment` computes for one scene: its map, a block at a time."""

import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any, Self

import numpy as np

import cnnpipe
from cnnpipe.core.budget import PYTHON_BYTES, Memory
from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.regions import Array, Region
from cnnpipe.core.settings import SegmentSettings
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.formats.scenes.georeference import Georeference
from cnnpipe.formats.scenes.legend import Legend
from cnnpipe.formats.scenes.rasters import from_array, open_raster
from cnnpipe.pipeline.blocks import Job
from cnnpipe.pipeline.scene import Scene
from cnnpipe.pipeline.segmenters import Segmenter, segmenter_for
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.maps import DIMENSIONS
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.resumable import ResumableDraft

_PARTS = np.ma.getdata, np.ma.getmaskarray


class SegmentJob(Job):
    n_other_files = 2

    def __init__(
        self, source: Path | Array, model: ModelArtifact, segmenter: Segmenter, settings: SegmentSettings
    ) -> None:
        self.source, self._model, self._segmenter, self._settings = source, model, segmenter, settings
        loading, classes = model.recipes[0].loading, model.model.classes
        self._level = loading.level if settings.level is None else settings.level
        if isinstance(source, Path):
            self._stamp, raster = fingerprints.stamp(source), open_raster(source, self._level, settings.layout)
        else:
            raster = from_array(source, settings.layout)
        self._scene = Scene(raster, loading)
        if not settings.any_range:
            self._scene.require_usual_range()

        self.legend = None if classes is None else Legend.of(classes.tolist())
        n_bands, dtype = len(model.model.intercept), "float32"
        if self.legend and not settings.probabilities:
            n_bands, dtype = 1, self.legend.values.dtype.name
        size = segmenter.size(self._scene)
        block = tuple(map(min, segmenter.block(self._scene), size, strict=True))
        self.chunking = Chunking((1, *size, n_bands), (1, *block, n_bands), dtype, DIMENSIONS)
        own = Memory(PYTHON_BYTES + raster.held_bytes, 16 * math.prod(self.chunking.chunks))
        self.memory = segmenter.memory(self._scene).plus(own)

    @functools.cached_property
    def content_hash(self) -> str:  # type: ignore[override]
        """An array is hashed only if its map is written."""
        source = self.source
        if isinstance(source, Path):
            content = [self._stamp]
        else:
            content = [source.dtype.name, repr(source.shape), *(hash_of_array(part(source)) for part in _PARTS)]
        return hash_of([content, self._model.content_hash, dataclasses.asdict(self._settings), cnnpipe.__version__])

    @property
    def georeference(self) -> Georeference:
        return self._scene.raster.georeference.coarser(*self._segmenter.step)

    def notes(self, output: Path) -> dict[str, Any]:
        """What a map says of itself, so that `show` can lay it over its scene."""
        source = None
        if isinstance(self.source, Path):
            source = os.path.relpath(self.source.resolve(), output.resolve().parent)
        legend = {"classes": None} if self.legend is None else self.legend.as_notes()
        return legend | {
            "source": source,
            "level": self._level,
            "layout": self._settings.layout,
            "step": self._segmenter.step,
            "scene_size": self._scene.raster.shape[:2],
        }

    def compute(self, region: Region) -> Array:
        scores, missing = self._segmenter.score(self._scene, region[1:3])
        if self.legend is None:
            values, blank = scores, np.nan
        elif not self._settings.probabilities:
            values, blank = self.legend.values.take(_winners(scores))[..., None], self.legend.missing
        else:
            shares = self._model.model.probabilities(np.pad(scores, [(0, 0), (0, 0), (1, 0)]))
            values, blank = np.asarray(shares, np.float32), np.nan
        if missing is not None:
            values[missing] = blank
        return np.expand_dims(values, 0)

    def require_unchanged(self) -> None:
        if isinstance(self.source, Path) and fingerprints.stamp(self.source) != self._stamp:
            raise CnnpipeError(f"{self.source} changed while it was being read; run this again")

    def draft(self, output: PathLike) -> ResumableDraft:
        return ResumableDraft(output, "segment", {"model": self._model}, self.content_hash, self.chunking)

    def publish(self, draft: ResumableDraft) -> None:
        self.require_unchanged()
        transform = self.georeference.transform()
        placed = {} if transform is None else {"transform": transform.ravel().tolist()}
        draft.publish(
            "segmentation",
            dataclasses.asdict(self._settings),
            **self.notes(draft.path),
            **placed,
            recipe_hash=self._model.attributes["recipe_hash"],
        )

    def to_json(self) -> dict[str, Any]:
        source = str(self.source.resolve()) if isinstance(self.source, Path) else None
        return {"source": source, "model": str(self._model.path.resolve()), **dataclasses.asdict(self._settings)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        if stored["source"] is None:
            raise UsageError("a cluster's workers cannot see an array; save it as a file, or drop `scheduler`")
        model, settings = ModelArtifact(stored["model"]), SegmentSettings.of(stored)
        return cls(Path(stored["source"]), model, segmenter_for(model, settings), settings)


def _winners(contrasts: Array) -> Array:
    from cnnpipe.core.kernels.resampling import find_winners

    winners = np.empty(contrasts.shape[:2], np.intp)
    find_winners(contrasts.reshape(winners.size, -1), winners.ravel())
    return winners
