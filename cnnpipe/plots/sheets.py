"""Pictures made of tiles, drawn with Pillow alone: filter grids and contact sheets."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cnnpipe.core.regions import Array

_GAP = 3
_CAPTION_HEIGHT = 16
_TRACE_SIZE = 96, 40


def stretched(values: Array, low: float | None = None, high: float | None = None) -> Array:
    """Values between `low` and `high`, by default their own extremes, brought to 0..1."""
    low, high = float(values.min()) if low is None else low, float(values.max()) if high is None else high
    return np.clip((values.astype(np.float64) - low) / ((high - low) or 1), 0, 1)


def tile(values: Array, side: int) -> Image.Image:
    """Values (row, column, channel) in 0..1, about `side` pixels long. One row is drawn as a trace."""
    if len(values) == 1 and values.shape[1] > 1:
        return _trace(values[0], (max(side, _TRACE_SIZE[0]), max(side // 3, _TRACE_SIZE[1])))
    colours = values if values.shape[2] == 3 else values[..., :3] if values.shape[2] > 3 else values[..., [0] * 3]
    picture = Image.fromarray(np.rint(255 * colours).astype(np.uint8))
    longest = max(picture.size)
    zoom = side // longest or side / longest
    size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX)


def _trace(values: Array, size: tuple[int, int]) -> Image.Image:
    picture = Image.new("RGB", size, "#f0f0f0")
    across = np.linspace(0, size[0] - 1, len(values))
    for channel, colour in zip(values.T, ("#1f4e9c", "#c2410c", "#15803d"), strict=False):
        ImageDraw.Draw(picture).line(np.column_stack([across, (1 - channel) * (size[1] - 1)]).ravel().tolist(), colour)
    return picture


def sheet(tiles: Sequence[Image.Image], captions: Sequence[str] = (), n_across: int | None = None) -> Image.Image:
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP + _CAPTION_HEIGHT * bool(captions)
    n_across = min(len(tiles), n_across or math.ceil(math.sqrt(len(tiles) * height / width)))
    picture = Image.new("RGB", (n_across * width + _GAP, math.ceil(len(tiles) / n_across) * height + _GAP), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(12)
    for index, part in enumerate(tiles):
        left, top = _GAP + index % n_across * width, _GAP + index // n_across * height
        picture.paste(part, (left, top))
        if captions:
            caption = " ".join(captions[index].split())[:60]
            while len(caption) > 3 and draw.textlength(caption, font) > part.width:
                caption = caption[:-3] + ".."
            draw.text((left, top + part.height + 1), caption, "black", font)
    return picture


def beside(left: Image.Image, right: Image.Image) -> Image.Image:
    picture = Image.new("RGB", (left.width + 4 * _GAP + right.width, max(left.height, right.height)), "white")
    picture.paste(left)
    picture.paste(right, (left.width + 4 * _GAP, 0))
    return picture


def filter_grid(filters: Array) -> Image.Image:
    """Each filter at its own contrast, with zero as mid-grey. Beyond three channels, its strongest is shown."""
    tiles = []
    for weights in filters:
        shown = weights if weights.shape[2] == 3 else weights[..., [np.square(weights).sum(axis=(0, 1)).argmax()]]
        limit = float(np.abs(shown).max()) or 1.0
        tiles.append(tile(stretched(shown, -limit, limit), 40))
    return sheet(tiles)
