"""Model artifacts: a linear map, with the recipe of each input that it was trained on."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.recipes import read_recipe, recipe_hash, write_recipe


def input_role(position: int) -> str:
    return f"maps{position + 1}"


class ModelArtifact(Artifact):
    required_kind = "model"

    @functools.cached_property
    def model(self) -> LinearModel:
        classes = None if self.attributes["classes"] is None else self["classes"]
        loss, temperature = self.attributes["parameters"]["loss"], self.attributes["training"].get("temperature")
        return LinearModel(self["weights"], self["intercept"], loss, classes, temperature)

    @functools.cached_property
    def recipes(self) -> list[Recipe]:
        return [read_recipe(self, stored) for stored in self.attributes["recipes"]]

    @property
    def is_of_pixels(self) -> bool:
        return self.recipes[0].loading.is_of_scenes


def publish_model(
    draft: Draft,
    model: LinearModel,
    inputs: Sequence[MapsArtifact],
    trained_on: Array,
    parameters: dict[str, Any],
    training: dict[str, Any],
) -> Path:
    """`trained_on` holds the pixel hashes of the training images."""
    draft.put("weights", model.weights, "class", "input")
    draft.put("intercept", model.intercept, "class")
    draft.put("trained_on", trained_on, "training_image")
    if model.classes is not None:
        draft.put("classes", model.classes, "class")
    hashes = [recipe_hash(maps.recipe) for maps in inputs]
    return draft.publish(
        "model",
        parameters,
        recipe_hash=hashes[0] if len(hashes) == 1 else hash_of(hashes),
        recipes=[write_recipe(draft, maps.recipe) for maps in inputs],
        classes=None if model.classes is None else model.classes.tolist(),
        training=training,
    )
