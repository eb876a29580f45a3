"""Decodes batches of images into one common format, on any number of processes."""

import contextlib
import hashlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.ranges import image_peaks
from cnnpipe.core.regions import Array, Size, describe
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.conforming import Fit, Prepared, common_dtype, converted, prepare
from cnnpipe.formats.entries import BadImageError, Entry
from cnnpipe.store.maps import FLAT_IMAGE

FACTS = np.dtype([("index", np.intp), ("hash", np.uint64), ("peak", float), ("cut", float), ("type", "U1")])


class Format(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    example: str  # An image that has this shape.


class NeedsWiderFormat(Exception):
    """An image has colour, or more bits, where those before it had none. args[0] is the format that holds all."""


class Batch(NamedTuple):
    pixels: Array
    facts: Array  # One record of FACTS an image.
    skipped: list[str]


@contextlib.contextmanager
def quiet_decoders() -> Iterator[None]:
    """Decoders remark on odd tags and large sizes. What matters comes as an error of its own."""
    tiff_log = logging.getLogger("tifffile")
    was_disabled, tiff_log.disabled = tiff_log.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            yield
    finally:
        tiff_log.disabled = was_disabled


@dataclass(frozen=True)
class Decoder:
    size: Size | None
    fit: Fit
    nodata: float | None
    skip_bad: bool

    def one(self, entry: Entry, skipped: list[str]) -> Prepared | None:
        try:
            return prepare(entry, self.size, self.fit, self.nodata)
        except BadImageError as error:
            if not self.skip_bad:
                raise CnnpipeError(f"{error}; mend or remove it, or pass --skip-bad") from error
            skipped.append(str(error))
            return None

    def first_format(self, entries: Sequence[Entry]) -> Format:
        skipped: list[str] = []
        for entry in entries:
            if decoded := self.one(entry, skipped):
                return Format(decoded.pixels.shape, decoded.pixels.dtype, entry.id)
        raise CnnpipeError(f"none of the {len(entries):,} images can be used; {skipped[0]}")

    def batch(self, entries: Sequence[Entry], target: Format, mirrored: bool, span: slice) -> Batch:
        pixels = np.empty((span.stop - span.start, *target.shape), target.dtype)
        records: list[tuple[int, int, float, float, str]] = []
        skipped: list[str] = []
        for index in range(span.start, span.stop):
            if decoded := self.one(entries[index], skipped):
                image = decoded.pixels[:, ::-1] if mirrored else decoded.pixels
                if image.shape != target.shape or image.dtype != target.dtype:
                    _require_holds(target, image, entries[index].id)
                pixels[len(records)] = converted(image, target.dtype)
                records.append((index, _pixel_hash(image), 0, decoded.cut, image.dtype.char))
        pixels, facts = pixels[: len(records)], np.array(records, FACTS)
        facts["peak"] = image_peaks(pixels) if records else 0
        return Batch(pixels, facts, skipped)


def _require_holds(target: Format, image: Array, name: str) -> None:
    both = f"{target.example} is {describe(target.shape)} and {name} is {describe(image.shape)}"
    if image.shape[:2] != target.shape[:2]:
        raise CnnpipeError(f"{both}; give --size to bring all the images to one size")
    if image.shape != target.shape and {image.shape[2], target.shape[2]} != {1, 3}:
        raise CnnpipeError(f"{both}; all the images need the same number of channels")
    dtype = common_dtype(target.dtype, image.dtype)
    if dtype is None:
        raise CnnpipeError(
            f"{name} holds {image.dtype} values and the images before it {target.dtype}; save all in one type"
        )
    if image.shape > target.shape:
        raise NeedsWiderFormat(Format(image.shape, dtype, name))
    if dtype != target.dtype:
        raise NeedsWiderFormat(target._replace(dtype=dtype))


def _pixel_hash(image: Array) -> int:
    content = image.tobytes()
    if content.startswith(memoryview(content)[image.shape[2] * image.itemsize :]):
        return FLAT_IMAGE
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")
