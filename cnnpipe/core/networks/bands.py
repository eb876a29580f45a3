"""Which of an image's bands a network is given, and how they are stretched to look like a photograph's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, ceil_div, whole
from cnnpipe.errors import SettingError

_SAMPLE_VALUES = 2**22
_LEAST_SAMPLE_IMAGES, _SAMPLE_IMAGES = 16, 256
_SAMPLE_SIDE = 128
_CLIPPED_PERCENT = 2
_DIMMEST_PHOTOGRAPHS = 0.5  # Of full scale, at their brightest.
_OVERSHOOT = 0.25  # Resizing takes floats this far outside 0..1.


@dataclass(frozen=True)
class Bands:
    """The bands to give, counted from 0, out of `n_bands`. Each is stretched between its `levels`, if it has any."""

    n_bands: int
    picks: tuple[int, ...]
    levels: tuple[tuple[float, float], ...] = ()

    def planes(self, images: Array, scale: float) -> Array:
        """From stored (image, row, column, band) values, (image, pick, row, column) ones in 0..1."""
        # In float64, so that the same brightness stored in any type rounds to the same float32.
        planes = images.transpose(0, 3, 1, 2).take(self.picks, axis=1) * np.float64(scale)
        if self.levels:
            low, high = np.array(self.levels).T[..., None, None]
            planes = ((planes - low) / (high - low)).clip(0, 1)
        values: Array = planes.astype(np.float32)
        return values

    def describe(self) -> str:
        picks = f"bands {','.join(str(pick + 1) for pick in self.picks)} of {self.n_bands}"
        stretches = " ".join(f"{low:g}..{high:g}" for low, high in self.levels)
        return f"{picks}, stretched from {stretches}" if stretches else picks


def plain_bands(n_bands: int, n_wanted: int, picks: Sequence[int] = ()) -> Bands | None:
    """Unstretched. None if there are more bands than a network takes, and no `picks` among them."""
    if picks and max(picks) >= n_bands:
        raise SettingError(f"`bands` names band {max(picks) + 1}, and the images have {n_bands}; count from 1")
    if not picks and n_bands > n_wanted:
        return None
    given = picks or range(n_bands)
    n_passes = ceil_div(len(given), n_wanted)
    return Bands(n_bands, tuple(np.resize(given, n_passes * n_wanted).tolist()))


def fit_bands(sample: Sequence[Array], n_wanted: int, picks: Sequence[int] = ()) -> Bands:
    """From scaled (row, column, band) pieces of the training images."""
    n_bands = sample[0].shape[2]
    bands = plain_bands(n_bands, n_wanted, picks) or Bands(n_bands, telling_bands(sample, n_wanted))
    pieces = [piece[..., list(bands.picks)].reshape(-1, len(bands.picks)) for piece in sample]
    pixels = np.concatenate(pieces)
    fills_the_range = pixels.min() >= -_OVERSHOOT and _DIMMEST_PHOTOGRAPHS < pixels.max() <= 1 + _OVERSHOOT
    if n_bands <= n_wanted and fills_the_range:
        return bands
    low, high = np.percentile(pixels, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT], axis=0)
    # Sparse bright objects, such as stained cells, lie wholly above the percentile.
    typical_peak = np.median([piece.max(axis=0) for piece in pieces], axis=0)
    high = np.maximum(high, (low + typical_peak) / 2)
    high = np.where(high > low, high, pixels.max(axis=0))
    high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
    return Bands(n_bands, bands.picks, tuple(zip(low.tolist(), high.tolist(), strict=True)))


def telling_bands(sample: Sequence[Array], count: int) -> tuple[int, ...]:
    """The bands whose fine detail explains most of the other bands', the last band first.

    Each is chosen for what the ones before it leave unexplained. So a noisy band, a blurred one and the near
    copy of one already chosen all lose.
    """
    n_bands = sample[0].shape[2]
    deviations = np.concatenate([piece.reshape(-1, n_bands) for piece in sample]).std(axis=0)
    steps = np.concatenate([np.diff(piece, axis=axis).reshape(-1, n_bands) for piece in sample for axis in (0, 1)])
    steps /= np.where(deviations > 0, deviations, 1)
    unexplained, chosen = steps.T @ steps, list[int]()
    for _ in range(min(count, n_bands)):
        own = np.diag(unexplained).clip(1e-9)
        # A band's own detail breaks ties, as between a flat band and one that is like no other.
        explains = (unexplained**2).sum(axis=0) / own - 0.99 * own
        explains[chosen] = -np.inf
        chosen.append(best := int(explains.argmax()))
        unexplained = unexplained - np.outer(unexplained[best], unexplained[best]) / own[best]
    return tuple(sorted(chosen, reverse=True))


def sample_pieces(images: Maps, indices: Array) -> list[Array]:
    """Scaled windows of evenly spaced images among `indices`, from all over each image if they are few and large."""
    _, rows, columns, n_bands = images.shape
    height, width = min(rows, _SAMPLE_SIDE), min(columns, _SAMPLE_SIDE)
    n_windows = len(indices) * ceil_div(rows, height) * ceil_div(columns, width)
    n_affordable = max(_LEAST_SAMPLE_IMAGES, _SAMPLE_VALUES // (height * width * n_bands))
    count = min(n_affordable, _SAMPLE_IMAGES, n_windows)
    chosen = indices[np.arange(count) * len(indices) // count]
    corners = np.random.default_rng(0).integers(0, (rows - height + 1, columns - width + 1), (count, 2))
    windows = [
        (slice(image, image + 1), slice(top, top + height), slice(left, left + width), *whole([n_bands]))
        for image, (top, left) in zip(chosen.tolist(), corners.tolist(), strict=True)
    ]
    return [images.read_exact(window)[0] for window in windows]
