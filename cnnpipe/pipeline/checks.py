"""Refuses inputs that would give meaningless numbers, and warns of those that would give flattering ones."""

from collections.abc import Mapping

import numpy as np

from cnnpipe.core.hashes import is_among
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.running.progress import log
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipes import recipe_hash


def _require_range(maps: MapsArtifact, expected: ValueRange, owner: object) -> None:
    """Images were held to their own range as they were loaded, unless the user waived it."""
    loading = maps.recipe.loading
    if loading.value_range and loading.value_range != expected:
        with about(maps.path):
            expected.require(maps.magnitudes(), np.full(len(maps), loading.dtype), maps["id"], owner)


def require_features_fit(features: FeaturesArtifact, maps: MapsArtifact) -> None:
    with about(f"{features.path} on {maps.path}"):
        features.step.require_channels(maps.image_shape[2])
    expected, found = features.attributes["learned_after"], maps.recipe.digests
    if expected != found and features.attributes["stage"] == "learn-features":
        raise CnnpipeError(
            f"{features.path} was learned from maps that went through other filters than {maps.path} did; "
            "rerun learn-features on these maps"
        )
    if not found:
        _require_range(maps, features.value_range, features.path)


def warn_of_shared_groups(columns: Mapping[str, Array]) -> None:
    groups, splits = columns["group"], columns["split"]
    if shared := set(groups[splits == "train"]) & set(groups[splits == "test"]):
        log.warning(f"{len(shared):,} groups, such as '{min(shared)}', have both training and test images")


def warn_of_seen_test_images(features: FeaturesArtifact, maps: MapsArtifact) -> None:
    if "learned_from" in features:
        tested = maps["pixel_hash"][maps["split"] == "test"]
        if n_seen := np.count_nonzero(is_among(tested, features["learned_from"])):
            log.warning(
                f"{features.path} was learned from {n_seen:,} of the test images in {maps.path}, which may flatter "
                "the score; learn the features without those images"
            )


def require_probabilities(model: ModelArtifact) -> None:
    linear = model.model
    if not linear.gives_probabilities:
        remedy = "it predicts a number" if linear.classes is None else "train it with --calibrate or --loss softmax"
        raise CnnpipeError(f"{model.path} gives no probabilities; {remedy}")


def require_model_fits(model: ModelArtifact, inputs: list[MapsArtifact]) -> None:
    if len(inputs) != len(model.recipes):
        raise CnnpipeError(
            f"{model.path} was trained on {len(model.recipes)} inputs and got {len(inputs)}; "
            "give the same number, in the same order, or give the raw images"
        )
    for maps, recipe in zip(inputs, model.recipes, strict=True):
        _require_recipe(maps, recipe, model)
        _require_range(maps, recipe.loading.value_range, model.path)


def _require_recipe(maps: MapsArtifact, recipe: Recipe, model: ModelArtifact) -> None:
    found, needed = maps.recipe.loading, recipe.loading
    if recipe_hash(maps.recipe) != recipe_hash(recipe) or found.shape != needed.shape:
        needs_extracting = recipe.steps and not maps.recipe.steps
        remedy = "run extract on it first" if needs_extracting else "use the same size, features and pooling"
        raise CnnpipeError(
            f"{maps.path} does not fit {model.path}: it has [{'; '.join(maps.recipe.describe())}], and the "
            f"model needs [{'; '.join(recipe.describe())}]; {remedy}, or give the raw images"
        )
    if found.bands != needed.bands:
        raise CnnpipeError(
            f"{maps.path} holds {found.describe()}, and {model.path} needs {needed.describe()}; "
            "load them with the same --bands, or give the raw images"
        )
    if found.fit not in (None, needed.fit) and needed.fit:
        raise CnnpipeError(
            f"the images of {maps.path} were resized with --fit {found.fit}, and those of "
            f"{model.path} with --fit {needed.fit}; load them as the training images were"
        )
    if found.dtype == needed.dtype and found.full_scale != needed.full_scale:
        raise CnnpipeError(
            f"{maps.path} has another value range than {model.path}: its {found.dtype} values count to "
            f"{found.full_scale:,.0f}, and the model's to {needed.full_scale:,.0f}; give the raw images instead"
        )
