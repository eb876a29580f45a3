"""Brings decoded images to one size, channel count and type."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cnnpipe.core.ranges import full_scale
from cnnpipe.core.regions import Array, Size
from cnnpipe.formats.entries import BadImageError, Entry
from cnnpipe.formats.images.pixels import fill_missing, rounded

Fit: TypeAlias = Literal["crop", "pad", "stretch"]


class Prepared(NamedTuple):
    pixels: Array
    was_resized: bool = False
    cut: float = 0.0  # The share of the image that cropping took.


def prepare(entry: Entry, size: Size | None, fit: Fit, nodata: float | None) -> Prepared:
    """One image, checked and resized, in its own type."""
    pixels = entry.read()
    if pixels.dtype.kind not in "buif":
        raise BadImageError(f"{entry.id} holds {pixels.dtype} values, which are not real numbers")
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(255)
    elif pixels.dtype.kind == "f" or not pixels.dtype.isnative:
        wide_enough = (
            ("float64" if pixels.itemsize > 4 else "float32") if pixels.dtype.kind == "f" else pixels.dtype.name
        )
        pixels = pixels.astype(wide_enough, copy=False)
    if nodata is not None:
        pixels = fill_missing(pixels, nodata, entry.id)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise BadImageError(f"{entry.id} has NaN or infinite pixels (--nodata nan fills NaN in)")
    if size is None or pixels.shape[:2] == size:
        return Prepared(pixels)
    resized, cut = _fitted(pixels, size, fit)
    return Prepared(resized, True, cut)


def _fitted(pixels: Array, size: Size, fit: Fit) -> tuple[Array, float]:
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


def common_dtype(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any] | None:
    """None where one is an integer type whose numbers could be on any scale."""
    if first == second:
        return first
    return np.result_type(first, second) if has_known_scale(first) and has_known_scale(second) else None


def has_known_scale(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name in ("uint8", "uint16")


def converted(pixels: Array, dtype: np.dtype[Any]) -> Array:
    """The same brightness in a type from `common_dtype`."""
    if pixels.dtype == dtype:
        return pixels
    return rounded(pixels * (full_scale(dtype) / full_scale(pixels.dtype)), dtype)
