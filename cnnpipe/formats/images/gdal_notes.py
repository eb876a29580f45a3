"""The scales, offsets and missing-value markers that GDAL keeps in a TIFF's tags, or in FILE.aux.xml beside it."""

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from cnnpipe.errors import BadImageError
from cnnpipe.formats.entries import reading


class Notes(NamedTuple):
    markers: tuple[float, ...]
    scale: tuple[float, ...]
    offset: tuple[float, ...]


def read_notes(path: str, tags: Any, n_bands: int) -> Notes:
    """As in GDAL, the file beside the image overrides its tags."""
    numbers: dict[tuple[str, int], float] = {}  # By what each is, and its band from 0.
    if nodata := tags.valueof("GDAL_NODATA", "").strip():
        numbers["nodatavalue", 0] = float(nodata.replace(",", "."))
    if 'role="scale"' in (metadata := tags.valueof("GDAL_METADATA", "")) or 'role="offset"' in metadata:
        for item in ElementTree.fromstring(metadata):
            if (role := item.get("role", "")) in ("scale", "offset"):
                numbers[role, int(item.get("sample", 0))] = float(item.text or "")
    if (beside := Path(f"{path}.aux.xml")).exists():
        with reading(beside, "GDAL's notes", BadImageError):
            bands = ElementTree.parse(beside).findall("PAMRasterBand")
        for band in bands:
            for note in band:
                if note.tag in ("NoDataValue", "Scale", "Offset"):
                    numbers[note.tag.lower(), int(band.get("band", 1)) - 1] = float(note.text or "")

    markers = {number for (role, _), number in numbers.items() if role == "nodatavalue"}
    scale = tuple(numbers.get(("scale", band), 1.0) for band in range(n_bands))
    offset = tuple(numbers.get(("offset", band), 0.0) for band in range(n_bands))
    return Notes(tuple(markers), scale, offset)
