"""Refusals of inputs that would give numbers, but meaningless ones."""

from cnnpipe.errors import CnnpipeError
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipe import Loading

_PLAINLY_DIFFERENT = 12  # 12-bit values in 16-bit files are 16 times too small.


def is_other_range(expected_peak: float | None, peak: float, may_be_dark: bool) -> bool:
    if not expected_peak or not peak:
        return False
    too_dark = peak < expected_peak / _PLAINLY_DIFFERENT and not may_be_dark
    return too_dark or peak > expected_peak * _PLAINLY_DIFFERENT


def _require_range(maps: MapsArtifact, expected_peak: float | None, origin: str, may_be_dark: bool) -> None:
    if is_other_range(expected_peak, peak := maps.attributes["peak"], may_be_dark):
        raise CnnpipeError(
            f"the images of {maps.path} reach {peak:.3g}, but {origin} is for values up to about "
            f"{expected_peak:.3g}; rescale the images, or learn from images like these"
        )


def require_features_fit(features: FeaturesArtifact, maps: MapsArtifact) -> None:
    if features.bank.n_channels != maps.image_shape[2]:
        raise CnnpipeError(
            f"{features.path} is for {features.bank.n_channels} channels and {maps.path} has "
            f"{maps.image_shape[2]}; use features learned from maps like these"
        )
    expected, found = features.attributes["learned_after"], maps.recipe.filter_hashes
    if expected and found and expected != found:
        raise CnnpipeError(
            f"{features.path} was learned from the responses of other filters than those of {maps.path}; "
            "rerun learn-features on these maps"
        )
    if not expected and not found:
        peak = features.attributes["peak"]
        is_known_range = maps.recipe.loading.dtype == "uint8" and (peak or 0) < 2
        _require_range(maps, peak, str(features.path), may_be_dark=is_known_range)


def may_be_dark(trained: Loading, dtype: str) -> bool:
    """A few dark images prove nothing, when they are stored as the training images were."""
    return trained.dtype == dtype or (dtype == "uint8" and trained.peak < 2)


def require_model_fits(model: ModelArtifact, inputs: list[MapsArtifact]) -> None:
    if len(inputs) != len(model.recipes):
        raise CnnpipeError(
            f"{model.path} was trained on {len(model.recipes)} inputs and got {len(inputs)}; "
            "give the same number, in the same order"
        )
    for maps, recipe, shape in zip(inputs, model.recipes, model.input_shapes, strict=True):
        if maps.recipe.hash != recipe.hash or maps.image_shape != shape:
            raise CnnpipeError(
                f"{maps.path} does not fit {model.path}: it has [{'; '.join(maps.recipe.describe())}], and the "
                f"model needs [{'; '.join(recipe.describe())}]; extract with the same features and pooling"
            )
        lenient = may_be_dark(recipe.loading, maps.recipe.loading.dtype)
        _require_range(maps, recipe.loading.peak, str(model.path), lenient)
