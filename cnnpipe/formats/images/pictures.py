"""Decodes one image file of any format."""

import contextlib
import functools
import io
import re
import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from cnnpipe.core.regions import Array
from cnnpipe.errors import BadImageError, missing_extra
from cnnpipe.formats.entries import MOST_PIXELS, reading, require_sane_size
from cnnpipe.formats.images.declared import AS_STORED, Declared
from cnnpipe.formats.images.pixels import upright
from cnnpipe.formats.images.stored import StoredImage

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
TIFF_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".geotif", ".geotiff", ".btf", ".tf8", ".svs", ".qptiff")
_OTHER_SUFFIXES = (".png", ".bmp", ".webp", ".gif", ".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm")
SUFFIXES = (*JPEG_SUFFIXES, *_OTHER_SUFFIXES, *TIFF_SUFFIXES)

# Some of Pillow's other formats start outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")
_WITH_ALPHA = Declared(alpha="straight")
_JPEG_SEGMENT = struct.Struct(">xBHBHHB")  # A marker and a length, and then what a frame's segment starts with.
_JPEG_FRAMES, _JPEG_EXIF, _JPEG_SCAN = (0xC0, 0xC1, 0xC2), 0xE1, 0xDA
_PNG_HEADER = struct.Struct(">16xIIBB2xB")
_PNG_GREY_OR_COLOUR, _PNG_EXTRAS = (0, 2), (b"tRNS", b"acTL", b"iCCP", b"eXIf", b"exif")
_PPM_HEADER = re.compile(rb"P[36](?:(?:\s|#[^\r\n]*+)++(\d++)){3}\s")  # The group keeps the last number: white.


def open_picture(path: str, layout: str | None = None) -> StoredImage:
    """Goes by content, since files are often misnamed."""
    with reading(path, "an image", BadImageError), open(path, "rb") as file:  # noqa: PTH123 (faster than Path)
        head = file.peek(32)[:32]
        if head.startswith(b"\xff\xd8") and _is_plain_jpeg(content := file.read()):
            return StoredImage(path, np.atleast_3d(imagecodecs.jpeg8_decode(content)))
        if head.startswith(b"\x89PNG") and _is_plain_png(content := file.read()):
            with contextlib.suppress(imagecodecs.PngError, UnicodeError):  # Pillow says more clearly what is wrong.
                return StoredImage(path, np.atleast_3d(imagecodecs.png_decode(content)))
        if head.startswith((b"II", b"MM")):
            from cnnpipe.formats.images.tiffs import open_tiff

            with open_tiff(path, layout) as tiff:
                if not tiff.needs_pillow:
                    return tiff.read()
                return _read_with_pillow(file, path, ("TIFF",))._replace(has_other_pages=tiff.has_other_pages)
        if head[4:8] == b"ftyp":
            return _read_with_pillow(file, path, ("AVIF" if b"avif" in head else _register_heic(),))
        return _read_with_pillow(file, path, _PILLOW_FORMATS)


def _is_plain_jpeg(content: bytes) -> bool:
    """Whole, 8-bit, grey or colour, and without EXIF. For a small one, Pillow takes far longer than the decoding."""
    at, is_plain = 2, False
    while content[at : at + 1] == b"\xff" and at + _JPEG_SEGMENT.size < len(content):
        marker, length, bits, rows, columns, n_channels = _JPEG_SEGMENT.unpack_from(content, at)
        if marker in (_JPEG_EXIF, _JPEG_SCAN):
            return marker == _JPEG_SCAN and is_plain and content.endswith(b"\xff\xd9")
        if marker in _JPEG_FRAMES:
            is_plain = bits == 8 and n_channels in (1, 3) and 0 < rows * columns <= MOST_PIXELS
        at += 2 + length
    return False


def _is_plain_png(content: bytes) -> bool:
    """Likewise, and without transparency or frames."""
    if len(content) < _PNG_HEADER.size or not content.endswith(b"IEND\xaeB`\x82"):
        return False
    columns, rows, bits, kind, is_interlaced = _PNG_HEADER.unpack_from(content)
    is_plain = bits == 8 and kind in _PNG_GREY_OR_COLOUR and not is_interlaced and 0 < rows * columns <= MOST_PIXELS
    return is_plain and not any(name in content for name in _PNG_EXTRAS)


@functools.cache
def _register_heic() -> str:
    try:
        import pillow_heif
    except ImportError as error:
        raise missing_extra("heic", "Reading HEIC files") from error
    pillow_heif.register_heif_opener()
    return "HEIF"


def _read_with_pillow(file: BinaryIO, path: str, formats: tuple[str, ...]) -> StoredImage:
    try:
        picture: Image.Image = Image.open(file, formats=formats)
    except Image.DecompressionBombError:
        raise BadImageError(f"{path} claims an enormous size; the limit is {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadImageError(f"{path} is damaged, or is in no known image format") from None
    require_sane_size(path, (picture.height, picture.width))
    if picture.format == "PNG":
        values, declared = _read_png(picture, _content(file))
    elif picture.format == "PPM" and picture.mode == "RGB":
        values, declared = _read_ppm(picture, _content(file))
    else:
        values, declared = _as_array(picture)
    is_animated = picture.format in _ANIMATED_FORMATS and getattr(picture, "is_animated", False)
    return StoredImage(path, upright(values, _orientation(picture)), declared, None, is_animated)


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _orientation(picture: Image.Image) -> int:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in picture.info else 1
    except SyntaxError, struct.error:  # Viewers show a picture with broken EXIF as it is stored.
        return 1


def _as_array(picture: Image.Image) -> tuple[Array, Declared]:
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)[..., None]
        return values.astype(np.uint16) if picture.format == "PPM" and picture.mode == "I" else values, AS_STORED
    has_alpha = picture.has_transparency_data
    mode = ("L" if picture.mode in ("1", "L", "LA") else "RGB") + "A" * has_alpha
    values = np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))
    return values, _WITH_ALPHA if has_alpha else AS_STORED


def _read_png(picture: Image.Image, content: bytes) -> tuple[Array, Declared]:
    Image.open(io.BytesIO(content)).verify()  # Decoding alone ignores the checksums.
    _, _, bits, *_ = _PNG_HEADER.unpack_from(content)
    if bits < 16:
        return _as_array(picture)
    values = np.atleast_3d(imagecodecs.png_decode(content))  # Pillow keeps only the high byte of 16-bit colour.
    return values, _WITH_ALPHA if values.shape[2] in (2, 4) else AS_STORED


def _read_ppm(picture: Image.Image, content: bytes) -> tuple[Array, Declared]:
    """Pillow cuts colour to 8 bits here too."""
    header = _PPM_HEADER.match(content)
    if header is None:
        raise ValueError("its header is damaged")
    white, body = int(header[1]), content[header.end() :]
    if white <= 255:
        return _as_array(picture)
    shape = picture.height, picture.width, 3
    if content.startswith(b"P3"):
        values = np.array(body.split(), np.uint16).reshape(shape)
    else:
        values = np.frombuffer(body, ">u2", 3 * picture.height * picture.width).reshape(shape).astype(np.uint16)
    return values, Declared(top=white)
