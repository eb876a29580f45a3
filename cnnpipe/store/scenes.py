"""Scenes artifacts, which refer to their sources. One is also maps: a row of bands for each pixel that was drawn."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import cnnpipe
from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array
from cnnpipe.store.appender import Appender
from cnnpipe.store.artifact import input_record, recorded_path
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.recipes import recipe_hash, write_recipe


class ScenesArtifact(MapsArtifact):
    """`scene` and `place` (row, column) say where each pixel lies."""

    required_kind = "scenes"

    @property
    def scenes(self) -> list[dict[str, Any]]:
        """Each one's `id`, `split` and `size`, and the file records of its `image` and of its `mask` if it has one."""
        scenes: list[dict[str, Any]] = self.attributes["scenes"]
        return scenes

    def path_of(self, record: dict[str, Any]) -> Path:
        return recorded_path(self.path, record)


def file_record(source: Path, stamp: str, digest: str, output: Path) -> dict[str, str]:
    return input_record(source, digest, output) | {"stamp": stamp}


def publish_scenes(
    draft: Draft,
    scenes: list[dict[str, Any]],
    columns: Mapping[str, Array],
    values: Array,
    recipe: Recipe,
    parameters: dict[str, Any],
) -> Path:
    appender = Appender(draft, len(values), values.shape[1:], values.dtype)
    appender.append(values)
    appender.close(recipe.loading.full_scale)
    for name, column in columns.items():
        draft.put(name, np.ascontiguousarray(column), *("image", "axis")[: column.ndim])
    stored = write_recipe(draft, recipe)

    # The stamps stay out of the hash, since a copy of a source is the same scene.
    sources = [(scene["split"], scene["image"]["content_hash"]) for scene in scenes]
    contents = [column.tolist() if column.dtype == object else hash_of_array(column) for column in columns.values()]
    draft.content_hash = hash_of([sources, contents, stored, parameters["layout"], cnnpipe.__version__])
    peaks = float(np.median(columns["peak"])), float(columns["peak"].max())
    return draft.publish(
        "scenes", parameters, recipe_hash=recipe_hash(recipe), recipe=stored, scenes=scenes, peaks=peaks
    )
