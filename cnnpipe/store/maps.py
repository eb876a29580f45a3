"""Maps artifacts: images, convolved maps and pooled maps alike."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.buffers import as_number
from cnnpipe.core.convolution import Maps
from cnnpipe.core.regions import Array, Shape, split, whole
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.layout import Layout
from cnnpipe.store.recipe import Recipe

DIMENSIONS = ("image", "row", "column", "channel")
COLUMNS = ("id", "label", "split", "group", "target", "pixel_hash")
MIRROR_SUFFIX = "#mirrored"
_BATCH_VALUES = 2**21


class MapsArtifact(Artifact):
    required_kind = "maps"

    def __len__(self) -> int:
        return self.layout.shape[0]

    @property
    def layout(self) -> Layout:
        return self.layouts["data"]

    @property
    def image_shape(self) -> Shape:
        return self.layout.shape[1:]

    @property
    def data(self) -> Maps:
        scale = self.layout.attributes.get("scale_factor", 1.0)
        return Maps(self.layout.shape, functools.partial(self.read, "data"), scale, self.layout.chunks)

    @functools.cached_property
    def recipe(self) -> Recipe:
        return Recipe.read(self, self.attributes["recipe"])

    def columns(self) -> dict[str, Array]:
        return {name: self[name] for name in COLUMNS if name in self}

    def images(self, span: slice) -> Array:
        """Whole images as floats, scaled."""
        return as_scaled(self.read("data", (span, *whole(self.image_shape))), self.data.scale)

    def batches(self, wanted: Array | None = None) -> Iterator[slice]:
        """Runs of whole chunks of images, leaving out those that hold no `wanted` image."""
        chunk = self.layout.chunks[0]
        step = chunk * max(1, _BATCH_VALUES // (chunk * int(np.prod(self.image_shape))))
        return (span for (span,) in split(whole([len(self)]), [step]) if wanted is None or wanted[span].any())


def as_scaled(stored: Array, scale: float) -> Array:
    values = as_number(stored)
    return values if scale == 1 and values.dtype.kind == "f" else values * np.float32(scale)


def publish_maps(
    draft: Draft, columns: Mapping[str, Array], recipe: Recipe, parameters: dict[str, Any], **attributes: Any
) -> Path:
    """Publish a draft whose `data` is registered."""
    for name, values in columns.items():
        draft.put(name, values, "image")
    return draft.publish("maps", parameters, recipe_hash=recipe.hash, recipe=recipe.write(draft), **attributes)
