"""TIFF files of any depth and band count. A file's samples or pages are its bands."""

import math
from typing import Any

import numpy as np
import tifffile

from cnnpipe.core.regions import Array, describe
from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.formats.entries import BadImageError, require_sane_size
from cnnpipe.formats.images.pixels import fill_missing, on_white, rounded, upright

_PLAIN_MODELS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.RGB)


def read_tiff(path: str, layout: str | None, **settings: Any) -> Array | None:
    """None for the colour models that Pillow converts: bilevel, palette, CMYK, YCbCr and the like."""
    with tifffile.TiffFile(path, **settings) as file:
        first = file.series[0]
        if first.kind == "ome" and (first.is_multifile or None in list(first)):  # Its siblings are other images.
            return read_tiff(path, layout, is_ome=False)
        parts = _largest_series(file)
        page = parts[0].keyframe
        axes, shape = _without_single_axes("I" + parts[0].axes, (len(parts), *parts[0].shape))
        if len(shape) > 3:
            raise BadImageError(f"{path} is a stack of {describe(shape)}; save each image as a file of its own")
        if page.photometric not in _PLAIN_MODELS or (page.bitspersample == 1 and len(shape) == 2):
            if math.prod(shape) > page.size or page.index:
                raise BadImageError(f"{path} has several colour pages; save each image as a file of its own")
            return None
        order = _axis_order(path, axes, shape, layout)
        require_sane_size(path, [shape[axis] for axis in order])
        pixels = np.atleast_3d(_decoded(path, parts).reshape(shape).transpose(order))
        return upright(_as_shown(pixels, page, path), page.tags.valueof("Orientation", 1))


def _largest_series(file: tifffile.TiffFile) -> list[Any]:
    """Pages written one by one are a series each. Thumbnails and masks are not bands."""
    pictures = [series for series in file.series if not series.keyframe.is_mask]
    largest = max(pictures, key=lambda series: series.keyframe.size)
    return [series for series in pictures if series.shape == largest.shape]


def _without_single_axes(axes: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    kept = [index for index, axis in enumerate(axes) if axis in "YX" or shape[index] > 1]
    return "".join(axes[index] for index in kept), tuple(shape[index] for index in kept)


def _axis_order(path: str, axes: str, shape: tuple[int, ...], layout: str | None) -> list[int]:
    if axes == "QYX":  # tifffile saves any 3-D array so, whichever axis holds the bands.
        if layout not in ("hwc", "chw") and (shape[0] == shape[2] or shape[1] < min(shape[0], shape[2])):
            raise CnnpipeError(f"{path} is {describe(shape)} and names no band axis; give --layout hwc or chw")
        axes = "YXQ" if layout == "hwc" or (layout != "chw" and shape[2] < shape[0]) else axes
    return sorted(range(len(axes)), key=lambda axis: {"Y": 0, "X": 1}.get(axes[axis], 2))


def _decoded(path: str, parts: list[Any]) -> Array:
    try:
        arrays: list[Array] = [series.asarray(maxworkers=1) for series in parts]
    except (ValueError, ImportError, NotImplementedError) as error:
        if isinstance(error, ImportError) or ("imagecodecs" in str(error) and "requires" in str(error)):
            raise missing_extra("codecs", f"The compression of {path}") from error
        raise
    if len({array.dtype for array in arrays}) > 1:
        raise BadImageError(f"{path} has pages of different types; save all its bands in one type")
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)


def _as_shown(pixels: Array, page: Any, path: str) -> Array:
    if not math.isnan(nodata := float(page.tags.valueof("GDAL_NODATA", "nan"))):
        pixels = fill_missing(pixels, nodata, path)
    if pixels.dtype.kind == "u" and page.bitspersample in range(2, 8 * pixels.itemsize):
        pixels = rounded(pixels * (np.iinfo(pixels.dtype).max / (2**page.bitspersample - 1)), pixels.dtype)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = np.dstack([~pixels[..., :1], pixels[..., 1:]]) if page.extrasamples else ~pixels
    opacity = page.extrasamples[-1] if len(page.extrasamples) == 1 else tifffile.EXTRASAMPLE.UNSPECIFIED
    if opacity and _looks_like_opacity(pixels[..., -1]):
        return on_white(pixels, premultiplied=opacity == tifffile.EXTRASAMPLE.ASSOCALPHA)
    return pixels


def _looks_like_opacity(band: Array) -> bool:
    """Writers mark a fourth band as alpha by default, even infrared. Real alpha is mostly all or nothing."""
    n_opaque = np.count_nonzero(band == np.iinfo(band.dtype).max) if band.dtype.kind == "u" else 0
    return bool(2 * n_opaque > np.count_nonzero(band))
