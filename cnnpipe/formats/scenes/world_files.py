"""Where an image lies on the Earth, from the files beside it: a world file and its .prj, or GDAL's FILE.aux.xml."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.formats.entries import reading
from cnnpipe.formats.scenes.georeference import NOWHERE, Georeference


def world_files_of(image: Path) -> list[Path]:
    """The names that one may have. For a.png they are a.pgw, a.pngw and a.wld, in either case."""
    suffix = image.suffix.lower()
    suffixes = (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld") if suffix else ()
    return [image.with_suffix(spelling) for suffix in suffixes for spelling in (suffix, suffix.upper())]


def read_place_beside(image: Path) -> Georeference:
    """As in GDAL, its own notes come first."""
    transform, crs = _read_gdal_notes(Path(f"{image}.aux.xml"))
    if transform is None:
        transform = next(map(_read_world_file, filter(Path.is_file, world_files_of(image))), None)
    if transform is None:
        return NOWHERE
    if not crs and (projection := image.with_suffix(".prj")).is_file():
        with reading(projection, "a CRS"):
            crs = projection.read_text("utf-8-sig")
    with reading(image, "an image with a place"):
        return Georeference.from_transform(transform, " ".join(crs.split()))


def _read_gdal_notes(path: Path) -> tuple[Array | None, str]:
    if not path.is_file():
        return None, ""
    with reading(path, "GDAL's notes"):
        notes = ElementTree.parse(path)
        text = notes.findtext("GeoTransform")
        transform = _six_numbers(text.split(",")).reshape(2, 3)[:, [1, 2, 0]] if text else None
    return transform, notes.findtext("SRS", "")


def _read_world_file(path: Path) -> Array:
    """Its last two numbers are the first pixel's centre."""
    with reading(path, "a world file"):
        transform = _six_numbers(path.read_text("utf-8-sig").replace(",", ".").split()[:6]).reshape(3, 2).T
    return np.asarray(transform @ [[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


def _six_numbers(words: list[str]) -> Array:
    numbers = np.array(words, float)
    if len(numbers) != 6 or not np.isfinite(numbers).all():
        raise ValueError("a place takes six finite numbers; mend the file, or move it away")
    return numbers
