"""Settles how many bands a data set's images have, and so whether a fourth band is alpha or infrared."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnnpipe.errors import BadImageError
from cnnpipe.formats.entries import Entry, reading
from cnnpipe.formats.images.pictures import TIFF_SUFFIXES
from cnnpipe.formats.images.stored import StoredImage, usual_band_count

_MOST_VOTERS = 32


class BandCount(NamedTuple):
    n_bands: int | None = None  # None where nothing depends on it.
    has_alpha: bool = False  # Whether a fourth band that could have been infrared was found to be alpha.


def count_bands(entries: Sequence[Entry], chooses_bands: bool) -> BandCount:
    """From a few images outside the test split, evenly spread."""
    voters = [entry for entry in entries if entry.split != "test"] or entries
    tiffs = _spread([entry for entry in voters if entry.id.lower().endswith(TIFF_SUFFIXES)])
    if with_four := [entry for entry in tiffs if _has_four_bands(entry)]:
        n_bands = usual_band_count(_opened(with_four))
        return BandCount(n_bands, has_alpha=n_bands == 3)
    return BandCount(usual_band_count(_opened(_spread(voters))) if chooses_bands else None)


def _spread(entries: Sequence[Entry]) -> Sequence[Entry]:
    return entries[:: 1 + (len(entries) - 1) // _MOST_VOTERS] if entries else []


def _has_four_bands(entry: Entry) -> bool:
    from cnnpipe.formats.images.tiffs import open_tiff

    path = str(entry.key)
    with contextlib.suppress(BadImageError), reading(path, "an image", BadImageError), open_tiff(path, "hwc") as tiff:
        return tiff.shape[2] == 4 and not tiff.needs_pillow
    return False


def _opened(entries: Sequence[Entry]) -> Iterator[StoredImage]:
    for entry in entries:
        with contextlib.suppress(BadImageError):  # It is reported or skipped when it is loaded.
            yield entry.open()
