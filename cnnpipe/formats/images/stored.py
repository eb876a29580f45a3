"""One whole image as its file stores it, and the pixels that it stands for."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.regions import Array
from cnnpipe.errors import BadImageError, about
from cnnpipe.formats.images.declared import AS_STORED, Choices, Declared
from cnnpipe.formats.images.pixels import looks_like_opacity


class Shown(NamedTuple):
    pixels: Array
    n_filled: int = 0  # Pixels that were missing in some band.


class StoredImage(NamedTuple):
    name: str
    values: Array  # Upright: (row, column, band).
    declared: Declared = AS_STORED
    is_valid: Array | None = None  # The file's mask: (row, column[, band]).
    has_other_pages: bool = False  # Thumbnails, overviews, or an animation's later frames.

    @property
    def band_count(self) -> int:
        """Without alpha, as far as this image alone can tell what is alpha."""
        if self.declared.palette is not None:
            return 3
        is_infrared = self.declared.alpha_is_doubtful and not looks_like_opacity(self.values[..., -1])
        return int(self.values.shape[2] - (self.declared.alpha is not None and not is_infrared))

    def shown(self, choices: Choices) -> Shown:
        """Missing values take their band's mean."""
        if self.values.dtype.kind not in "buif":
            raise BadImageError(f"{self.name} holds {self.values.dtype} values, which are not real numbers")
        if self.declared is AS_STORED and self.is_valid is None and not choices.bands and choices.nodata is None:
            return Shown(self.values)
        with about(self.name):
            values, missing = self.declared.decode(self.values, choices, self.is_valid)
        if missing is None:
            return Shown(values)
        if missing.all(axis=(0, 1)).any():
            raise BadImageError(f"{self.name} has a band in which every pixel is marked as missing")
        means = values.mean(axis=(0, 1), where=~missing, dtype=np.float64)
        filled = np.where(missing, rounded(means, values.dtype), values)
        return Shown(filled, int(missing.any(axis=2).sum()))


def usual_band_count(images: Iterable[StoredImage]) -> int | None:
    """What most of these images have, which settles whether a data set's fourth band is alpha or infrared."""
    counts = [image.band_count for image in images]
    with_colour = [count for count in counts if count > 1]  # Grey images join colour ones.
    # A tie keeps the band, which loses nothing.
    return max(statistics.multimode(with_colour or counts), default=None)
