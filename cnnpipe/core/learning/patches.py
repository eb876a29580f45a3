"""Sampling patches, and bringing them to a common scale and then to whiteness."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Size, spans
from cnnpipe.errors import CnnpipeError

# A `map` over batches of patches, which may use threads.
type ParallelMap = Callable[[Callable[[Array], Any], Iterable[Array]], Iterable[Any]]

# The standard deviation of a photograph in 0..1, which the published settings assume.
PHOTOGRAPH_SPREAD = 0.25
_BLOCK_VALUES = 2**17


def sample_patches(
    maps: Maps, images: Array, patch: Size, n_samples: int, rng: np.random.Generator, parallel_map: ParallelMap = map
) -> Array:
    """Distinct patches of some images, in random order, as stored. Each chunk is read about once."""
    _, n_rows, n_columns, n_channels = maps.shape
    places = len(images), n_rows - patch[0] + 1, n_columns - patch[1] + 1
    n_places = places[0] * places[1] * places[2]
    drawn = np.unravel_index(rng.choice(n_places, min(n_samples, n_places), replace=False), places)
    corners = np.column_stack([images[drawn[0]], *drawn[1:]])
    chunks = corners // (maps.chunks or maps.shape)[:3]
    order = np.lexsort(chunks.T[::-1])
    starts = np.flatnonzero(np.diff(chunks[order], axis=0).any(axis=1)) + 1

    def cut(members: Array) -> Array:
        low, high = corners[members].min(axis=0), corners[members].max(axis=0) + np.array([1, *patch])
        values = maps.read((*map(slice, low.tolist(), high.tolist(), strict=True), slice(0, n_channels)))
        views = sliding_window_view(values, (*patch, n_channels), axis=(1, 2, 3))
        return np.asarray(views[*(corners[members] - low).T, 0].reshape(len(members), -1))

    by_chunk = np.concatenate(list(parallel_map(cut, np.split(order, starts))))
    patches: Array = by_chunk[np.argsort(order)]
    return patches


def _blocks(patches: Array) -> list[slice]:
    return spans(len(patches), max(256, _BLOCK_VALUES // patches.shape[1]))


def mapped(patches: Array, function: Callable[[Array], Array], width: int | None = None) -> Array:
    """float32 results of a function of rows, in blocks that stay in cache."""
    results = np.empty((len(patches), width or patches.shape[1]), np.float32)
    for rows in _blocks(patches):
        results[rows] = function(patches[rows])
    return results


def channel_levels(patches: Array, scale: float, n_channels: int) -> tuple[Array, Array]:
    """Each channel's mean, and what to divide it by to give it a photograph's spread."""
    origin = np.tile(patches[0, :n_channels].astype(np.float64), patches.shape[1] // n_channels)
    sums = np.zeros((2, patches.shape[1]))
    for rows in _blocks(patches):
        offsets = patches[rows] - origin
        sums += offsets.sum(axis=0), np.square(offsets).sum(axis=0)
    offset, square = sums.reshape(2, -1, n_channels).mean(axis=1) / len(patches)
    spread = np.sqrt(np.maximum(square - offset**2, 0))
    if not spread.any():
        raise CnnpipeError("every sampled patch is the same flat colour, so there is nothing to learn")
    spread[spread == 0] = spread.max()
    return (origin[:n_channels] + offset) * scale, spread * scale / PHOTOGRAPH_SPREAD


@dataclass(frozen=True)
class Whitening:
    """ZCA: T = U · diag(1/√(s + ε)) · Uᵀ, from the covariance U · diag(s) · Uᵀ."""

    mean: Array
    axes: Array  # U, the strongest axis first
    variances: Array
    epsilon: float

    @classmethod
    def measure(cls, patches: Array, epsilon: float) -> Whitening:
        mean = patches.mean(axis=0, dtype=np.float64)
        covariance = np.zeros((len(mean), len(mean)))
        for rows in spans(len(patches), 4096):
            centred = patches[rows] - mean.astype(np.float32)
            covariance += centred.T @ centred
        variances, axes = np.linalg.eigh(covariance / len(patches))
        return cls(mean, axes[:, ::-1], np.maximum(variances[::-1], 0), epsilon)

    @property
    def gains(self) -> Array:
        gains: Array = 1 / np.sqrt(self.variances + self.epsilon)
        return gains

    @property
    def matrix(self) -> Array:
        matrix: Array = (self.axes * self.gains) @ self.axes.T
        return matrix

    def components(self, patches: Array, n_axes: int | None = None) -> Array:
        """Whitened patches along the first axes. `axes` turns them, or weights for them, back."""
        projection = (self.axes * self.gains)[:, :n_axes].astype(np.float32)
        mean = self.mean.astype(np.float32)
        return mapped(patches, lambda block: (block - mean) @ projection, projection.shape[1])
