"""Refuses inputs that would give meaningless numbers, and warns of those that would give flattering ones."""

import math
from collections.abc import Mapping

import numpy as np

from cnnpipe.core.ranges import PLAINLY_DIFFERENT, Peaks
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.running.progress import log
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact, is_among
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipe import Loading

_DARKEST_FLOATS = 100  # Darker than a dim image gets, and short of the 255 between the usual float ranges.


def require_range(
    found: Peaks, expected: Peaks, images: object, user: object, darkest: float = PLAINLY_DIFFERENT
) -> None:
    if found.far_above(expected, PLAINLY_DIFFERENT) or expected.far_above(found, darkest):
        raise CnnpipeError(
            f"{images} has another value range (up to {found.largest:.3g}) than {user} (up to about "
            f"{expected.largest:.3g}); rescale the images so that the two agree"
        )


def require_trained_range(found: Peaks, dtype: str, trained: Loading, images: object, model: object) -> None:
    """Dark images prove little when they are stored as the training images were."""
    expected = Peaks(*trained.peaks)
    same_type = _DARKEST_FLOATS if dtype.startswith("float") else math.inf
    require_range(found, expected, images, model, same_type if dtype == trained.dtype else _darkest(dtype, expected))


def _darkest(dtype: str, expected: Peaks) -> float:
    """8-bit images are in 0..1 however dark they are."""
    return math.inf if dtype == "uint8" and expected.largest < 2 else PLAINLY_DIFFERENT


def require_features_fit(features: FeaturesArtifact, maps: MapsArtifact) -> None:
    if features.bank.n_channels != maps.image_shape[2]:
        raise CnnpipeError(
            f"{features.path} is for {features.bank.n_channels} channels and {maps.path} has "
            f"{maps.image_shape[2]}; use features learned from maps like these"
        )
    expected, found = features.attributes["learned_after"], maps.recipe.filter_hashes
    if expected != found and features.attributes["stage"] == "learn-features":
        raise CnnpipeError(
            f"{features.path} was learned from maps that went through other filters than {maps.path} did; "
            "rerun learn-features on these maps"
        )
    if not found:
        suited = Peaks(*features.attributes["peaks"])
        darkest = _darkest(maps.recipe.loading.dtype, suited)
        require_range(Peaks(*maps.attributes["peaks"]), suited, maps.path, features.path, darkest)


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
                "the score; rerun learn-features on these maps"
            )


def require_model_fits(model: ModelArtifact, inputs: list[MapsArtifact]) -> None:
    if len(inputs) != len(model.recipes):
        raise CnnpipeError(
            f"{model.path} was trained on {len(model.recipes)} inputs and got {len(inputs)}; "
            "give the same number, in the same order"
        )
    for maps, recipe in zip(inputs, model.recipes, strict=True):
        if maps.recipe.hash != recipe.hash or maps.recipe.loading.shape != recipe.loading.shape:
            needs_extracting = recipe.steps and not maps.recipe.steps
            remedy = "run extract on it first" if needs_extracting else "use the same size, features and pooling"
            raise CnnpipeError(
                f"{maps.path} does not fit {model.path}: it has [{'; '.join(maps.recipe.describe())}], and the "
                f"model needs [{'; '.join(recipe.describe())}]; {remedy}"
            )
        if maps.recipe.loading.fit not in (None, recipe.loading.fit) and recipe.loading.fit:
            raise CnnpipeError(
                f"the images of {maps.path} were resized with --fit {maps.recipe.loading.fit}, and those of "
                f"{model.path} with --fit {recipe.loading.fit}; load them as the training images were"
            )
        peaks = Peaks(*maps.attributes["peaks"])
        require_trained_range(peaks, maps.recipe.loading.dtype, recipe.loading, maps.path, model.path)
