"""A raster seen through a loading: a scene as lazy maps, with the pixels that it lacks."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.ranges import magnitudes_of
from cnnpipe.core.regions import Array, Region, shape_of
from cnnpipe.errors import about
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.scenes.rasters import Raster

_GLIMPSES, _GLIMPSE_VALUES = 4, 2**16  # Along each side of a scene, and in each.


class Window(NamedTuple):
    values: Array  # (row, column, channel)
    missing: Array | None  # (row, column), or None where nothing is missing.


def glimpse(raster: Raster) -> StoredImage:
    """Small windows from all over a scene, one below the other. They tell its units without reading it."""
    side = max(8, math.isqrt(_GLIMPSE_VALUES // raster.shape[2]))

    def spans(length: int) -> list[slice]:
        size = min(side, length)
        starts = (np.arange(_GLIMPSES) + 0.5) / _GLIMPSES * (length - size)
        return [slice(start, start + size) for start in np.unique(starts.astype(int)).tolist()]

    parts = [raster.read((rows, columns)) for rows in spans(raster.shape[0]) for columns in spans(raster.shape[1])]
    validity = [part.is_valid for part in parts if part.is_valid is not None]
    values = np.concatenate([part.values for part in parts])
    return parts[0]._replace(values=values, is_valid=np.concatenate(validity) if validity else None)


def decoded(stored: StoredImage, choices: Choices) -> Window:
    """A pixel is missing if any band is, if it is transparent, or if it is not a number. It holds zeros then."""
    with about(stored.name):
        values, marked = stored.declared.decode(stored.values, choices, stored.is_valid)
    holes = [] if marked is None else [marked.any(axis=2)]
    if stored.declared.has_alpha(stored.values.shape[2], choices):
        holes.append(stored.values[..., -1] == 0)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        holes.append(~np.isfinite(values).all(axis=2))
    if not any(hole.any() for hole in holes):
        return Window(values, None)
    missing = np.logical_or.reduce(holes)
    return Window(np.where(missing[..., None], np.zeros((), values.dtype), values), missing)


@dataclass(frozen=True)
class Scene:
    raster: Raster
    loading: Loading

    @functools.cached_property
    def choices(self) -> Choices:
        """As for whole images, infrared that is tagged as alpha stays a band unless the training scenes had alpha."""
        loading = self.loading
        may_be_infrared = self.raster.declared.alpha_is_doubtful and not loading.has_alpha
        is_infrared = may_be_infrared and glimpse(self.raster).band_count == 4
        return Choices(loading.bands, 4 if is_infrared else loading.source_bands, loading.marker)

    def read(self, window: Region) -> Window:
        """In the loading's units, with its fill where pixels are missing."""
        return self._loaded(self.raster.read(window))

    def _loaded(self, stored: StoredImage) -> Window:
        values, missing = decoded(stored, self.choices)
        sized = replace(self.loading, shape=(*values.shape[:2], self.loading.shape[2]))
        values = sized.apply(sized.prepare(values, stored.name), stored.name)
        if missing is not None and self.loading.fill:
            values = np.where(missing[..., None], rounded(np.array(self.loading.fill), values.dtype), values)
        return Window(values, missing)

    @property
    def maps(self) -> Maps:
        shape = 1, *self.raster.shape[:2], self.loading.shape[2]
        return Maps(
            shape, lambda region: self.read(region[1:3]).values[None, ..., region[3]], 1 / self.loading.full_scale
        )

    @property
    def missing(self) -> Maps:
        def read(region: Region) -> Array:
            missing = self.read(region[1:3]).missing
            return np.zeros(shape_of(region), bool) if missing is None else missing[None, ..., None]

        return Maps((1, *self.raster.shape[:2], 1), read)

    def sample(self) -> Array:
        """(pixel, channel): some of those that are not missing."""
        values, missing = self._loaded(glimpse(self.raster))
        return values.reshape(-1, values.shape[2]) if missing is None else values[~missing]

    @property
    def own_dtype(self) -> str:
        return first_pixel(self.raster, self.choices).dtype.name

    def require_usual_range(self) -> None:
        magnitudes = magnitudes_of_sample(self.sample())
        self.loading.check(magnitudes[None], np.array([self.own_dtype]), np.array([self.raster.name]))


def first_pixel(raster: Raster, choices: Choices) -> Array:
    return decoded(raster.read((slice(0, 1), slice(0, 1))), choices).values


def magnitudes_of_sample(sample: Array) -> Array:
    return np.asarray(magnitudes_of(sample[None])[0] if len(sample) else np.zeros(2))
