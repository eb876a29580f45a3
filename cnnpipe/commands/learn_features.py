import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

from cnnpipe.core.learning.methods import count_samples, learn, learning_bytes
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import LearningSettings, Method
from cnnpipe.core.values import PathLike, SizeLike
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.pipeline.arguments import public
from cnnpipe.running.limits import available_memory
from cnnpipe.running.progress import format_bytes, log, track
from cnnpipe.running.threads import standing_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features
from cnnpipe.store.maps import MapsArtifact


@public
def learn_features(
    maps: PathLike = "images.zarr",
    *,
    method: Method = "autoencoder",
    count: int = 400,
    patch: SizeLike = 8,
    samples: int = 100_000,
    seed: int = 0,
    epsilon: float = 0.1,
    iterations: int | None = None,
    decay: float | None = None,
    sparsity: float | None = None,
    sparsity_weight: float | None = None,
    activation: Literal["threshold", "abs", "relu"] | None = None,
    alpha: float | None = None,
    variance_floor: float | None = None,
    normalize: bool | None = None,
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
    activation : {"threshold", "abs", "relu"}, optional
        For the other methods. The default, threshold, gives two channels a filter.
    alpha : float, optional
        The threshold α (0.5).
    variance_floor : float, optional
        Added to each patch's variance before it is normalized (10/255²).
    normalize : bool, optional
        False keeps each patch's level and contrast, which the other methods remove by default.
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
            images = _teaching_images(source, settings)
            features, objective = learn(
                source.data, images, settings, parallel_map, lambda n: track(range(n), n, "iterations")
            )
        results = {}
        if objective is not None:
            log.info(f"The objective on all the patches is {objective:.4f}.")
            results["objective"] = objective
        draft.put("learned_from", np.unique(source["pixel_hash"][images]), "image")
        parameters = {name: value for name, value in dataclasses.asdict(settings).items() if value is not None}
        recipe = source.recipe
        return publish_features(draft, features, parameters, recipe.loading.value_range, recipe.digests, **results)


def _teaching_images(source: MapsArtifact, settings: LearningSettings) -> Array:
    images = np.flatnonzero(source["split"] != "test")
    if not len(images):
        raise CnnpipeError(
            "there are only test images, which must teach nothing; load some with --train or --unlabeled"
        )
    n_samples = count_samples(source.image_shape, len(images), settings)
    if (n_bytes := learning_bytes(n_samples, source.image_shape[2], settings)) > available_memory():
        raise CnnpipeError(f"this would take {format_bytes(n_bytes)} of memory; use fewer --samples or a lower --count")
    log.info(f"Learning {settings.count:,} features from {n_samples:,} patches of {len(images):,} images.")
    return images
