"""Arithmetic on pixels (row, column, channel): opacity and orientation."""

from typing import Any

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.regions import Array, spans

_STRIP_VALUES = 2**18  # Floats are made for this many values at a time.


def white_level(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def opaque_level(alpha: Array) -> int:
    """GDAL writes 255 for opaque even in wider types."""
    levels = (1, 255, 65535) if alpha.dtype.kind == "f" else (min(255, white_level(alpha.dtype)),)
    peak = alpha.max()
    return next((level for level in levels if peak <= level), white_level(alpha.dtype))


def looks_like_opacity(band: Array) -> bool:
    """Real alpha is mostly all or nothing."""
    return bool(2 * np.count_nonzero(band == opaque_level(band)) > np.count_nonzero(band))


def on_white(colours: Array, alpha: Array, premultiplied: bool = False) -> Array:
    white = white_level(colours.dtype)
    if alpha.min() == white:
        return colours
    shown = np.empty(colours.shape, colours.dtype)
    for rows in spans(len(colours), max(1, _STRIP_VALUES // colours[0].size)):
        opacity = alpha[rows] / np.float32(white)
        covering = colours[rows] if premultiplied else colours[rows] * opacity
        shown[rows] = rounded(covering + white * (1 - opacity), colours.dtype)
    return shown


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
