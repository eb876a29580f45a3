"""One image of any size, as its file stores it. TIFF, Zarr and .npy are read by windows, and the others whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cnnpipe.core.regions import Array, Region, Shape, describe
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays import variables
from cnnpipe.formats.arrays.axes import choose_layout, in_usual_order, usual_sizes
from cnnpipe.formats.arrays.zarr_stores import is_zarr, open_zarr
from cnnpipe.formats.entries import Variable, reading, require_exists
from cnnpipe.formats.images.declared import AS_STORED, Declared
from cnnpipe.formats.images.pictures import open_picture
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.scenes.georeference import NOWHERE, Georeference
from cnnpipe.formats.scenes.world_files import read_place_beside

if TYPE_CHECKING:
    from cnnpipe.formats.images.tiffs import TiffImage

MOST_SIDE = 2**20
_ARRAY = Path("the array")


@dataclass(frozen=True)
class Raster:
    """A window is (rows, columns)."""

    name: str
    shape: Shape  # (row, column, band)
    select: Callable[[Region], Array]
    declared: Declared = AS_STORED
    select_validity: Callable[[Region], Array] | None = None  # The file's own mask.
    georeference: Georeference = NOWHERE
    reduction: tuple[float, float] = (1.0, 1.0)  # How many pixels of the finest level one pixel spans.
    held_bytes: int = 0  # The most that it keeps decoded.
    n_levels: int = 1

    def __post_init__(self) -> None:
        if not 0 < min(self.shape) <= max(self.shape) <= MOST_SIDE:
            raise CnnpipeError(f"{self.name} claims a size of {describe(self.shape)}; a side is 1 to {MOST_SIDE:,}")

    @classmethod
    def of(cls, image: StoredImage) -> Raster:
        validity = None if image.is_valid is None else image.is_valid.__getitem__
        return cls(
            image.name,
            image.values.shape,
            image.values.__getitem__,
            image.declared,
            validity,
            held_bytes=3 * image.values.nbytes,
        )

    def read(self, window: Region) -> StoredImage:
        with reading(self.name, "an image"):
            values = self.select(window)
            is_valid = self.select_validity(window).reshape(values.shape[:2]) if self.select_validity else None
        if values.dtype.kind not in "buif":
            raise CnnpipeError(f"{self.name} holds {values.dtype} values, which are not real numbers")
        return StoredImage(self.name, values, self.declared, is_valid)


def open_raster(path: Path, level: int = 0, layout: str | None = None) -> Raster:
    """`level` counts a pyramid's levels from the finest."""
    require_exists(path)
    with reading(path, "an image"):
        if is_zarr(path):
            return _open_zarr(path, level, layout)
        with path.open("rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        if is_tiff and (raster := _open_tiff(str(path), level, layout)):
            return raster
    _require_level(path, level, 1)
    if path.suffix.lower() in variables.SUFFIXES:
        return _from_variable(_only_image(path, list(variables.open_variables(path).values())), layout)
    return replace(Raster.of(open_picture(str(path), layout)), georeference=read_place_beside(path))


def _require_level(path: object, level: int, n_levels: int) -> None:
    if level >= n_levels:
        levels = "is no pyramid" if n_levels == 1 else f"has only the levels 0 to {n_levels - 1}"
        raise CnnpipeError(f"{path} {levels}, so it has no level {level}; choose a lower --level")


def _open_tiff(path: str, level: int, layout: str | None) -> Raster | None:
    """None for the rare kinds that can only be decoded whole."""
    from cnnpipe.formats.images.tiffs import open_tiff
    from cnnpipe.formats.scenes.tiff_windows import TiffWindows

    with open_tiff(path, layout) as tiff:
        if not _has_windows(tiff):
            return None
        _require_level(path, level, n_levels := len(tiff.parts[0].levels))
        pages = [page for part in tiff.parts for page in part.levels[level].pages]
        windows = TiffWindows(path, pages, *tiff.declared.markers[:1])
        masks = tiff.mask.levels if tiff.mask else []
        mask = next((series for series in masks if series.shape == windows.shape[:2]), None)
        validity: Callable[[Region], Array] | None = TiffWindows(path, list(mask.pages)).read if mask else None
        if (beside := Path(f"{path}.msk")).exists() and not mask and not level:
            validity = open_raster(beside).select
        reduction = tiff.shape[0] / windows.shape[0], tiff.shape[1] / windows.shape[1]
        place = Georeference.of(tiff.parts[0].keyframe.tags)
        if not place.is_placed:
            place = Georeference(read_place_beside(Path(path)).tags | place.tags)
        return Raster(
            path,
            windows.shape,
            windows.read,
            tiff.declared,
            validity,
            place.coarser(*reduction),
            reduction,
            windows.held_bytes,
            n_levels,
        )


def _has_windows(tiff: TiffImage) -> bool:
    """Whether its pages hold the image's own rows and columns, upright."""
    page = tiff.parts[0].keyframe
    n_samples = sum(len(part.pages) for part in tiff.parts) * page.samplesperpixel
    is_plain = not tiff.needs_pillow or page.bitspersample == 1
    return is_plain and tiff.orientation == 1 and tiff.shape == (page.imagelength, page.imagewidth, n_samples)


def _open_zarr(path: Path, level: int, layout: str | None) -> Raster:
    finest = _only_image(path, open_zarr(path))
    levels = [finest, *finest.coarser_levels]
    _require_level(path, level, len(levels))
    full, chosen = _from_variable(finest, layout), _from_variable(levels[level], layout)
    reduction = full.shape[0] / chosen.shape[0], full.shape[1] / chosen.shape[1]
    return replace(chosen, reduction=reduction, n_levels=len(levels))


def _only_image(path: Path, found: list[Variable]) -> Variable:
    images = [variable for variable in found if len(variable.shape) >= 2]
    if len(images) != 1:
        raise CnnpipeError(f"{path} holds {len(images)} arrays that could be a scene; save the one alone")
    return images[0]


def from_array(array: Array, layout: str | None = None) -> Raster:
    """Where a masked array lacks any band, the pixel is missing."""
    raster = _from_variable(Variable.of(_ARRAY, "array", np.ma.getdata(array)), layout)
    if not np.ma.is_masked(array):
        return raster
    holes = _from_variable(Variable.of(_ARRAY, "array", np.ma.getmaskarray(array)), layout)
    return replace(raster, select_validity=lambda window: ~np.asarray(holes.select(window).any(axis=2)))


def _from_variable(variable: Variable, layout: str | None = None) -> Raster:
    """An array of one image. Where nothing names its axes, the bands come last unless they are plainly first."""
    shape = variable.shape
    if layout is None and len(shape) == 2:
        layout = "hw"
    elif layout is None and len(shape) == 3 and not any(variable.dimensions):
        layout = "chw" if shape[0] < min(shape[1:]) and shape[2] > 4 else "hwc"
    layout = choose_layout(variable, layout, n_labels=None)
    layout = layout if "c" in layout else layout.replace("n", "c")  # Such as the dates of one place.
    n_images, *image_shape = usual_sizes(layout, shape)
    if "h" not in layout or n_images > 1:
        raise CnnpipeError(f"{variable.path} is a stack of {describe(shape)}; save each scene as a file of its own")

    def select(window: Region) -> Array:
        spans = {"h": window[0], "w": window[1]}
        values = variable.read(tuple(spans.get(axis, slice(None)) for axis in layout))
        return in_usual_order(values, layout).squeeze(axis=0)

    return Raster(str(variable.path), tuple(image_shape), select, variable.declared)
