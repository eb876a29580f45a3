"""Writes a map of classes, probabilities or numbers as a tiled GeoTIFF with overviews, or as a PNG."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, ceil_div, pieces, whole
from cnnpipe.core.scenes import thinned
from cnnpipe.formats.scenes.georeference import NOWHERE, Georeference
from cnnpipe.formats.scenes.legend import Legend

TILE = 512
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_CLASS_ITEM, _NOTES = "CLASS_", "cnnpipe"
_MOST_CLASSIC_BYTES = 2**31  # Half of a classic TIFF's limit, which leaves room for the overviews.


class Map(NamedTuple):
    values: Maps  # Integers are the legend's. Floats have a band for each of its classes, and are NaN where missing.
    notes: dict[str, Any]  # The `classes`, the `source` and its `level`, and the `content_hash`.
    georeference: Georeference = NOWHERE

    @property
    def legend(self) -> Legend | None:
        """None for a map of a numeric target."""
        return self.notes["classes"] and Legend.of(self.notes["classes"])

    @property
    def description(self) -> str:
        """The notes, with a hash that vouches for them."""
        return json.dumps({_NOTES: self.notes, "hash": hash_of(self.notes)})


def write_tiff(path: Path, result: Map, threads: int) -> None:
    import tifffile

    values, legend, georeference = result.values, result.legend, result.georeference
    dtype = values.read(whole((1, 1, 1, 1))).dtype
    options: dict[str, Any] = {"photometric": "minisblack", "planarconfig": "contig" if values.shape[3] > 1 else None}
    if legend and dtype.kind == "u":
        options = {"photometric": "palette", "colormap": legend.colour_table().T.astype(np.uint16) * 257}
    options |= {"dtype": dtype, "tile": (TILE, TILE), "compression": "zlib", "compressionargs": {"level": 1}}
    options |= {"metadata": None, "software": "cnnpipe", "maxworkers": threads, "buffersize": 2**24}
    missing = (_GDAL_NODATA, "s", 0, str(legend.missing) if legend and dtype.kind != "f" else "nan", True)
    tags = [*georeference.for_tifffile(), missing]
    if legend:
        tags.append((_GDAL_METADATA, "s", 0, _class_notes(legend, one_band_each=dtype.kind == "f"), True))

    n_overviews = max(1, math.ceil(math.log2(max(values.shape[1:3]) / TILE)))
    of_finest = {"extratags": tags, "description": result.description}
    with tifffile.TiffWriter(path, bigtiff=math.prod(values.shape) * dtype.itemsize > _MOST_CLASSIC_BYTES) as file:
        for level in range(1 + n_overviews):
            shown = thinned(values, 2**level)
            shape = shown.shape[1:] if values.shape[3] > 1 else shown.shape[1:3]
            own = {"subfiletype": 1, "extratags": [missing]} if level else of_finest
            file.write(_tiles(shown), shape=shape, **options, **own)


def _tiles(values: Maps) -> Iterator[Array]:
    """Several are read at once, so that each stored block is read once."""
    width = TILE * ceil_div((values.chunks or values.shape)[2], TILE)
    for region in pieces(whole(values.shape), (1, TILE, width, values.shape[3])):
        strip = values.read(region)[0]
        for left in range(0, strip.shape[1], TILE):
            yield strip[:, left : left + TILE]


def _class_notes(legend: Legend, one_band_each: bool) -> bytes:
    root = ElementTree.Element("GDALMetadata")
    for band, (value, name) in enumerate(zip(legend.values.tolist(), legend.classes, strict=True)):
        as_band = {"name": "DESCRIPTION", "sample": str(band), "role": "description"}
        item = ElementTree.SubElement(root, "Item", as_band if one_band_each else {"name": f"{_CLASS_ITEM}{value}"})
        item.text = name
    return bytes(ElementTree.tostring(root))


def write_png(path: Path, result: Map) -> None:
    """Like the masks: their colours if they were painted in colours, and else plain numbers."""
    from PIL import Image, PngImagePlugin

    numbers, legend = result.values.read_all()[0, ..., 0], result.legend
    assert legend
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Description", result.description)
    is_missing = numbers == legend.missing
    if legend.is_of_colours:
        opacity = [np.where(is_missing, 0, 255).astype(np.uint8)] if is_missing.any() else []
        picture, transparent = Image.fromarray(np.dstack([legend.colour_table()[numbers], *opacity])), None
    else:
        picture, transparent = Image.fromarray(numbers), legend.missing if is_missing.any() else None
    picture.save(path, "PNG", pnginfo=notes, transparency=transparent, compress_level=3)


def read_notes(path: Path) -> dict[str, Any]:
    """Empty unless `segment` wrote the file."""
    with contextlib.suppress(Exception):  # Other people's files fail in every way.
        stored = json.loads(_read_description(path))
        if hash_of(stored[_NOTES]) == stored["hash"]:
            return dict(stored[_NOTES])
    return {}


def _read_description(path: Path) -> str:
    import tifffile
    from PIL import Image

    if path.suffix.lower() == ".png":
        with Image.open(path, formats=["PNG"]) as picture:
            return str(picture.info["Description"])
    with tifffile.TiffFile(path) as file:
        return str(file.pages.first.description)
