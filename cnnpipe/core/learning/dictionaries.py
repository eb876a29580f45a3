"""Unit-length filters for whitened patches: spherical k-means, sampled patches or random directions."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from cnnpipe.core.learning.patches import ParallelMap
from cnnpipe.core.regions import Array, spans

_MOST_BATCHES = 4
_LEAST_PATCHES_A_CENTRE = 25  # In a batch.
_SETTLING_STEPS = 10
_TASK_ROWS = 2048
_CACHED_SCORES = 2**18


def _unit(rows: Array) -> Array:
    unit: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return unit


def random_directions(n_features: int, size: int, rng: np.random.Generator) -> Array:
    return _unit(rng.standard_normal((n_features, size), np.float32))


def sampled_patches(patches: Array, n_features: int, rng: np.random.Generator) -> Array:
    """Distinct patches, so that a flat background gives one filter; random directions make up any shortfall."""
    candidates = patches[: 50 * n_features]
    firsts = np.sort(np.unique(np.round(candidates @ rng.standard_normal(patches.shape[1]), 4), return_index=True)[1])
    chosen = candidates[firsts[np.linalg.norm(candidates[firsts], axis=1) > 1e-6][:n_features]]
    return np.concatenate([_unit(chosen), random_directions(n_features - len(chosen), patches.shape[1], rng)])


def kmeans(patches: Array, centres: Array, either_sign: bool, steps: Iterable[int], parallel_map: ParallelMap) -> Array:
    """Move each centre to the sum of its patches, weighted by their projections on it (Coates and Ng).

    Each step takes the next quarter of the patches, which are in random order. Earlier steps' sums count for more as
    the centres settle, so the result is about that of as many whole passes.
    """
    n_batches = min(_MOST_BATCHES, max(1, len(patches) // (_LEAST_PATCHES_A_CENTRE * len(centres))))
    batches, sums = itertools.cycle(np.array_split(patches, n_batches)), np.zeros_like(centres)
    for n_done, (_, batch) in enumerate(zip(steps, batches, strict=False)):
        tasks = (batch[rows] for rows in spans(len(batch), _TASK_ROWS))
        # The old centre is added in, which keeps a centre with few patches, or none, where it was.
        remembered = centres + sums * (n_done / (n_done + _SETTLING_STEPS))
        sums = sum(parallel_map(functools.partial(_weighted_sums, centres, either_sign), tasks), remembered)
        centres = _unit(sums)
    return centres


def _weighted_sums(centres: Array, either_sign: bool, patches: Array) -> Array:
    from scipy.sparse import csc_array

    nearest = np.empty(len(patches), np.intp)
    for rows in spans(len(patches), max(256, _CACHED_SCORES // len(centres))):
        scores = patches[rows] @ centres.T
        nearest[rows] = (np.abs(scores, out=scores) if either_sign else scores).argmax(axis=1)
    projections = np.vecdot(patches, centres[nearest])
    shares = csc_array((projections, nearest, np.arange(len(patches) + 1)), shape=(len(centres), len(patches)))
    sums: Array = shares @ patches
    return sums
