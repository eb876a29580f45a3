"""A row of features for each labelled pixel of some scenes, computed by a model's own recipes."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.pixel_scores import pixelwise_step
from cnnpipe.core.regions import Array, spans
from cnnpipe.core.scenes import mirrored
from cnnpipe.core.settings import LoadingSettings, SceneSettings
from cnnpipe.core.steps.step import Task
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.scenes.classes import ZEROS
from cnnpipe.pipeline.pixels_job import BLOCK_PIXELS
from cnnpipe.pipeline.rows import Rows
from cnnpipe.pipeline.scene_loader import SceneLoader
from cnnpipe.pipeline.scene_sources import scene_pairs
from cnnpipe.pipeline.sources import Source, are_artifacts
from cnnpipe.pipeline.stored_scenes import StoredScenes
from cnnpipe.running.threads import map_on_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.scenes import ScenesArtifact
from cnnpipe.store.sources import recorded


class PixelRows(Rows):
    def __init__(
        self, name: object, scenes: ScenesArtifact, model: ModelArtifact, n_threads: int, any_range: bool
    ) -> None:
        super().__init__(name, scenes.columns(), None)
        loading, self._n_threads = model.recipes[0].loading, n_threads
        self._stored = StoredScenes(scenes, loading)
        self._layers = [pixelwise_step(recipe).layer(Task(loading.shape)) for recipe in model.recipes]
        self._scenes, self._places = scenes["scene"], scenes["place"]
        if not any_range:
            for scene, _ in self._stored.each_of(self._scenes):
                scene.require_usual_range()

    def pixel_hashes(self) -> Array:
        return self.columns["pixel_hash"][None]

    def rows(self, chosen: Array) -> Iterator[Array]:
        indices = np.flatnonzero(chosen)
        blocks = [indices[span] for span in spans(len(indices), BLOCK_PIXELS)]
        return map_on_threads(self._compute, blocks, self._n_threads)

    def _compute(self, indices: Array) -> Array:
        """The pixels of a scene follow each other."""
        parts = []
        for scene, own in self._stored.each_of(self._scenes[indices]):
            places, upright = self._places[indices[own]], np.zeros(len(own), int)
            parts.append(np.hstack([layer.at(mirrored(scene.maps), places, upright) for layer in self._layers]))
        return np.concatenate(parts)


def scenes_to_score(
    source: Source, model: ModelArtifact, options: Reading, arguments: Mapping[str, Any], stack: ExitStack
) -> ScenesArtifact:
    """Raw ones are loaded as the model's were, for as long as `stack` lasts. Those of one split are all scored."""
    if are_artifacts([source]):
        scenes = ScenesArtifact(str(source))
        options.files_read += recorded(scenes, "files")
        return scenes
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cnnpipe-")))
    pairs = scene_pairs({"": source}, arguments["masks"], options, folder)
    if not any(pair.mask for pair in pairs):
        raise CnnpipeError(f"{model.path} classifies pixels, and {source} has no masks; give them with --masks")
    wanted = "train" if arguments["split"] == "train" else "test"
    if len({pair.split for pair in pairs}) == 1:
        pairs = [pair._replace(split=wanted) for pair in pairs]

    loading, classes = model.recipes[0].loading, model.attributes["classes"]
    ignore = arguments["ignore"]
    if ignore is None:
        ignore = loading.ignored or ("none" if set(ZEROS) & set(classes) else 0)
    settings = LoadingSettings(nodata=loading.marker, any_range=True, bands=loading.bands or None)
    with Draft(folder / "scenes.zarr", "load-images") as draft:
        loader = SceneLoader(pairs, SceneSettings(loading.level, ignore), settings, options)
        return ScenesArtifact(loader.load(draft, None, 0))
