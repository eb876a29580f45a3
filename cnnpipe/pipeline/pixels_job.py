"""What `extract` does with scenes: compute only the windows around some of their pixels."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

import numpy as np

import cnnpipe
from cnnpipe.core.budget import Memory, MiB, reading_memory
from cnnpipe.core.hashes import hash_of
from cnnpipe.core.maps import Maps
from cnnpipe.core.pixel_scores import pixelwise_step
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, Region, shape_of
from cnnpipe.core.scenes import mirrored
from cnnpipe.core.settings import PixelSettings, Symmetry
from cnnpipe.core.steps.invariance import VIEWS
from cnnpipe.core.steps.pixelwise import Pixelwise
from cnnpipe.core.steps.step import Source, Task
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.pipeline.blocks import Job, Resources, run_job
from cnnpipe.pipeline.checks import require_features_fit
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.stored_scenes import StoredScenes
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import COLUMNS, DIMENSIONS, MapsArtifact, publish_maps
from cnnpipe.store.recipes import count_recipe_files, recipe_hash
from cnnpipe.store.resumable import ResumableDraft
from cnnpipe.store.scenes import ScenesArtifact

BLOCK_PIXELS = 4096


def choose_turns(splits: Array, symmetry: Symmetry) -> Array:
    """A stroke's pixels are much alike, so each in one view teaches nearly what each in all would."""
    numbers = np.array([VIEWS["all"].index(view) for view in VIEWS[symmetry]])
    turns, is_training = np.zeros(len(splits), int), splits == "train"
    turns[is_training] = np.random.default_rng(0).choice(numbers, np.count_nonzero(is_training))
    return turns


def reference_rows(maps: MapsArtifact, scenes: ScenesArtifact) -> tuple[Maps, Array]:
    """What `extract` made of some scenes, by the plain reference, and the rows that it holds for: the upright ones."""
    step, stored = pixelwise_step(maps.recipe), StoredScenes(scenes)
    numbers, places = scenes["scene"], scenes["place"]

    def read(region: Region) -> Array:
        values = np.empty(shape_of(region))
        for value, number, (row, column) in zip(
            values, numbers[region[0]].tolist(), places[region[0]].tolist(), strict=True
        ):
            pixel = slice(0, 1), slice(row, row + 1), slice(column, column + 1), region[3]
            value[:] = step.reference(stored.scene(number).maps, pixel)[0]
        return values

    turns = choose_turns(scenes["split"], maps.attributes["parameters"]["symmetry"])
    return Maps(maps.chunking.shape, read), np.flatnonzero(turns == 0)


def make_pixel_rows(
    scenes: PathLike, features: PathLike, settings: PixelSettings, output: PathLike, resources: Resources
) -> Path | dict[str, Any]:
    """The output's path or, for a dry run, what the run would take."""
    with quiet_decoders():
        job = PixelsJob(ScenesArtifact(scenes), FeaturesArtifact.as_input(features), settings)
        return run_job(job, output, resources)


class PixelsJob(Job):
    """One row of features for each pixel of a scenes artifact."""

    def __init__(self, scenes: ScenesArtifact, features: FeaturesArtifact, settings: PixelSettings) -> None:
        self._stored, self._features, self._settings = StoredScenes(scenes), features, settings
        require_features_fit(features, scenes)
        loading = scenes.recipe.loading
        scale = settings.scale or features.attributes["parameters"].get("scale", 1)
        with about(features.path):
            step = Pixelwise((scenes.fitted(features.step.placed("valid", settings.stride)),), scale, settings.smooth)
            self._layer = step.layer(Task(loading.shape))
        if settings.symmetry != "none" and not self._layer.can_turn:
            raise CnnpipeError(f"--symmetry on scenes needs square patches, which {features.path} lacks; drop it")
        self._recipe = Recipe(loading, (step,))
        self._scenes = scenes["scene"]
        self._places = scenes["place"]
        self._turns = choose_turns(scenes["split"], settings.symmetry)

        shape = len(scenes), *self._recipe.output_shape
        self.chunking = Chunking(shape, (min(len(scenes), BLOCK_PIXELS), *shape[1:]), "float32", DIMENSIONS)
        self.content_hash = hash_of(
            [recipe_hash(self._recipe), scenes.content_hash, settings.symmetry, cnnpipe.__version__]
        )
        window = self._layer.memory((1, 256, 256, 1), Source(loading.shape, 4))
        working = Memory(
            self._layer.library_bytes + 2 * self._stored.scene(0).raster.held_bytes,
            64 * MiB + 8 * math.prod(self.chunking.chunks),
        )
        self.memory = reading_memory(len(scenes), (1,), 1).plus(working).plus(window)
        self.n_other_files = 2 + 2 * sum(name in scenes for name in COLUMNS) + count_recipe_files(self._recipe)

    def draft(self, output: PathLike) -> ResumableDraft:
        inputs = {"maps": self._stored.artifact, "features": self._features}
        return ResumableDraft(output, "extract", inputs, self.content_hash, self.chunking)

    def compute(self, region: Region) -> Array:
        values = np.empty(shape_of(region), np.float32)
        places, turns = self._places[region[0]], self._turns[region[0]]
        for scene, own in self._stored.each_of(self._scenes[region[0]]):
            values[own, 0, 0] = self._layer.at(mirrored(scene.maps), places[own], turns[own])
        return values

    def publish(self, draft: ResumableDraft) -> None:
        scenes = self._stored.artifact
        self._stored.require_unchanged()
        inherited = {"peaks": scenes.attributes["peaks"], "input_dtype": scenes.chunking.dtype}
        publish_maps(draft, scenes.columns(), self._recipe, dataclasses.asdict(self._settings), **inherited)

    def to_json(self) -> dict[str, Any]:
        paths = {"scenes": self._stored.artifact.path, "features": self._features.path}
        return {role: str(Path(path).resolve()) for role, path in paths.items()} | dataclasses.asdict(self._settings)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(ScenesArtifact(stored["scenes"]), FeaturesArtifact(stored["features"]), PixelSettings.of(stored))
