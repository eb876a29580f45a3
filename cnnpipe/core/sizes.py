"""Bicubic resizing of images of any type and band count."""

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.regions import Array, Size
from cnnpipe.core.settings import Fit


def fitted(pixels: Array, size: Size, fit: Fit) -> tuple[Array, float]:
    """An image at a size, in its own type, and the share of it that cropping took."""
    old = np.array(pixels.shape[:2])
    if fit == "stretch":
        return _resized(pixels, size), 0.0
    if fit == "pad":
        rows, columns = np.maximum(1, np.rint(old * min(size / old))).astype(int).tolist()
        margins = [(spare // 2, spare - spare // 2) for spare in (size[0] - rows, size[1] - columns, 0)]
        return np.pad(_resized(pixels, (rows, columns)), margins), 0.0
    kept = np.maximum(1, np.rint(size / max(size / old))).astype(int)
    top, left = (old - kept) // 2
    return _resized(pixels[top : top + kept[0], left : left + kept[1]], size), float(1 - kept.prod() / old.prod())


def _resized(pixels: Array, size: Size) -> Array:
    from PIL import Image

    def bicubic(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BICUBIC))

    if pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return bicubic(pixels)
    plane_type = np.uint8 if pixels.dtype == np.uint8 else np.float32
    return rounded(np.stack([bicubic(band.astype(plane_type)) for band in np.moveaxis(pixels, 2, 0)], 2), pixels.dtype)
