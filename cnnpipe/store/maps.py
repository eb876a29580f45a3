"""Maps artifacts: images, convolved maps and pooled maps alike."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.buffers import as_number
from cnnpipe.core.regions import Array, Region, Shape, spans, whole
from cnnpipe.core.steps.convolution import Maps
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import Draft
from cnnpipe.store.recipe import Recipe

DIMENSIONS = ("image", "row", "column", "channel")
COLUMNS = ("id", "label", "split", "group", "target", "pixel_hash")
MIRROR_SUFFIX = "#mirrored"
FLAT_IMAGE = 0  # The pixel hash of a blank image, which is no evidence of having been seen before.
_BATCH_VALUES = 2**20


class MapsArtifact(Artifact):
    required_kind = "maps"

    def __len__(self) -> int:
        return self.chunking.shape[0]

    @property
    def chunking(self) -> Chunking:
        return self.chunkings["data"]

    @property
    def image_shape(self) -> Shape:
        return self.chunking.shape[1:]

    @property
    def data(self) -> Maps:
        scale = self.chunking.attributes.get("scale_factor", 1.0)
        return Maps(self.chunking.shape, functools.partial(self.read, "data"), scale, self.chunking.chunks)

    @functools.cached_property
    def recipe(self) -> Recipe:
        return Recipe.read(self, self.attributes["recipe"])

    def columns(self) -> dict[str, Array]:
        return {name: self[name] for name in COLUMNS if name in self}

    def read_scaled(self, region: Region) -> Array:
        """Floats, whatever the stored type."""
        values, scale = as_number(self.read("data", region)), self.data.scale
        return (
            values if values.dtype.kind == "f" else values * (np.float32 if values.itemsize <= 2 else np.float64)(scale)
        )

    def images(self, span: slice) -> Array:
        return self.read_scaled((span, *whole(self.image_shape)))

    @property
    def batch_size(self) -> int:
        """Images to read at a time: whole chunks, of a few megabytes together."""
        chunk = self.chunking.chunks[0]
        return chunk * max(1, _BATCH_VALUES // (chunk * math.prod(self.image_shape)))

    def batches(self) -> list[slice]:
        return spans(len(self), self.batch_size)

    def origin(self) -> "MapsArtifact | None":
        """The images that these maps came from, if they are still there."""
        if not self.recipe.steps:
            return self
        roles = (role for role in ("source", "maps") if role in self.attributes["inputs"] and self.has_input(role))
        return next((MapsArtifact(self.input_path(role)).origin() for role in roles), None)


def is_among(hashes: Array, known: Array) -> Array:
    """Which pixel hashes belong to images that are known."""
    found: Array = np.isin(hashes, known) & (hashes != FLAT_IMAGE)
    return found


def publish_maps(
    draft: Draft, columns: Mapping[str, Array], recipe: Recipe, parameters: dict[str, Any], **attributes: Any
) -> Path:
    """Publish a draft whose `data` is registered."""
    for name, values in columns.items():
        draft.put(name, values, "image")
    return draft.publish("maps", parameters, recipe_hash=recipe.hash, recipe=recipe.write(draft), **attributes)
