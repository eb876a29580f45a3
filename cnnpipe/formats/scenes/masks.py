"""A mask: one number a pixel, from a raster of integers, whole floats, a palette or colours, or from shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cnnpipe.core.regions import Array, Region, describe
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import reading
from cnnpipe.formats.images.declared import Declared
from cnnpipe.formats.images.pictures import JPEG_SUFFIXES
from cnnpipe.formats.images.pixels import opaque_level
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.scenes.rasters import Raster, open_raster

SHAPE_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg")
NO_LABEL = -(2**31)
REMEDY = "save it as PNG or TIFF with one exact value a class, drawn without anti-aliasing, or threshold it"


@dataclass(frozen=True)
class Mask:
    name: str
    read: Callable[[Region], Array]  # int32 numbers for a window (rows, columns), or NO_LABEL.
    is_colour: bool = False  # The numbers are 0xRRGGBB.
    palette: Array | None = None  # (number, colour)
    class_names: Sequence[str] = ()  # What the numbers stand for, if they come from shapes.

    def colour_of(self, number: int) -> int:
        """As 0xRRGGBB. A plain number is a grey."""
        if self.palette is not None:
            return int(_packed(self.palette.take(number, axis=0, mode="clip")))
        return number if self.is_colour else number * 0x010101


def open_raster_mask(path: Path, scene: Raster) -> Mask:
    if path.suffix.lower() in JPEG_SUFFIXES:
        raise CnnpipeError(f"{path} is a JPEG, which blurs a mask into hundreds of values; {REMEDY}")
    raster = _open_with_palette(path) or open_raster(path)
    if raster.shape[:2] != scene.shape[:2]:
        raise CnnpipeError(
            f"the mask {path} is {describe(raster.shape[:2])} and {scene.name} is {describe(scene.shape[:2])}; "
            "give a mask of the scene's size"
        )
    if raster.georeference.lies_apart_from(scene.georeference, scene.shape):
        raise CnnpipeError(f"the mask {path} lies elsewhere than {scene.name}; warp it onto the scene's grid")
    has_alpha = raster.declared.alpha is not None
    n_bands = raster.shape[2] - has_alpha
    if n_bands not in (1, 3):
        raise CnnpipeError(f"the mask {path} has {n_bands} bands; give one band of class numbers, or colours")
    return Mask(str(path), lambda window: _numbers(raster.read(window)), n_bands == 3, raster.declared.palette)


def _open_with_palette(path: Path) -> Raster | None:
    """A picture is read as its colours, and a mask needs the numbers behind them."""
    if path.suffix.lower() not in (".png", ".gif", ".bmp") or not path.is_file():
        return None
    with reading(path, "a mask"), Image.open(path, formats=("PNG", "GIF", "BMP")) as picture:
        if picture.mode != "P":
            return None
        palette = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
        is_valid = np.asarray(picture.convert("RGBA"))[..., 3] > 127
        return Raster.of(StoredImage(str(path), np.asarray(picture)[..., None], Declared(palette=palette), is_valid))


def _numbers(window: StoredImage) -> Array:
    values, declared = window.values, window.declared
    is_blank = np.zeros(values.shape[:2], bool) if window.is_valid is None else window.is_valid == 0
    if declared.alpha:
        values, alpha = values[..., :-1], values[..., -1]
        is_blank |= alpha <= opaque_level(alpha) / 2
    for marker in declared.markers:
        is_blank |= (values == marker).all(axis=2)
    if values.dtype.kind == "f":
        is_blank |= np.isnan(values).any(axis=2)
        values = np.where(is_blank[..., None], 0, values)
        if (values != np.rint(values)).any():
            raise CnnpipeError(f"the mask {window.name} holds fractions, which are no classes; {REMEDY}")
    if values.dtype.itemsize > 2 and np.abs(values[~is_blank]).max(initial=0) >= 2**31:
        raise CnnpipeError(f"the mask {window.name} holds numbers past two billion; mark them as its nodata value")
    if values.shape[2] == 3 and values.dtype != np.uint8:
        raise CnnpipeError(f"the mask {window.name} has three {values.dtype} bands; give one, or 8-bit colours")
    numbers = _packed(values) if values.shape[2] == 3 else values[..., 0].astype(np.int32)
    numbers[is_blank] = NO_LABEL
    return numbers


def _packed(colours: Array) -> Array:
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.asarray(red << 16 | green << 8 | blue)
