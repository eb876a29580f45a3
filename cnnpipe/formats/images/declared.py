"""What a file declares about its stored numbers, and what they mean then.

Everything here works on any window (row, column, band) of an image, and opens no file.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.images.pixels import on_white, opaque_level, white_level

_EXTREME = 1e30  # A marker such as float32's minimum is seldom typed in full.
_MOST_FLOAT32_STEPS = 2**17  # An offset of more steps than this leaves float32 too few digits for them.


class Choices(NamedTuple):
    """What is settled once for a data set, and replayed on every later image."""

    bands: tuple[int, ...] = ()  # Counted from 1. Empty for all of them.
    band_count: int | None = None  # How many bands the data set's files have, not counting alpha.
    nodata: float | None = None  # The user's marker, besides any that a file declares.


class Decoded(NamedTuple):
    values: Array
    missing: Array | None  # Broadcasts against the values. None where nothing is missing.


@dataclass(frozen=True, eq=False)
class Declared:
    markers: tuple[float, ...] = ()  # Stored numbers that mean "missing".
    scale: tuple[float, ...] = (1.0,)  # One for all the bands, or one a band; and so is the offset.
    offset: tuple[float, ...] = (0.0,)
    top: int | None = None  # The stored number that means white, where that is not the type's maximum.
    is_inverted: bool = False
    palette: Array | None = None  # (stored number, colour)
    alpha: Literal["straight", "premultiplied"] | None = None  # Said of the last band.
    alpha_is_doubtful: bool = False  # Writers tag a fourth band as alpha by default, even infrared.

    @property
    def is_packed(self) -> bool:
        return set(self.scale) != {1} or any(self.offset)

    def marking(self, marker: float) -> Declared:
        return replace(self, markers=(*self.markers, marker))

    def decode(self, stored: Array, choices: Choices, is_valid: Array | None = None) -> Decoded:
        """The chosen bands' values, and which are missing. `is_valid` is the file's mask: (row, column[, band])."""
        values, alpha = stored, None
        if self.has_alpha(stored.shape[2], choices):
            values, alpha = stored[..., :-1], self._at_full_range(stored[..., -1:])
        holes = [] if is_valid is None else [np.atleast_3d(is_valid) == 0]
        holes += [self._is_marked(values, marker) for marker in self.markers]
        if self.markers and values.dtype.kind == "f":
            holes.append(np.isnan(values))

        values = self._as_brightness(values)
        if alpha is not None and self._is_picture(values, alpha):
            values = on_white(values, alpha, premultiplied=self.alpha == "premultiplied")
        elif alpha is not None:
            holes.append(alpha == 0)
        if choices.nodata is not None:
            holes.append(self._is_marked(values, choices.nodata))

        chosen = _positions(choices, values.shape[2])
        missing = np.zeros(values.shape, bool) if holes else None
        for hole in holes:
            missing |= hole
        if missing is not None:
            missing = missing[..., chosen] if missing[..., chosen].any() else None
        return Decoded(self._unpacked(values, chosen), missing)

    def has_alpha(self, n_stored_bands: int, choices: Choices) -> bool:
        if not self.alpha or n_stored_bands in choices.bands:
            return False
        return not (self.alpha_is_doubtful and choices.band_count == n_stored_bands)

    def _is_picture(self, values: Array, alpha: Array) -> bool:
        """Measurements have no white to lie on, so their alpha only marks what is missing."""
        has_colours = values.shape[2] in (1, 3) and values.dtype.kind != "i" and not self.is_packed
        return has_colours and (not alpha.any() or opaque_level(alpha) == white_level(values.dtype))

    def _is_marked(self, values: Array, marker: float) -> Array:
        with np.errstate(over="ignore"):
            is_rough = math.isnan(marker) or abs(marker) > _EXTREME
            marked = np.isclose(values, np.float64(marker), rtol=1e-4, equal_nan=True) if is_rough else values == marker
        # Deep water has no red, and a cloud fills one band before the others.
        is_ordinary_value = (marker == 0 or values.dtype == np.uint8) and not self.is_packed
        return np.asarray(marked.all(axis=2, keepdims=True) if is_ordinary_value else marked)

    def _at_full_range(self, values: Array) -> Array:
        if self.top is None or self.is_packed:
            return values
        return rounded(values * (white_level(values.dtype) / self.top), values.dtype)

    def _as_brightness(self, values: Array) -> Array:
        if self.palette is not None:
            return self.palette.take(values[..., 0], axis=0, mode="clip")
        values = self._at_full_range(values)
        if not self.is_inverted or self.is_packed:  # A calibration already says what each number means.
            return values
        return 1 - values if values.dtype.kind == "f" else ~values

    def _unpacked(self, values: Array, chosen: slice | list[int]) -> Array:
        if not self.is_packed:
            return values[..., chosen]
        scale, offset = (np.resize(numbers, values.shape[2])[chosen] for numbers in (self.scale, self.offset))
        fits_float32 = values.itemsize <= 2 and np.all(np.abs(offset) < _MOST_FLOAT32_STEPS * np.abs(scale))
        unpacked = values[..., chosen] * scale
        unpacked += offset
        return np.asarray(unpacked, np.float32 if fits_float32 else np.float64)


AS_STORED = Declared()


def _positions(choices: Choices, n_bands: int) -> slice | list[int]:
    if not choices.bands:
        return slice(None)
    usual_count = choices.band_count or n_bands
    if (n_bands, usual_count) == (1, 3) and max(choices.bands) <= 3:  # A grey photograph among colour ones.
        return [0] * len(choices.bands)
    if max(choices.bands) > n_bands:
        raise CnnpipeError(f"it has {n_bands} bands, and --bands names band {max(choices.bands)}; they count from 1")
    if n_bands != usual_count and max(n_bands, usual_count) > 4:
        raise CnnpipeError(
            f"it has {n_bands} bands where the data set's images have {usual_count}, so --bands could pick other "
            "ones; save all with the same bands"
        )
    return [band - 1 for band in choices.bands]
