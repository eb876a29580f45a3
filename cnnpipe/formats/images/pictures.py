"""Decodes one image file to an upright array (row, column, channel), with transparency on white."""

import functools
import io
import struct
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from cnnpipe.core.regions import Array
from cnnpipe.errors import missing_extra
from cnnpipe.formats.entries import MOST_PIXELS, BadImageError, reading, require_sane_size
from cnnpipe.formats.images.pixels import on_white, upright

_JPEG, _TIFF, _HEIC = (".jpg", ".jpeg", ".jpe", ".jfif"), (".tif", ".tiff"), (".heic", ".heif")
SUFFIXES = (".png", ".bmp", ".webp", ".gif", ".pgm", ".ppm", *_JPEG, *_TIFF, *_HEIC)
# Some of Pillow's other formats start outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")


def read_picture(path: str, layout: str | None = None) -> Array:
    """Goes by content, since files are often misnamed."""
    with reading(path, "an image", BadImageError), open(path, "rb") as file:  # noqa: PTH123 (faster than Path)
        head = file.peek(8)
        if head.startswith((b"II", b"MM")):
            from cnnpipe.formats.images.tiffs import read_tiff

            if (pixels := read_tiff(path, layout)) is not None:
                return pixels
        return _read_with_pillow(file, path, (_register_heic(),) if head[4:8] == b"ftyp" else _PILLOW_FORMATS)


@functools.cache
def _register_heic() -> str:
    try:
        import pillow_heif
    except ImportError as error:
        raise missing_extra("heic", "Reading HEIC files") from error
    pillow_heif.register_heif_opener()
    return "HEIF"


def _read_with_pillow(file: BinaryIO, path: str, formats: tuple[str, ...]) -> Array:
    try:
        picture: Image.Image = Image.open(file, formats=formats)
    except Image.DecompressionBombError:
        raise BadImageError(f"{path} claims an enormous size; the limit is {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadImageError(f"{path} is damaged, or is in no known image format") from None
    require_sane_size(path, (picture.height, picture.width))
    if picture.format == "PNG":
        file.seek(0)
        content = io.BytesIO(file.read())
        Image.open(content).verify()  # Decoding alone ignores the checksums.
        return upright(_read_png(picture, content), _orientation(picture))
    if picture.format == "PPM" and picture.mode == "RGB" and _most_ppm_value(picture) > 255:
        raise BadImageError(f"{path} is a PPM of more than 8 bits, which would be cut to 8; save it as PNG or TIFF")
    return upright(_as_array(picture), _orientation(picture))


def _most_ppm_value(picture: Any) -> int:
    arguments = picture.tile[0].args
    return 255 if isinstance(arguments, str) else int(arguments[1])


def _orientation(picture: Image.Image) -> int:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in picture.info else 1
    except (SyntaxError, struct.error):  # Viewers show a picture with broken EXIF as it is stored.
        return 1


def _as_array(picture: Image.Image) -> Array:
    if picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)[..., None]
        return pixels.astype(np.uint16) if picture.format == "PPM" and picture.mode == "I" else pixels
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        return on_white(np.asarray(picture.convert(mode + "A")))
    return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


def _read_png(picture: Image.Image, content: io.BytesIO) -> Array:
    """Pillow keeps only the high byte of 16-bit colour. Decoding again as little-endian gives the low one."""

    def decoded_as(raw_mode: str) -> Array:
        again = Image.open(content)
        again.tile = [tile._replace(args=raw_mode) for tile in again.tile]
        return np.asarray(again)

    raw_mode = picture.tile[0].args  # type: ignore[attr-defined]
    if raw_mode == "LA;16B":
        return on_white(decoded_as("RGBA").view(">u2").astype(np.uint16))
    if raw_mode in ("RGB;16B", "RGBA;16B"):
        pixels = decoded_as(raw_mode).astype(np.uint16) << 8 | decoded_as(raw_mode.replace("16B", "16L"))
    elif raw_mode == "I;16B":
        pixels = np.asarray(picture).astype(np.uint16)[..., None]
    else:
        return _as_array(picture)
    if "transparency" in picture.info:
        pixels[(pixels == picture.info["transparency"]).all(axis=2)] = 65535
    return on_white(pixels) if pixels.shape[2] == 4 else pixels
