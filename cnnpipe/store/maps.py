"""Maps artifacts: images, convolved maps and pooled maps alike. Deferred ones hold their recipe and no values."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.buffers import as_number
from cnnpipe.core.maps import Maps
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, Region, Shape, spans, whole
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.step import Step, Task
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import Draft
from cnnpipe.store.recipes import read_recipe, recipe_hash, write_recipe

DIMENSIONS = ("image", "row", "column", "channel")
COLUMNS = ("id", "label", "split", "group", "target", "pixel_hash", "signature", "peak", "level")
MIRROR_SUFFIX = "#mirrored"
_BATCH_VALUES = 2**20


class MapsArtifact(Artifact):
    required_kind = "maps"

    def __len__(self) -> int:
        return self.chunking.shape[0]

    @property
    def is_deferred(self) -> bool:
        return "deferred" in self.attributes

    @functools.cached_property
    def chunking(self) -> Chunking:
        return Chunking.parse(self.attributes["deferred"]) if self.is_deferred else self.chunkings["data"]

    @property
    def image_shape(self) -> Shape:
        return self.chunking.shape[1:]

    @functools.cached_property
    def stored(self) -> MapsArtifact:
        """These maps or, if they are deferred, the stored ones that they are computed from."""
        if not self.is_deferred:
            return self
        role = "source" if "source" in self.attributes["inputs"] else "maps"
        if not self.has_input(role):
            raise CnnpipeError(
                f"{self.path} is computed from {self.input_path(role)}, which is gone or has changed; "
                f"rerun {self.attributes['stage']}"
            )
        return MapsArtifact(self.input_path(role))

    def steps_towards(self, recipe: Recipe) -> tuple[Step, ...]:
        """What takes these maps to those of a recipe that continues theirs."""
        return recipe.steps[len(self.recipe.steps) :]

    @functools.cached_property
    def data(self) -> Maps:
        if self.is_deferred:
            chain = Chain(self.stored.steps_towards(self.recipe), Task(self.stored.image_shape, self.chunking.dtype))
            return dataclasses.replace(chain.over(self.stored.data), chunks=self.chunking.chunks)
        scale = self.chunking.attributes.get("scale_factor", 1.0)
        return Maps(self.chunking.shape, functools.partial(self.read, "data"), scale, self.chunking.chunks)

    @functools.cached_property
    def recipe(self) -> Recipe:
        return read_recipe(self, self.attributes["recipe"])

    def fitted(self, features: Step) -> Step:
        """The features, with whatever they leave open settled on the training images, or else the unlabeled ones."""
        splits = self["split"]
        training = np.flatnonzero(splits == ("train" if "train" in splits else "unlabeled"))
        with about(self.path):
            return features.fitted(self.data, training, self.chunking.dtype)

    def columns(self) -> dict[str, Array]:
        return {name: self[name] for name in COLUMNS if name in self}

    def magnitudes(self) -> Array:
        """(image, 2): the peak and the level of each raw image. Format 1 knows only a typical peak."""
        if "peak" in self:
            return np.column_stack([self["peak"], self["level"]])
        return np.full((len(self), 2), self.attributes["peaks"][0] * np.array([1, 0.5]))

    def read_scaled(self, region: Region) -> Array:
        """Floats, whatever the stored type."""
        values = as_number(self.data.read(region))
        if values.dtype.kind == "f":
            return values
        scaled: Array = values * (np.float32 if values.itemsize <= 2 else np.float64)(self.data.scale)
        return scaled

    def images(self, span: slice) -> Array:
        return self.read_scaled((span, *whole(self.image_shape)))

    @property
    def batch_size(self) -> int:
        """Images to read at a time: whole chunks, of a few megabytes together."""
        chunk = self.chunking.chunks[0]
        return chunk * max(1, _BATCH_VALUES // (chunk * math.prod(self.image_shape)))

    def batches(self) -> list[slice]:
        return spans(len(self), self.batch_size)

    def origin(self) -> MapsArtifact | None:
        """The images that these maps came from, if they are still there."""
        if self.recipe.loading.is_of_scenes:
            return None
        if not self.recipe.steps:
            return self
        roles = (role for role in ("source", "maps") if role in self.attributes["inputs"] and self.has_input(role))
        return next((MapsArtifact(self.input_path(role)).origin() for role in roles), None)


def publish_maps(
    draft: Draft, columns: Mapping[str, Array], recipe: Recipe, parameters: dict[str, Any], **attributes: Any
) -> Path:
    """Publish a draft whose `data` is registered, or is described by the attribute `deferred`."""
    for name, values in columns.items():
        draft.put(name, values, *("image", "frequency")[: values.ndim])
    stored = write_recipe(draft, recipe, self_contained=False)
    return draft.publish("maps", parameters, recipe_hash=recipe_hash(recipe), recipe=stored, **attributes)
