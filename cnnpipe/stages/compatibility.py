"""Refusals of inputs that would give numbers, but meaningless ones."""

from cnnpipe.core.ranges import Peaks
from cnnpipe.errors import CnnpipeError
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipe import Loading


def require_range(found: Peaks, expected: Peaks, images: object, user: object, may_be_dark: bool) -> None:
    if found.far_above(expected) or (expected.far_above(found) and not may_be_dark):
        raise CnnpipeError(
            f"{images} has another value range (up to {found.largest:.3g}) than {user} (up to about "
            f"{expected.largest:.3g}); rescale the images so that the two agree"
        )


def require_trained_range(found: Peaks, dtype: str, trained: Loading, images: object, model: object) -> None:
    """Dark images prove nothing when they are stored as the training images were."""
    expected = Peaks(*trained.peaks)
    require_range(found, expected, images, model, dtype == trained.dtype or _is_photograph(dtype, expected))


def _is_photograph(dtype: str, expected: Peaks) -> bool:
    """8-bit images are in 0..1 however dark they are."""
    return dtype == "uint8" and expected.largest < 2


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
        suited = Peaks(*features.attributes["peaks"])
        may_be_dark = _is_photograph(maps.recipe.loading.dtype, suited)
        require_range(Peaks(*maps.attributes["peaks"]), suited, maps.path, features.path, may_be_dark)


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
        peaks = Peaks(*maps.attributes["peaks"])
        require_trained_range(peaks, maps.recipe.loading.dtype, recipe.loading, maps.path, model.path)
