"""Pictures of convolved and pooled maps. Drawn with Pillow alone."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cnnpipe.core.regions import Array, ceil_div
from cnnpipe.plots import pages, sheets

_RISING = np.array([(15, 10, 50), (95, 35, 125), (200, 65, 95), (248, 150, 60), (252, 245, 180)]) / 255
_DIVERGING = np.array([(25, 75, 150), (130, 175, 215), (250, 250, 250), (240, 155, 120), (165, 25, 40)]) / 255
_WIDTH = 936
_FEW_CELLS = 25
_NAMES_WIDTH, _BARS_HEIGHT, _ROWS_HEIGHT = 150, 130, 480
_MOST_DEVIATIONS = 2.5
_MOST_TICKS = 16


def _in_palette(shares: Array, palette: Array) -> Array:
    stops = np.linspace(0, 1, len(palette))
    return np.stack([np.interp(shares, stops, levels) for levels in palette.T], axis=-1)


def _cells(shares: Array, palette: Array, size: tuple[int, int]) -> Image.Image:
    return sheets.coloured(_in_palette(shares, palette)).resize(size, Image.Resampling.NEAREST)


def _key(palette: Array, low: str, high: str) -> Image.Image:
    ramp = _cells(np.linspace(0, 1, 160)[None], palette, (160, 14))
    ends = [pages.text(words, round(pages.font(12).getlength(words)) + 2, 12) for words in (low, high)]
    return pages.beside(ends[0], ramp, ends[1], gap=6)


def map_grid(maps: Array, n_across: int) -> Image.Image:
    """One image's maps (row, column, channel). A few cells, at their own contrast, would all look like noise."""
    is_trace = sheets.is_signal(maps.shape)
    shares_scale = maps[..., 0].size <= _FEW_CELLS
    low, high = float(maps.min()), float(maps.max())
    side = _WIDTH // min(n_across, max(2, maps.shape[2])) - sheets.GAP
    tiles = []
    for channel, values in enumerate(np.moveaxis(maps, 2, 0)):
        shares = sheets.stretched(values, low, high) if shares_scale else sheets.stretched(values)
        colours = shares[..., None] if is_trace else _in_palette(shares, _RISING)
        tiles.append(sheets.captioned(sheets.tile(colours, side), str(channel)))
    grid = sheets.sheet(tiles, n_across)
    if is_trace:
        return grid
    ends = (f"{low:.3g}", f"{high:.3g}") if shares_scale else ("each map's least", "its most")
    return pages.stacked(grid, _key(_RISING, *ends), gap=6)


def cell_chart(own: Array, others: Array, classes: Sequence[str], period: int = 1) -> Image.Image:
    """Maps of one cell: an image's values as bars, over a row for each of `others`, which are in order of class.

    The ticks fall on multiples of `period`.
    """
    step = max(1, _WIDTH // len(own))
    width = step * len(own)
    rows = [_named("this image", _bars(own, step)), _named("channel", _ticks(len(own), step, period))]

    deviations = (others - others.mean(axis=0)) / np.where(np.ptp(others, axis=0) > 0, others.std(axis=0), 1)
    shares = sheets.stretched(deviations, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    row_height = min(24, max(2, _ROWS_HEIGHT // len(others)))
    for name, members in itertools.groupby(range(len(classes)), classes.__getitem__):
        block = shares[list(members)]
        rows.append(_named(name, _cells(block, _DIVERGING, (width, max(16, row_height * len(block))))))
    key = _key(_DIVERGING, f"-{_MOST_DEVIATIONS}", f"+{_MOST_DEVIATIONS} standard deviations from the channel's mean")
    return pages.stacked(*rows, _named("", key), gap=4)


def _named(name: str, picture: Image.Image) -> Image.Image:
    return pages.beside(pages.text(name, _NAMES_WIDTH, 12), picture, gap=4)


def _bars(values: Array, step: int) -> Image.Image:
    low, high = min(0.0, float(values.min())), max(0.0, float(values.max()))
    zero, *ends = (_BARS_HEIGHT - 1) * (1 - sheets.stretched(np.append(0, values), low, high))
    picture = Image.new("RGB", (step * len(values), _BARS_HEIGHT), "#f4f4f4")
    for channel, end in enumerate(ends):
        left, right = channel * step, (channel + 1) * step - 1 - (step > 2)
        ImageDraw.Draw(picture).rectangle((left, min(zero, end), right, max(zero, end)), "#1f4e9c")
    scale = [pages.text(f"{value:.3g}", 64, 12) for value in (high, low)]
    return pages.beside(picture, pages.arranged(scale, [(0, 0), (0, _BARS_HEIGHT - scale[1].height)]), gap=4)


def _ticks(n_channels: int, step: int, period: int) -> Image.Image:
    picture = Image.new("RGB", (step * n_channels + 30, 20), "white")
    draw = ImageDraw.Draw(picture)
    for channel in range(0, n_channels, period * ceil_div(n_channels, period * _MOST_TICKS)):
        draw.line((channel * step, 0, channel * step, 12), pages.FAINT_INK)
        draw.text((channel * step + 3, 0), str(channel), pages.INK, pages.font(12))
    return picture
