import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

from cnnpipe.core.learning.methods import count_samples, learn, learning_bytes
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, ceil_div
from cnnpipe.core.settings import LearningSettings, Method, PixelSettings
from cnnpipe.core.values import PathLike, SizeLike
from cnnpipe.errors import CnnpipeError, UsageError, about
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.stored_scenes import StoredScenes
from cnnpipe.running.limits import available_memory
from cnnpipe.running.progress import format_bytes, log, track
from cnnpipe.running.threads import standing_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.scenes import ScenesArtifact

_PATCHES_A_DEFERRED_IMAGE, _FEWEST_DEFERRED_IMAGES = 16, 2000


@public
def learn_features(
    maps: PathLike = "images.zarr",
    *,
    method: Method = LearningSettings.method,
    count: int = LearningSettings.count,
    patch: SizeLike = 8,
    samples: int = LearningSettings.samples,
    seed: int = LearningSettings.seed,
    epsilon: float = LearningSettings.epsilon,
    iterations: int | None = None,
    decay: float | None = None,
    sparsity: float | None = None,
    sparsity_weight: float | None = None,
    activation: Literal["threshold", "abs", "relu", "sigmoid"] | None = None,
    alpha: float | None = None,
    variance_floor: float | None = None,
    normalize: bool | None = None,
    scale: int | None = None,
    output: PathLike = "features.zarr",
    threads: int | None = None,
) -> Path:
    """Learn features from patches of the training and unlabeled images.

    Parameters
    ----------
    maps : path
        Images, or maps from an earlier layer.
    method : {"autoencoder", "kmeans", "patches", "random"}
        How to learn. The options from `iterations` to `normalize` belong to some methods only.
    count : int
        How many features.
    patch : size
        The size of a patch: 8, "8x12" or (8, 12).
    samples : int
        How many patches to learn from.
    seed : int
        Fixes the patches and the starting weights.
    epsilon : float
        Whitening's ε.
    iterations : int, optional
        Steps of the autoencoder (1,000) or of k-means (20).
    decay, sparsity, sparsity_weight : float, optional
        The autoencoder's λ (0.003), ρ (0.035) and β (5).
    activation : {"threshold", "abs", "relu", "sigmoid"}, optional
        For the other methods. The default, threshold, gives two channels a filter. Sigmoid keeps each patch's level,
        and rises at that of a random patch.
    alpha : float, optional
        The threshold α (0.5).
    variance_floor : float, optional
        Added to each patch's variance before it is normalized (10/255²).
    normalize : bool, optional
        False keeps each patch's level and contrast, which the other methods remove by default.
    scale : int, optional
        For scenes: learn from the means of squares of this many pixels, to see further.
    output : path
        The features to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.

    Returns
    -------
    Path
        The features' path.

    Examples
    --------
    >>> cnnpipe.learn_features("images.zarr", method="kmeans", count=200, patch=6)
    PosixPath('features.zarr')
    """
    settings = LearningSettings.of(locals())
    source = MapsArtifact.as_input(maps)
    with standing_threads(threads) as parallel_map, Draft(output, "learn-features", {"maps": source}) as draft:
        with about(source.path):
            images = _teaching_images(source)
            patches, among = _patch_source(source, images, settings, scale)
            features, objective = learn(
                patches, among, settings, parallel_map, lambda n: track(range(n), n, "iterations")
            )
        results = {}
        if objective is not None:
            log.info(f"The objective on all the patches is {objective:.4f}.")
            results["objective"] = objective
        draft.put("learned_from", np.unique(source["pixel_hash"][images]), "image")
        parameters = {name: value for name, value in dataclasses.asdict(settings).items() if value is not None}
        parameters |= {"scale": PixelSettings(scale).scale} if scale else {}
        recipe = source.recipe
        return publish_features(draft, features, parameters, recipe.loading.value_range, recipe.digests, **results)


def _teaching_images(source: MapsArtifact) -> Array:
    images = np.flatnonzero(source["split"] != "test")
    if not len(images):
        raise CnnpipeError(
            "there are only test images, which must teach nothing; load some with --train or --unlabeled"
        )
    return images


def _patch_source(
    source: MapsArtifact, images: Array, settings: LearningSettings, scale: int | None
) -> tuple[Maps, Array]:
    """The maps to cut patches from, and which of their images. Scenes give their patches as small images."""
    are_scenes, n_channels = source.kind == "scenes", source.image_shape[2]
    if scale is not None and not are_scenes:
        raise UsageError("`scale` is for scenes; for whole images, use pool or a smaller `size`")
    shape, n_images = (
        ((*settings.patch, n_channels), settings.samples) if are_scenes else (source.image_shape, len(images))
    )
    n_samples = count_samples(shape, n_images, settings)
    if (n_bytes := learning_bytes(n_samples, n_channels, settings)) > available_memory():
        raise CnnpipeError(f"this would take {format_bytes(n_bytes)} of memory; use fewer --samples or a lower --count")
    if not are_scenes:
        maps, images = _worth_computing(source, images, settings) if source.is_deferred else (source.data, images)
        log.info(f"Learning {settings.count:,} features from {n_samples:,} patches of {len(images):,} images.")
        return maps, images
    scenes, factor = StoredScenes(ScenesArtifact(source.path)), PixelSettings(scale).scale or 1
    with quiet_decoders():
        patches = scenes.sample_patches(settings.patch, factor, n_samples, settings.seed)
    log.info(f"Learning {settings.count:,} features from {patches.shape[0]:,} patches at scale {factor}.")
    return patches, np.arange(patches.shape[0])


def _worth_computing(source: MapsArtifact, images: Array, settings: LearningSettings) -> tuple[Maps, Array]:
    """Deferred maps are computed as they are read, so from very many images a sample gives the patches."""
    patches_an_image = min(_PATCHES_A_DEFERRED_IMAGE, count_samples(source.image_shape, 1, settings))
    n_wanted = max(_FEWEST_DEFERRED_IMAGES, ceil_div(settings.samples, patches_an_image))
    if len(images) <= n_wanted:
        return source.data, images
    one_at_a_time = dataclasses.replace(source.data, chunks=(1, *source.chunking.chunks[1:]))
    return one_at_a_time, np.sort(np.random.default_rng(settings.seed).choice(images, n_wanted, replace=False))
