"""How large pixel values are, to catch images in other units than the ones expected."""

from typing import NamedTuple

import numpy as np

from cnnpipe.core.regions import Array

PLAINLY_DIFFERENT = 12  # 12-bit values in 16-bit files are 16 times too small.


class Peaks(NamedTuple):
    """The median and the maximum, over some images, of each one's largest magnitude. Zero if unknown."""

    typical: float = 0.0
    largest: float = 0.0

    @classmethod
    def of(cls, image_peaks: Array) -> "Peaks":
        return cls(float(np.median(image_peaks)), float(image_peaks.max())) if len(image_peaks) else cls()

    def far_above(self, other: "Peaks", ratio: float) -> bool:
        return 0 < ratio * other.largest < self.typical


def image_peaks(images: Array) -> Array:
    flat = images.reshape(len(images), -1)
    peaks: Array = np.maximum(flat.max(axis=1), -flat.min(axis=1).astype(np.float64))
    return peaks


def full_scale(dtype: np.dtype[np.generic], peak: float = 0) -> float:
    """The stored value that means 1. Wide integers seldom use their range, so theirs follows from the data."""
    if dtype.kind == "f":
        return 1.0
    if dtype.itemsize <= 2:
        return float(np.iinfo(dtype.name).max)
    return next(2.0**bits - 1 for bits in (8, 16, 24, 32, 65) if peak < 2.0**bits)
