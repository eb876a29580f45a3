"""How raw images become maps: one size, one channel count, one type and one range of values."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.ranges import ValueRange, full_scale
from cnnpipe.core.regions import Array, Shape, Size, describe
from cnnpipe.core.settings import Fit, LoadingSettings
from cnnpipe.core.sizes import fitted
from cnnpipe.errors import BadImageError, CnnpipeError, SettingError

_LUMINANCE = np.array([0.299, 0.587, 0.114])


class Prepared(NamedTuple):
    """An image at the loading's size, with its own channels and type."""

    pixels: Array
    source_size: Size
    cut: float = 0.0  # The share of the image that cropping took.

    @property
    def shrink(self) -> float:
        """How many times longer its sides were."""
        return math.sqrt(math.prod(self.source_size) / math.prod(self.pixels.shape[:2]))


@dataclass(frozen=True)
class Loading:
    """It starts from one image, widens to hold the others, and is then fitted to them all."""

    shape: Shape  # (row, column, channel)
    dtype: str
    fit: Fit | None  # None if the images were not resized.
    nodata: str | None  # A number as text, since JSON has no NaN.
    full_scale: float  # The stored value that means 1.
    value_range: ValueRange = field(default_factory=ValueRange)
    most_shrink: float = 0.0  # Of any training image. Zero if unknown.
    bands: tuple[int, ...] = ()  # Those chosen from each source image, counted from 1. Empty for all.
    band_count: int | None = None  # How many there were to choose from.
    has_alpha: bool = False  # Whether the sources' fourth band, which could have been infrared, is alpha.
    level: int = 0  # Of the scenes' pyramids.
    ignored: str = ""  # The value that meant "no label" in the scenes' masks, if one was named.
    fill: tuple[float, ...] = ()  # What a scene's missing pixels become, as stored. Empty for whole images.

    @property
    def is_of_scenes(self) -> bool:
        """Then its shape is that of one pixel."""
        return bool(self.fill)

    @property
    def marker(self) -> float | None:
        """`nodata` as a number."""
        return None if self.nodata is None else float(self.nodata)

    @property
    def source_bands(self) -> int:
        return self.band_count or self.shape[2]

    @classmethod
    def start(cls, pixels: Array, name: str, settings: LoadingSettings) -> Loading:
        image = _cleaned(pixels, name)
        shape = *(settings.size or image.shape[:2]), image.shape[2]
        nodata = None if settings.nodata is None else str(settings.nodata)
        return cls(shape, image.dtype.name, settings.fit, nodata, full_scale(image.dtype))

    def prepare(self, pixels: Array, name: str) -> Prepared:
        image = _cleaned(pixels, name)
        size, wanted = (image.shape[0], image.shape[1]), (self.shape[0], self.shape[1])
        if size == wanted:
            return Prepared(image, size)
        resized, cut = fitted(image, wanted, self.fit or "crop")
        return Prepared(resized, size, cut)

    def widened(self, image: Prepared, name: str, example: str) -> Loading:
        """The loading that also holds this image without loss: itself, or one with colour or more bits."""
        shape, dtype = image.pixels.shape, image.pixels.dtype
        is_resized = image.source_size != self.shape[:2]
        if shape == self.shape and dtype == self.dtype and (self.fit or not is_resized):
            return self
        both = f"{example} is {describe(self.shape)} and {name} is {describe((*image.source_size, shape[2]))}"
        if is_resized and not self.fit:
            raise SettingError(f"{both}; give `size` to bring all the images to one size")
        if not _are_convertible(shape[2], self.shape[2]):
            raise SettingError(f"{both}; all the images need the same number of channels, or `bands` to choose some")
        if dtype != self.dtype and not (_has_known_scale(dtype) and _has_known_scale(np.dtype(self.dtype))):
            raise CnnpipeError(
                f"{name} holds {dtype} values and the images before it {self.dtype}; save all in one type"
            )
        common = np.result_type(dtype, self.dtype)
        return replace(self, shape=max(shape, self.shape), dtype=common.name, full_scale=full_scale(common))

    def apply(self, image: Prepared, name: str) -> Array:
        """The image with this loading's channels, in its units. The type is its own too, unless that would round."""
        pixels, n_channels = image.pixels, self.shape[2]
        if pixels.shape[2] != n_channels:
            if not _are_convertible(pixels.shape[2], n_channels):
                raise CnnpipeError(
                    f"{name} has {pixels.shape[2]} channels and the training images had {n_channels}; "
                    "give images like the training ones"
                )
            grey = pixels if n_channels == 3 else rounded(pixels @ _LUMINANCE[:, None], pixels.dtype)
            pixels = np.broadcast_to(grey, self.shape)
        if pixels.dtype == self.dtype:
            return pixels
        stored = np.dtype(self.dtype)
        # Integers of no fixed scale are taken to count as the training images did.
        is_scaled = pixels.dtype.kind == "f" or (_has_known_scale(pixels.dtype) and _has_known_scale(stored))
        values: Array = pixels * np.float64(self.full_scale / full_scale(pixels.dtype) if is_scaled else 1)
        return rounded(values, stored) if np.can_cast(pixels.dtype, stored) else values

    def fitted(self, magnitudes: Array, dtypes: Array, most_shrink: float, any_range: bool) -> Loading:
        """To the stored magnitudes of the images that may teach. Images that `check` would refuse are left out."""
        scale = full_scale(np.dtype(self.dtype), magnitudes[:, 0].max())
        scaled = magnitudes / scale
        usual = scaled[~ValueRange.of_most(scaled, self.dtype).strays(scaled, dtypes)]
        value_range = ValueRange() if any_range else ValueRange.of(usual, self.dtype)
        return replace(self, full_scale=scale, value_range=value_range, most_shrink=most_shrink)

    def check(self, magnitudes: Array, dtypes: Array, names: Array) -> None:
        """Refuse the first image that is in other units. `magnitudes` are as stored; `dtypes` are the images' own."""
        self.value_range.require(magnitudes / self.full_scale, dtypes, names, "the training images")

    def describe(self) -> str:
        bands = f" of bands {','.join(map(str, self.bands))}" if self.bands else ""
        if self.is_of_scenes:
            level = f", level {self.level}" if self.level else ""
            return f"scenes of {self.shape[2]} {self.dtype} channels{bands}{level}"
        fit = f" ({self.fit} to fit)" if self.fit else ""
        return f"{describe(self.shape)} {self.dtype} images{bands}{fit}"


def _cleaned(pixels: Array, name: str) -> Array:
    """Finite numbers, in a type that the kernels and the store take."""
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(255)
    elif pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float64 if pixels.itemsize > 4 else np.float32, copy=False)
    elif not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.name)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise BadImageError(f"{name} has NaN or infinite pixels (`nodata` nan fills NaN in)")
    return pixels


def _are_convertible(n_channels: int, other: int) -> bool:
    return n_channels == other or {n_channels, other} == {1, 3}


def _has_known_scale(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name in ("uint8", "uint16")
