"""How large pixel values are, to catch images in other units than the ones expected.

Other units scale every pixel, where hot pixels or bright objects leave the background as it was. So an image's
magnitudes are a pair: its peak, the largest absolute value, and its level, the lesser of their mean and their median.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import SettingError

_APART = 8  # 12-bit values in 16-bit files are 16 times too small, and an image's content blurs that.
_PEAK_AND_LEVEL_APART = np.array([_APART, 4])  # The level only has to confirm what the peak shows.
_DARKEST_OF_ANOTHER_TYPE = 12
_DARKEST_FLOATS = 100  # Darker than a dim image gets, and short of the 255 between the usual float ranges.
_MEDIAN_SAMPLES = 128
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class ValueRange:
    """The magnitudes of some images, scaled. The default is unknown, and takes any image."""

    least: tuple[float, float] = (0.0, 0.0)
    largest: tuple[float, float] = (0.0, 0.0)
    typical_peak: float = 0.0
    dtype: str = ""  # What they were stored as.

    def __bool__(self) -> bool:
        return self.largest[0] > 0

    @classmethod
    def of(cls, magnitudes: Array, dtype: str) -> ValueRange:
        lit = magnitudes[magnitudes[:, 0] > 0]
        if not len(lit):
            return cls()
        least, largest = (tuple(bound.tolist()) for bound in (lit.min(axis=0), lit.max(axis=0)))
        return cls(least, largest, float(np.median(lit[:, 0])), dtype)

    @classmethod
    def of_most(cls, magnitudes: Array, dtype: str) -> ValueRange:
        """Of the images that no wide gap parts from the middle one."""
        ordered = magnitudes[np.argsort(magnitudes[:, 0])]
        ordered = ordered[ordered[:, 0] > 0]
        cluster = np.cumsum(np.diff(np.log(ordered[:, 0]), prepend=0) > np.log(_APART))
        return cls.of(ordered[cluster == cluster[(len(ordered) - 1) // 2]] if len(ordered) else ordered, dtype)

    def strays(self, magnitudes: Array, dtypes: Array) -> Array:
        """Which images, each read as its own type, are plainly in other units. This is every command's rule."""
        is_stray = np.zeros(len(magnitudes), bool)
        for dtype in set(dtypes.tolist()):
            is_stray[dtypes == dtype] = self._strays_of_type(magnitudes[dtypes == dtype], dtype)
        return is_stray

    def _strays_of_type(self, magnitudes: Array, dtype: str) -> Array:
        peaks, levels = magnitudes.T
        if not self or dtype == self.dtype == "uint8":
            return np.zeros(len(peaks), bool)
        is_bright = (magnitudes > _PEAK_AND_LEVEL_APART * self.largest).all(axis=1)
        is_darkest = (_PEAK_AND_LEVEL_APART * magnitudes < self.least).all(axis=1)
        is_dark: Any
        if dtype == "uint8" and self.largest[0] < 2:  # 8-bit images are in 0..1, however dark.
            is_dark = False
        elif dtype.startswith("float"):
            is_dark = is_darkest & (_DARKEST_FLOATS * peaks < self.typical_peak)
        elif dtype == self.dtype:
            is_dark = is_darkest
        else:
            is_dark = _DARKEST_OF_ANOTHER_TYPE * peaks < self.typical_peak
        is_blank = np.isclose(levels, peaks, atol=0)
        strays: Array = is_bright | (is_dark & ~is_blank)
        return strays

    def require(self, magnitudes: Array, dtypes: Array, names: Array, owner: object) -> None:
        """Refuse the first stray. `owner` is what has this range."""
        if (is_stray := self.strays(magnitudes, dtypes)).any():
            first = is_stray.argmax()
            raise SettingError(
                f"{names[first]} has another value range (up to {magnitudes[first, 0]:.3g}) than {owner} (up to about "
                f"{self.typical_peak:.3g}); rescale it or, if the units are the same, load it with `any_range`"
            )


def magnitudes_of(images: Array) -> Array:
    """(image, 2): each one's peak and level."""
    flat = images.reshape(len(images), -1)
    peaks = np.maximum(flat.max(axis=1), -flat.min(axis=1).astype(np.float64))
    means = (flat if flat.dtype.kind == "u" else np.abs(flat)).mean(axis=1, dtype=np.float64)
    return np.column_stack([peaks, np.minimum(means, _sampled_medians(flat))])


def _sampled_medians(rows: Array) -> Array:
    """Of each row's absolute values. Zeros are the same in any units and do not count; only zeros give infinity."""
    shares = np.arange(_MEDIAN_SAMPLES) * _GOLDEN_RATIO % 1  # Even steps could keep to one band or column.
    sample = np.abs(rows[:, (shares * rows.shape[1]).astype(int)].astype(np.float64))
    ordered = np.sort(np.where(sample > 0, sample, np.inf), axis=1)
    medians: Array = ordered[np.arange(len(rows)), np.count_nonzero(sample, axis=1) // 2]
    return medians


def full_scale(dtype: np.dtype[np.generic], peak: float = 0) -> float:
    """The stored value that means 1. Wide integers seldom use their range, so theirs follows from the data."""
    if dtype.kind == "f":
        return 1.0
    if dtype.itemsize <= 2:
        return float(np.iinfo(dtype.name).max)
    return next(2.0**bits - 1 for bits in (8, 16, 24, 32, 65) if peak < 2.0**bits)
