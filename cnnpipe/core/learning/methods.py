"""From maps to features, by each method."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.features import Activation, Contrast, Features
from cnnpipe.core.learning import autoencoder, dictionaries
from cnnpipe.core.learning.patches import ParallelMap, Whitening, channel_levels, mapped, sample_patches
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.core.settings import LearningSettings
from cnnpipe.errors import SettingError

_MOST_PATCH_VALUES = 8192
_STEP_PATCHES, _STEP_STEEPNESS, _LEAST_SPREAD = 10_000, 5, 0.1


@dataclass(frozen=True)
class _Sample:
    patches: Array  # (patch, value), as stored
    scale: float
    patch_shape: tuple[int, int, int]

    def channel_levels(self) -> tuple[Array, Array]:
        return channel_levels(self.patches, self.scale, self.patch_shape[2])

    def levelled(self, mean: Array, spread: Array) -> tuple[Array, Array, Array]:
        """The patches with each channel's mean and spread taken out, and those two for each value of a patch."""
        mean, spread = (np.tile(level, math.prod(self.patch_shape[:2])) for level in (mean, spread))
        return mapped(self.patches, lambda block: (block * np.float64(self.scale) - mean) / spread), mean, spread


def count_samples(image_shape: Shape, n_images: int, settings: LearningSettings) -> int:
    """How many patches there are to learn from."""
    (rows, columns, n_channels), patch = image_shape, settings.patch
    if patch[0] > rows or patch[1] > columns:
        raise SettingError(
            f"the {describe(patch)} patch is larger than the {rows}x{columns} maps; "
            f"choose a smaller one, such as `patch` {min(patch[0], rows)}x{min(patch[1], columns)}"
        )
    if (size := math.prod(patch) * n_channels) > _MOST_PATCH_VALUES:
        raise SettingError(
            f"a patch has {size:,} values and the limit is {_MOST_PATCH_VALUES:,}; use a smaller `patch`"
        )
    return min(settings.samples, n_images * (rows - patch[0] + 1) * (columns - patch[1] + 1))


def learning_bytes(n_samples: int, n_channels: int, settings: LearningSettings) -> int:
    size = math.prod(settings.patch) * n_channels
    return (16 * n_samples + 64 * settings.count) * size + 2**14 * settings.count


def learn(
    maps: Maps,
    images: Array,
    settings: LearningSettings,
    parallel_map: ParallelMap,
    count_steps: Callable[[int], Iterable[int]] = range,
) -> tuple[Features, float | None]:
    """Features from patches of some of the images, and an autoencoder's objective. `count_steps` may show progress."""
    rng, n_samples = np.random.default_rng(settings.seed), count_samples(maps.shape[1:], len(images), settings)
    patches = sample_patches(maps, images, settings.patch, n_samples, rng, parallel_map)
    sample = _Sample(patches, maps.scale, (*settings.patch, maps.shape[3]))
    steps = count_steps(settings.iterations or 0)
    if settings.method == "autoencoder":
        return _learn_autoencoder(sample, settings, steps, rng, parallel_map)
    return _learn_dictionary(sample, settings, steps, rng, parallel_map), None


def _learn_autoencoder(
    sample: _Sample,
    settings: LearningSettings,
    steps: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> tuple[Features, float]:
    """The features, and their objective on all the patches."""
    objective = autoencoder.Objective(settings.decay, settings.sparsity_weight, settings.sparsity)
    mean, scale = sample.channel_levels()
    if np.all((scale > 2 / 3) & (scale < 1.5)):  # Photographs in 0..1 get exactly the exercise's objective.
        scale = np.ones_like(scale)
    levelled, mean, scale = sample.levelled(mean, scale)
    whitening = Whitening.measure(levelled, settings.epsilon)

    variances = whitening.variances * whitening.gains**2
    n_axes = objective.n_useful_axes(variances)
    components = whitening.components(levelled, n_axes)
    network = autoencoder.train(objective, components, settings.count, settings.iterations, steps, rng, parallel_map)
    axes = whitening.axes[:, :n_axes]
    features = Features(
        sample.patch_shape,
        weights=network.encoder @ axes.T,
        hidden_bias=network.hidden_bias.astype(np.float64),
        whitening=whitening.matrix / scale,
        mean_patch=mean + whitening.mean * scale,
        decoder=axes @ network.decoder,
        decoder_bias=axes @ network.decoder_bias,
    )
    return features, objective.value(network, components) + 0.5 * float(variances[n_axes:].sum())


def _learn_dictionary(
    sample: _Sample,
    settings: LearningSettings,
    steps: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> Features:
    contrast = None
    if settings.normalize:
        contrast = normalize = Contrast(*sample.channel_levels(), settings.variance_floor)
        patches = mapped(sample.patches, lambda block: normalize(block * np.float64(sample.scale)))
        mean, spread = np.zeros(()), np.ones(())
    else:
        patches, mean, spread = sample.levelled(*sample.channel_levels())
    whitening = Whitening.measure(patches, settings.epsilon)
    components = whitening.components(patches)
    weights, bias = _filters(components, whitening.axes, settings, steps, rng, parallel_map), np.zeros(settings.count)
    if settings.activation == "sigmoid":
        weights, bias = _as_soft_steps(weights, components[:_STEP_PATCHES] @ (weights @ whitening.axes).T, rng)
    return Features(
        sample.patch_shape,
        weights=weights,
        hidden_bias=bias,
        whitening=whitening.matrix / spread,
        mean_patch=mean + whitening.mean * spread,
        activation=Activation(settings.activation, settings.alpha),
        contrast=contrast,
    )


def _as_soft_steps(filters: Array, responses: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each filter rises at a random patch's response. Such steps tell levels and colours apart, and stay bounded."""
    gains = _STEP_STEEPNESS / np.maximum(responses.std(axis=0), _LEAST_SPREAD)
    middles = responses[rng.integers(len(responses), size=len(filters)), np.arange(len(filters))]
    return filters * gains[:, None], -gains * middles


def _filters(
    components: Array,
    axes: Array,
    settings: LearningSettings,
    steps: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> Array:
    """Unit filters for whitened patches, from the patches' components along `axes`."""
    filters: Array
    if settings.method == "patches":
        filters = dictionaries.sampled_patches(components, settings.count, rng) @ axes.T
        return filters
    filters = dictionaries.random_directions(settings.count, len(axes), rng).astype(np.float64)
    if settings.method == "kmeans":
        # The start is drawn before rotating, since the signs of the axes are arbitrary.
        centres = (filters @ axes).astype(np.float32)
        centres = dictionaries.kmeans(components, centres, settings.activation != "relu", steps, parallel_map)
        filters = centres @ axes.T
    return filters
