"""Grids of filters (feature, row, column, channel), each at its own contrast and with zero as mid-grey."""

import numpy as np
from PIL import Image

from cnnpipe.core.regions import Array, describe
from cnnpipe.plots import pages, sheets
from cnnpipe.plots.bands import Bands

_MOST_FILTERS = 4096
_SIDE = 40


def _grid(filters: Array) -> Image.Image:
    tiles = []
    for weights in filters[:_MOST_FILTERS]:
        limit = float(np.abs(weights).max()) or 1.0
        tiles.append(sheets.tile(sheets.stretched(weights, -limit, limit), _SIDE))
    return sheets.sheet(tiles)


def _title(filters: Array) -> str:
    which = f"The first {_MOST_FILTERS:,} of " if len(filters) > _MOST_FILTERS else ""
    return f"{which}{len(filters):,} filter{'s' * (len(filters) > 1)} of {describe(filters.shape[1:])}"


def of_images(filters: Array, bands: Bands, patterns: Array | None = None) -> Image.Image:
    """Whitening many bands magnifies their noise, so such filters are drawn by their `patterns`, if there are any."""
    if not (note := bands.describe(filters.shape[1:])):
        return pages.arranged([_grid(filters)], [(0, 0)], sheets.GAP)
    if patterns is None or filters.shape[3] <= 3:
        return pages.page(_grid(filters[..., bands.channels]), _title(filters), note)
    undone = "Each is drawn as the pattern that it matches, with the whitening undone."
    return pages.page(_grid(patterns[..., bands.channels]), _title(filters), f"{note} {undone}")


def of_maps(filters: Array) -> Image.Image:
    """A later layer's channels are no colours."""
    strongest = np.square(filters).sum(axis=(1, 2)).argmax(axis=1)
    planes = np.take_along_axis(filters, strongest[:, None, None, None], axis=3)
    note = "Each filter's weights on its strongest input map: light is positive, and dark negative."
    return pages.page(_grid(planes), _title(filters), note)
