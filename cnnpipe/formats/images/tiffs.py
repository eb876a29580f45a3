"""TIFF files of any depth and band count. A file's samples or pages are its bands.

`open_tiff` reads only the tags. `TiffImage.read` then decodes the whole image.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.errors import BadImageError, CnnpipeError
from cnnpipe.formats.entries import require_sane_size
from cnnpipe.formats.images.declared import Declared
from cnnpipe.formats.images.gdal_notes import read_notes
from cnnpipe.formats.images.pixels import upright
from cnnpipe.formats.images.stored import StoredImage

_PLAIN_MODELS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_ALPHAS: dict[int, Literal["straight", "premultiplied"]] = {
    EXTRASAMPLE.UNASSALPHA: "straight",
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
}
_JPEG_BY_BAND = (COMPRESSION.JPEG, PHOTOMETRIC.RGB, PLANARCONFIG.SEPARATE)
_SLIDE_EXTRAS = re.compile(r"(thumbnail|label|macro|overview|map)( image)?", re.IGNORECASE)
_ONE_A_FILE = "save each image as a file of its own"


@dataclass(frozen=True)
class TiffImage:
    path: str
    parts: list[Any]  # tifffile's series, all of one shape. Pages written one by one are a series each.
    stored_shape: Shape  # Of the parts stacked, without axes of length one.
    order: list[int]  # Transposes that to (row, column[, band]).
    declared: Declared
    mask: Any  # The series of GDAL's internal mask, or None.
    has_other_pages: bool

    @property
    def shape(self) -> Shape:
        """(row, column, band), before the orientation is undone."""
        return (*(self.stored_shape[axis] for axis in self.order), 1)[:3]

    @property
    def orientation(self) -> int:
        return int(self.parts[0].keyframe.tags.valueof("Orientation", 1))

    @property
    def needs_pillow(self) -> bool:
        """Pillow converts the rarer colour models: bilevel, CMYK, Lab and the like."""
        page = self.parts[0].keyframe
        is_jpeg_colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        is_bilevel = page.bitspersample == 1 and len(self.stored_shape) == 2
        return is_bilevel or not (page.photometric in _PLAIN_MODELS or is_jpeg_colour)

    def read(self) -> StoredImage:
        require_sane_size(self.path, self.shape)
        arrays = [series.asarray(maxworkers=1) for series in self.parts]
        stacked = arrays[0] if len(arrays) == 1 else np.stack(arrays)
        values = np.atleast_3d(stacked.reshape(self.stored_shape).transpose(self.order))
        is_valid = self._read_mask()
        is_valid = None if is_valid is None else upright(is_valid, self.orientation)
        return StoredImage(self.path, upright(values, self.orientation), self.declared, is_valid, self.has_other_pages)

    def _read_mask(self) -> Array | None:
        beside = Path(f"{self.path}.msk")
        if self.mask is None and not beside.exists():
            return None
        mask: Array = tifffile.imread(beside, maxworkers=1) if self.mask is None else self.mask.asarray(maxworkers=1)
        return mask.reshape(self.shape[:2])


@contextlib.contextmanager
def open_tiff(path: str, layout: str | None = None) -> Iterator[TiffImage]:
    with contextlib.ExitStack() as files:
        file = files.enter_context(tifffile.TiffFile(path))
        if file.is_ome and any(series.is_multifile or None in list(series) for series in file.series):
            # Its siblings are other images.
            file = files.enter_context(tifffile.TiffFile(path, is_ome=False))
        yield _describe(file, path, layout)


def _describe(file: tifffile.TiffFile, path: str, layout: str | None) -> TiffImage:
    pictures = [series for series in file.series if not series.keyframe.is_mask]
    parts = _main_series(pictures, path)
    page = parts[0].keyframe
    axes, shape = _without_single_axes("I" + parts[0].axes, (len(parts), *parts[0].shape))
    if len(shape) > 3:
        raise BadImageError(f"{path} is a stack of {describe(shape)}; {_ONE_A_FILE}")
    order = _axis_order(path, axes, shape, layout)
    n_bands = shape[order[2]] if len(shape) == 3 else 1
    declared = _declared(file, page, n_bands, path)
    if (page.compression, page.photometric, page.planarconfig) == _JPEG_BY_BAND:
        page.photometric = PHOTOMETRIC.MINISBLACK  # Each band is a grey JPEG, which tifffile would decode as colour.
    masks = (series for series in file.series if series.keyframe.is_mask and series.shape == _size(parts[0]))
    has_other_pages = len(pictures) > len(parts) or parts[0].is_pyramidal
    image = TiffImage(path, parts, shape, order, declared, next(masks, None), has_other_pages)

    is_one_picture = image.needs_pillow or image.declared.palette is not None
    if (is_one_picture and n_bands > page.samplesperpixel) or (image.needs_pillow and page.index):
        raise BadImageError(f"{path} has several colour pages; {_ONE_A_FILE}")
    return image


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _main_series(pictures: list[Any], path: str) -> list[Any]:
    """Those that hold the image's bands. Any other page must be a preview."""
    unmarked = [series for series in pictures if not _is_marked_as_preview(series)] or pictures
    largest = max(unmarked, key=lambda series: math.prod(_size(series)))
    if largest.kind == "ome" and len(unmarked) > 1:
        raise BadImageError(f"{path} holds {len(unmarked)} separate OME images; {_ONE_A_FILE}")
    parts = [series for series in unmarked if series.shape == largest.shape]
    for series in unmarked:
        is_small = all(2 * side <= full + 1 for side, full in zip(_size(series), _size(largest), strict=True))
        if series.shape != largest.shape and not is_small:
            raise BadImageError(
                f"{path} has pages of {describe(largest.shape)} and of {describe(series.shape)}; {_ONE_A_FILE}"
            )
    if len({series.dtype for series in parts}) > 1:
        raise BadImageError(f"{path} has pages of different types; save all its bands in one type")
    return parts


def _is_marked_as_preview(series: Any) -> bool:
    return bool(series.keyframe.is_reduced or _SLIDE_EXTRAS.fullmatch(series.name or ""))


def _without_single_axes(axes: str, shape: Shape) -> tuple[str, Shape]:
    kept = [index for index, axis in enumerate(axes) if axis in "YX" or shape[index] > 1]
    return "".join(axes[index] for index in kept), tuple(shape[index] for index in kept)


def _axis_order(path: str, axes: str, shape: Shape, layout: str | None) -> list[int]:
    if axes == "QYX":  # tifffile saves any 3-D array so, whichever axis holds the bands.
        if layout not in ("hwc", "chw") and (shape[0] == shape[2] or shape[1] < min(shape[0], shape[2])):
            raise CnnpipeError(f"{path} is {describe(shape)} and names no band axis; give --layout hwc or chw")
        axes = "YXQ" if layout == "hwc" or (layout != "chw" and shape[2] < shape[0]) else axes
    return sorted(range(len(axes)), key=lambda axis: {"Y": 0, "X": 1}.get(axes[axis], 2))


def _declared(file: tifffile.TiffFile, page: Any, n_bands: int, path: str) -> Declared:
    markers, scale, offset = read_notes(path, page.tags, n_bands)
    imagej = file.imagej_metadata or {}
    if imagej.get("cf") == 0:  # A straight-line calibration, which is also how ImageJ stores signed pixels.
        scale, offset = (float(imagej.get("c1", 1)),), (float(imagej.get("c0", 0)),)
    # ImageJ's colour table only tints a stack or a 16-bit image on the screen.
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and not (imagej and (n_bands > 1 or page.bitspersample > 8))
    if has_palette:
        scale, offset = (1.0,), (0.0,)
    alpha = _ALPHAS.get(page.extrasamples[-1]) if page.extrasamples else None
    has_spare_bits = page.dtype.kind == "u" and page.bitspersample in range(2, 8 * page.dtype.itemsize)
    return Declared(
        markers=markers,
        scale=scale,
        offset=offset,
        top=2**page.bitspersample - 1 if has_spare_bits else None,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        palette=_palette(page.colormap, path) if has_palette else None,
        alpha=alpha,
        alpha_is_doubtful=alpha is not None and page.photometric == PHOTOMETRIC.RGB and n_bands == 4,
    )


def _palette(colormap: Array, path: str) -> Array:
    """TIFF asks for 16-bit colours, and some writers store 8-bit ones."""
    if np.ndim(colormap) != 2:  # tifffile leaves it flat if it does not divide into red, green and blue.
        raise BadImageError(f"{path} has a damaged colour table; save the image again")
    return (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)
