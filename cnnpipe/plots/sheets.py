"""Tiles, and the sheets that are made of them. Drawn with Pillow alone."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cnnpipe.core.regions import Array, spans
from cnnpipe.plots import pages

GAP = 3
_LEAST_CAPTION_WIDTH = 96
_TRACE_SIZE = 96, 40
_TRACE_COLOURS = "#1f4e9c", "#c2410c", "#15803d"


def stretched(values: Array, low: float | None = None, high: float | None = None) -> Array:
    """Values between `low` and `high`, by default their own extremes, brought to 0..1."""
    low, high = float(values.min()) if low is None else low, float(values.max()) if high is None else high
    return np.clip((values.astype(np.float64) - low) / ((high - low) or 1), 0, 1)


def is_signal(shape: Sequence[int]) -> bool:
    """Whether values of this (row, column, channel) are drawn as a trace."""
    return shape[0] == 1 and shape[1] > 1


def coloured(values: Array) -> Image.Image:
    """Values (row, column, channel) in 0..1. One channel is grey, and two are magenta and green."""
    colours = values[..., np.arange(3) % values.shape[2]]
    return Image.fromarray(np.rint(255 * colours).astype(np.uint8))


def tile(values: Array, side: int) -> Image.Image:
    """Values (row, column, channel) in 0..1, about `side` pixels long."""
    if is_signal(values.shape):
        return _trace(values[0], (max(side, _TRACE_SIZE[0]), max(side // 3, _TRACE_SIZE[1])))
    picture = coloured(values)
    zoom = side / max(picture.size)
    is_blocky = zoom >= 2  # Then each value is a square of whole pixels.
    zoom = math.floor(zoom) if is_blocky else zoom
    size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
    return picture.resize(size, Image.Resampling.NEAREST if is_blocky else Image.Resampling.LANCZOS)


def blank_tile(words: str, size: tuple[int, int]) -> Image.Image:
    picture = Image.new("RGB", size, "#f0f0f0")
    ImageDraw.Draw(picture).text((size[0] / 2, size[1] / 2), words, pages.FAINT_INK, pages.font(13), "mm")
    return picture


def _trace(values: Array, size: tuple[int, int]) -> Image.Image:
    picture = Image.new("RGB", size, "#f0f0f0")
    across = np.linspace(0, size[0] - 1, len(values))
    for channel, colour in zip(values.T, _TRACE_COLOURS, strict=False):
        points = np.column_stack([across, (1 - channel) * (size[1] - 1)])
        ImageDraw.Draw(picture).line(points.ravel().tolist(), colour)
    return picture


def captioned(picture: Image.Image, *lines: str, detail: str = "") -> Image.Image:
    """Captions are wrapped, and never cut."""
    width = max(picture.width, _LEAST_CAPTION_WIDTH)
    captions = [pages.text(line, width, 12) for line in lines]
    details = [pages.text(detail, width, 11, pages.FAINT_INK)] if detail else []
    return pages.stacked(picture, pages.stacked(*captions, *details), gap=2)


def sheet(tiles: Sequence[Image.Image], n_across: int | None = None, gap: int = GAP) -> Image.Image:
    """In rows. By default the sheet is about square."""
    width = max(part.width for part in tiles)
    n_across = n_across or math.ceil(math.sqrt(len(tiles) * (tiles[0].height + gap) / (width + gap)))
    heights = [max(part.height for part in tiles[row]) for row in spans(len(tiles), n_across)]
    grid = itertools.product(pages.starts(heights, gap), pages.starts([width] * n_across, gap))
    return pages.arranged(tiles, [(left, top) for top, left in grid][: len(tiles)])
