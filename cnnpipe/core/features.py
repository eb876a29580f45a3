"""Patch features: as they were learned, and folded into filters for convolving.

A patch is an array (row, column, channel), flattened in that order. For a patch x,

    z = weights · whitening · (normalize(x) − mean_patch) + hidden_bias

and the feature's value is activation(z).
"""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.regions import Array, Size

type ActivationName = Literal["sigmoid", "threshold", "abs", "relu"]


@dataclass(frozen=True)
class Activation:
    name: ActivationName = "sigmoid"
    alpha: float = 0.0

    @property
    def sides(self) -> int:
        """Channels a filter: the threshold gives max(0, z − α), then max(0, −z − α)."""
        return 2 if self.name == "threshold" else 1

    def __call__(self, z: Array) -> Array:
        values: Array
        match self.name:
            case "sigmoid":
                values = 0.5 + 0.5 * np.tanh(0.5 * z)
            case "threshold":
                values = np.maximum(np.stack([z, -z], axis=-1) - self.alpha, 0).reshape(*z.shape[:-1], -1)
            case "abs":
                values = np.abs(z)
            case "relu":
                values = np.maximum(z, 0)
        return values


@dataclass(frozen=True)
class Contrast:
    """Per-patch contrast normalization, after bringing the channels to one level and spread."""

    channel_mean: Array
    channel_scale: Array
    variance_floor: float

    def __call__(self, patches: Array) -> Array:
        """Normalize flattened patches."""
        n_pixels = patches.shape[-1] // len(self.channel_mean)
        levelled = (patches - np.tile(self.channel_mean, n_pixels)) / np.tile(self.channel_scale, n_pixels)
        levelled -= levelled.mean(axis=-1, keepdims=True)
        variance = np.vecdot(levelled, levelled)[..., None] / levelled.shape[-1]
        normalized: Array = levelled / np.sqrt(variance + self.variance_floor)
        return normalized


@dataclass(frozen=True, eq=False)
class FilterBank:
    """Features with their preprocessing folded in: z = filters · x + bias.

    With `contrast`, z = filters · (x − channel_mean) / deviation + bias, where the deviation is that
    of the levelled patch.
    """

    filters: Array  # (feature, row, column, channel)
    bias: Array
    activation: Activation = Activation()
    contrast: Contrast | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FilterBank) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the arrays."""
        floor = self.contrast.variance_floor if self.contrast else None
        return {"activation": self.activation.name, "alpha": float(self.activation.alpha), "variance_floor": floor}

    @functools.cached_property
    def digest(self) -> str:
        levels = (self.contrast.channel_mean, self.contrast.channel_scale) if self.contrast else ()
        arrays = [hash_of_array(values) for values in (self.filters, self.bias, *levels)]
        return hash_of([self.filters.shape, self.settings, arrays])

    def __len__(self) -> int:
        return len(self.filters)

    def __getitem__(self, features: slice) -> FilterBank:
        return FilterBank(self.filters[features], self.bias[features], self.activation, self.contrast)

    @property
    def patch(self) -> Size:
        return self.filters.shape[1], self.filters.shape[2]

    @property
    def n_channels(self) -> int:
        return int(self.filters.shape[3])

    def respond(self, patches: Array) -> Array:
        """The features of flattened patches, in plain NumPy."""
        filters = self.filters
        if self.contrast:
            patches, filters = self.contrast(patches), filters * self.contrast.channel_scale
        return self.activation(patches @ filters.reshape(len(self), -1).T + self.bias)


@dataclass(frozen=True)
class Features:
    patch_shape: tuple[int, int, int]
    weights: Array  # (feature, patch)
    hidden_bias: Array
    whitening: Array | None = None
    mean_patch: Array | None = None
    activation: Activation = Activation()
    contrast: Contrast | None = None
    decoder: Array | None = None  # (patch, feature); autoencoders only
    decoder_bias: Array | None = None

    def feed_forward(self, patches: Array) -> Array:
        """The features of flattened patches, one step at a time: what `fold` must reproduce."""
        if self.contrast:
            patches = self.contrast(patches)
        if self.mean_patch is not None:
            patches = patches - self.mean_patch
        if self.whitening is not None:
            patches = patches @ self.whitening.T
        return self.activation(patches @ self.weights.T + self.hidden_bias)

    def fold(self) -> FilterBank:
        filters = self.weights if self.whitening is None else self.weights @ self.whitening
        bias = self.hidden_bias if self.mean_patch is None else self.hidden_bias - filters @ self.mean_patch
        filters = filters.reshape(-1, *self.patch_shape)
        if self.contrast:
            # A filter with zero mean ignores the patch's mean, so nothing need subtract it.
            filters = (filters - filters.mean(axis=(1, 2, 3), keepdims=True)) / self.contrast.channel_scale
        return FilterBank(filters, bias, self.activation, self.contrast)
