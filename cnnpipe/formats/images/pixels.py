"""What a file's own tags ask of its pixels (row, column, channel): opacity, orientation and missing values."""

import math
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.formats.entries import BadImageError

_EXTREME = 1e30  # A marker such as float32's minimum is seldom typed in full.


def on_white(pixels: Array, premultiplied: bool = False) -> Array:
    """Drop the last channel, which is opacity."""
    white = np.iinfo(pixels.dtype).max
    colours, opacity = pixels[..., :-1], pixels[..., -1:] / np.float32(white)
    if opacity.min() == 1:
        return colours
    return rounded(colours * (1 if premultiplied else opacity) + white * (1 - opacity), pixels.dtype)


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def fill_missing(pixels: Array, nodata: float, name: str) -> Array:
    """Pixels that hold `nodata` take their band's mean."""
    with np.errstate(over="ignore"):
        if math.isnan(nodata) or abs(nodata) > _EXTREME:
            missing = np.isclose(pixels, np.float64(nodata), rtol=1e-4, equal_nan=True)
        else:
            missing = pixels == nodata
    if not missing.any():
        return pixels
    if missing.all(axis=(0, 1)).any():
        raise BadImageError(f"{name} has a band in which every pixel is {nodata:g}, the nodata value")
    means = pixels.mean(axis=(0, 1), where=~missing, dtype=np.float64)
    return np.where(missing, rounded(means, pixels.dtype), pixels)


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind != "f":
        values = np.clip(np.rint(values, dtype=np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
