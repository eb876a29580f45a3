import math
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from cnnpipe.core.features import Activation, Features
from cnnpipe.core.learning.autoencoder import Objective
from cnnpipe.core.learning.methods import Sample, learn_autoencoder, learn_dictionary
from cnnpipe.core.learning.patches import ParallelMap, sample_patches
from cnnpipe.core.ranges import Peaks
from cnnpipe.core.regions import Size, describe
from cnnpipe.core.settings import PathLike, SizeLike, as_amount, as_count, as_size, one_of
from cnnpipe.errors import CnnpipeError, UsageError, about
from cnnpipe.running.limits import available_memory
from cnnpipe.running.progress import format_bytes, log, track
from cnnpipe.running.threads import standing_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features
from cnnpipe.store.maps import MapsArtifact

Method: TypeAlias = Literal["autoencoder", "kmeans", "patches", "random"]

_MOST_PATCH_VALUES = 8192
_DICTIONARY = {"activation": "threshold", "alpha": 0.5, "variance_floor": 10 / 255**2}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "autoencoder": {"decay": 3e-3, "sparsity": 0.035, "sparsity_weight": 5.0, "iterations": 1000},
    "kmeans": _DICTIONARY | {"iterations": 20},
    "patches": _DICTIONARY,
    "random": _DICTIONARY,
}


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
    output: PathLike = "features.zarr",
    threads: int | None = None,
) -> Path:
    """Learn features from patches of the training and unlabeled images. Returns the output's path.

    The options from `iterations` on belong to some methods only; None means that method's default.
    """
    own = _method_settings(
        one_of(method, get_args(Method), "--method"),
        iterations=iterations,
        decay=decay,
        sparsity=sparsity,
        sparsity_weight=sparsity_weight,
        activation=activation,
        alpha=alpha,
        variance_floor=variance_floor,
    )
    settings = own | {
        "method": method,
        "count": as_count(count, "--count"),
        "patch": as_size(patch, "--patch"),
        "samples": as_count(samples, "--samples", 2),
        "seed": as_count(seed, "--seed", 0),
        "epsilon": as_amount(epsilon, "--epsilon"),
    }
    source = MapsArtifact.as_input(maps)
    with (
        standing_threads(threads) as parallel_map,
        Draft(output, "learn-features", {"maps": source}) as draft,
    ):
        rng = np.random.default_rng(seed)
        with about(source.path):
            sample = _sample(source, settings, rng)
            features, results = _learn(sample, settings, rng, parallel_map)
        draft.put("learned_from", np.unique(source["pixel_hash"][source["split"] != "test"]), "image")
        peaks = Peaks(*source.recipe.loading.peaks)
        return publish_features(draft, features, settings, peaks, source.recipe.filter_hashes, **results)


def _method_settings(method: str, **given: Any) -> dict[str, Any]:
    given = {name: value for name, value in given.items() if value is not None}
    if foreign := given.keys() - _METHOD_DEFAULTS[method].keys():
        raise UsageError(f"--{min(foreign).replace('_', '-')} does not apply to --method {method}")
    settings = _METHOD_DEFAULTS[method] | given
    if "iterations" in settings:
        settings["iterations"] = as_count(settings["iterations"], "--iterations")
    if method == "autoencoder":
        settings["decay"] = as_amount(settings["decay"], "--decay", zero=True)
        settings["sparsity"] = as_amount(settings["sparsity"], "--sparsity", below=1)
        settings["sparsity_weight"] = as_amount(settings["sparsity_weight"], "--sparsity-weight", zero=True)
        return settings
    is_threshold = one_of(settings["activation"], ("threshold", "abs", "relu"), "--activation") == "threshold"
    if "alpha" in given and not is_threshold:
        raise UsageError("--alpha applies to --activation threshold only")
    settings["alpha"] = as_amount(settings["alpha"], "--alpha", zero=True) * is_threshold
    settings["variance_floor"] = as_amount(settings["variance_floor"], "--variance-floor")
    return settings


def _sample(source: MapsArtifact, settings: dict[str, Any], rng: np.random.Generator) -> Sample:
    rows, columns, n_channels = source.image_shape
    patch: Size = settings["patch"]
    if patch[0] > rows or patch[1] > columns:
        raise CnnpipeError(
            f"the {describe(patch)} patch is larger than the {rows}x{columns} maps; "
            f"choose a smaller one, such as --patch {min(patch[0], rows)}x{min(patch[1], columns)}"
        )
    if (size := math.prod(patch) * n_channels) > _MOST_PATCH_VALUES:
        raise CnnpipeError(
            f"a patch has {size:,} values and the limit is {_MOST_PATCH_VALUES:,}; use a smaller --patch"
        )
    images = np.flatnonzero(source["split"] != "test")
    if not len(images):
        raise CnnpipeError(
            "there are only test images, which must teach nothing; load some with --train or --unlabeled"
        )
    n_samples = min(settings["samples"], len(images) * (rows - patch[0] + 1) * (columns - patch[1] + 1))
    if (n_bytes := (16 * n_samples + 64 * settings["count"]) * size + 2**14 * settings["count"]) > available_memory():
        raise CnnpipeError(f"this would take {format_bytes(n_bytes)} of memory; use fewer --samples or a lower --count")
    log.info(f"Learning {settings['count']:,} features from {n_samples:,} patches of {len(images):,} images.")
    return Sample(sample_patches(source.data, images, patch, n_samples, rng), source.data.scale, (*patch, n_channels))


def _learn(
    sample: Sample, settings: dict[str, Any], rng: np.random.Generator, parallel_map: ParallelMap
) -> tuple[Features, dict[str, float]]:
    count, epsilon, n_steps = settings["count"], settings["epsilon"], settings.get("iterations", 0)
    steps = track(range(n_steps), n_steps, "iterations")
    if settings["method"] == "autoencoder":
        objective = Objective(settings["decay"], settings["sparsity_weight"], settings["sparsity"])
        features, value = learn_autoencoder(sample, count, epsilon, objective, n_steps, steps, rng, parallel_map)
        log.info(f"The objective on all the patches is {value:.4f}.")
        return features, {"objective": value}
    activation = Activation(settings["activation"], settings["alpha"])
    method, floor = settings["method"], settings["variance_floor"]
    return learn_dictionary(sample, method, count, epsilon, floor, activation, steps, rng, parallel_map), {}
