"""Decodes one image file to an upright array (row, column, channel), with transparency on white."""

import functools
import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from cnnpipe.core.regions import Array, describe
from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.formats.entries import MOST_PIXELS, BadImageError, reading, require_sane_size

_TIFF = (".tif", ".tiff")
_HEIC = (".heic", ".heif")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif", ".pgm", ".ppm", *_TIFF, *_HEIC)
# Pillow goes by content, not by name, and some of its other formats start outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")


def read_picture(path: str, layout: str | None = None) -> Array:
    with reading(path, "an image", BadImageError):
        name = path.lower()
        if name.endswith(_TIFF) and (pixels := _read_tiff(path, layout)) is not None:
            return pixels
        formats = (*_PILLOW_FORMATS, _register_heic()) if name.endswith(_HEIC) else _PILLOW_FORMATS
        return _read_with_pillow(path, formats)


@functools.cache
def _register_heic() -> str:
    try:
        import pillow_heif
    except ImportError as error:
        raise missing_extra("heic", "Reading HEIC files") from error
    pillow_heif.register_heif_opener()
    return "HEIF"


def _read_with_pillow(path: str, formats: tuple[str, ...]) -> Array:
    try:
        picture: Image.Image = Image.open(path, formats=formats)
    except Image.DecompressionBombError:
        raise BadImageError(f"{path} claims an enormous size; the limit is {MOST_PIXELS:,} pixels") from None
    with picture:
        require_sane_size(path, (picture.height, picture.width))
        if picture.format == "PNG":
            content = io.BytesIO(Path(path).read_bytes())
            Image.open(content).verify()  # Decoding alone ignores the checksums.
            pixels = _read_png(picture, content)
        else:
            pixels = _as_array(picture)
        return _upright(pixels, picture.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in picture.info else 1)


def _as_array(picture: Image.Image) -> Array:
    if picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)[..., None]
        return pixels.astype(np.uint16) if picture.format == "PPM" and picture.mode == "I" else pixels
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        return _on_white(np.asarray(picture.convert(mode + "A")))
    return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


def _read_png(picture: Image.Image, content: io.BytesIO) -> Array:
    """Pillow keeps only the high byte of 16-bit colour. Decoding again as little-endian gives the low one."""

    def decoded_as(raw_mode: str) -> Array:
        again = Image.open(content)
        again.tile = [tile._replace(args=raw_mode) for tile in again.tile]
        return np.asarray(again)

    raw_mode = picture.tile[0].args  # type: ignore[attr-defined]
    if raw_mode == "LA;16B":
        return _on_white(decoded_as("RGBA").view(">u2").astype(np.uint16))
    if raw_mode in ("RGB;16B", "RGBA;16B"):
        pixels = decoded_as(raw_mode).astype(np.uint16) << 8 | decoded_as(raw_mode.replace("16B", "16L"))
    elif raw_mode == "I;16B":
        pixels = np.asarray(picture).astype(np.uint16)[..., None]
    else:
        return _as_array(picture)
    if "transparency" in picture.info:
        pixels[(pixels == picture.info["transparency"]).all(axis=2)] = 65535
    return _on_white(pixels) if pixels.shape[2] == 4 else pixels


def _on_white(pixels: Array, premultiplied: bool = False) -> Array:
    """Drop the last channel, which is opacity."""
    white = np.iinfo(pixels.dtype).max
    colours, opacity = pixels[..., :-1], pixels[..., -1:] / np.float32(white)
    if opacity.min() == 1:
        return colours
    blended: Array = colours * (1 if premultiplied else opacity) + white * (1 - opacity)
    return np.rint(np.minimum(blended, white)).astype(pixels.dtype)


def _upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _read_tiff(path: str, layout: str | None) -> Array | None:
    """None for the colour models that Pillow converts: palette, CMYK, YCbCr and the like."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = series.keyframe
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            return None
        order = _tiff_axes(path, series.axes, series.shape, layout)
        require_sane_size(path, [series.shape[axis] for axis in order])
        try:
            pixels = np.atleast_3d(series.asarray(maxworkers=1).transpose(order))
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" in str(error) and "requires" in str(error):
                raise missing_extra("codecs", f"The compression of {path}") from error
            raise
        opacity = page.extrasamples[-1] if len(page.extrasamples) == 1 else tifffile.EXTRASAMPLE.UNSPECIFIED
        if opacity and _looks_like_opacity(pixels[..., -1]):
            pixels = _on_white(pixels, premultiplied=opacity == tifffile.EXTRASAMPLE.ASSOCALPHA)
        return _upright(pixels, page.tags.valueof("Orientation", 1))


def _tiff_axes(path: str, axes: str, shape: tuple[int, ...], layout: str | None) -> list[int]:
    if len(shape) > 3:
        raise BadImageError(f"{path} is a stack of {describe(shape)} ({axes}); save each image as a file of its own")
    if axes == "QYX":  # tifffile saves any 3-D array so, whichever axis holds the bands.
        if layout not in ("hwc", "chw") and (shape[0] == shape[2] or shape[1] < min(shape[0], shape[2])):
            raise CnnpipeError(f"{path} is {describe(shape)} and names no band axis; give --layout hwc or chw")
        axes = "YXQ" if layout == "hwc" or (layout != "chw" and shape[2] < shape[0]) else axes
    return sorted(range(len(axes)), key=lambda axis: {"Y": 0, "X": 1}.get(axes[axis], 2))


def _looks_like_opacity(band: Array) -> bool:
    """Writers mark a fourth band as alpha by default, even infrared. Real alpha is mostly all or nothing."""
    if band.dtype.kind != "u":
        return False
    is_opaque = band == np.iinfo(band.dtype).max
    return bool(is_opaque.any() and np.mean(is_opaque | (band == 0)) > 0.5)
