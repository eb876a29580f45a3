"""From sampled patches to features, by each method."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.features import Activation, Contrast, Features
from cnnpipe.core.learning import autoencoder, dictionaries
from cnnpipe.core.learning.patches import ParallelMap, Whitening, channel_levels, mapped
from cnnpipe.core.regions import Array


@dataclass(frozen=True)
class Sample:
    patches: Array  # (patch, value), as stored
    scale: float
    patch_shape: tuple[int, int, int]


def learn_autoencoder(
    sample: Sample,
    n_features: int,
    epsilon: float,
    objective: autoencoder.Objective,
    n_steps: int,
    steps: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> tuple[Features, float]:
    """The features, and their objective on all the patches."""
    mean, scale = channel_levels(sample.patches, sample.scale, sample.patch_shape[2])
    if np.all((scale > 2 / 3) & (scale < 1.5)):  # Photographs in 0..1 get exactly the exercise's objective.
        scale = np.ones_like(scale)
    mean, scale = (np.tile(level, sample.patch_shape[0] * sample.patch_shape[1]) for level in (mean, scale))
    levelled = mapped(sample.patches, lambda block: (block * np.float64(sample.scale) - mean) / scale)
    whitening = Whitening.measure(levelled, epsilon)

    variances = whitening.variances * whitening.gains**2
    n_axes = objective.n_useful_axes(variances)
    components = whitening.components(levelled, n_axes)
    network = autoencoder.train(objective, components, n_features, n_steps, steps, rng, parallel_map)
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


def learn_dictionary(
    sample: Sample,
    method: str,
    n_features: int,
    epsilon: float,
    variance_floor: float,
    activation: Activation,
    iterations: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> Features:
    contrast = Contrast(*channel_levels(sample.patches, sample.scale, sample.patch_shape[2]), variance_floor)
    patches = mapped(sample.patches, lambda block: contrast(block * np.float64(sample.scale)))
    whitening = Whitening.measure(patches, epsilon)
    patches = whitening.components(patches)
    if method == "patches":
        filters = dictionaries.sampled_patches(patches, n_features, rng) @ whitening.axes.T
    elif method == "random":
        filters = dictionaries.random_directions(n_features, patches.shape[1], rng).astype(np.float64)
    else:
        # The start is drawn before rotating, since the signs of the axes are arbitrary.
        centres = (dictionaries.random_directions(n_features, patches.shape[1], rng) @ whitening.axes).astype(
            np.float32
        )
        for _ in iterations:
            centres = dictionaries.kmeans_step(patches, centres, activation.name != "relu", parallel_map)
        filters = centres @ whitening.axes.T
    bias = np.zeros(n_features)
    return Features(sample.patch_shape, filters, bias, whitening.matrix, whitening.mean, activation, contrast)
