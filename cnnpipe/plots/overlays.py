"""A scene with classes laid over it, and their legend. Drawn with Pillow alone."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from cnnpipe.core.regions import Array, Shape
from cnnpipe.plots import pages, sheets
from cnnpipe.plots.bands import exposed

SIDE = 900
NO_CLASS = -1
_GAP, _SWATCH, _NAME_WIDTH = 8, 18, 170


def picture_size(size: Shape) -> tuple[int, int]:
    """(width, height)"""
    zoom = SIDE / max(size[:2])
    return max(1, round(size[1] * zoom)), max(1, round(size[0] * zoom))


def scene_picture(values: Array, missing: Array, is_photograph: bool, size: tuple[int, int]) -> tuple[Image.Image, str]:
    """Up to three bands (row, column, band), with a note on their stretch. Missing pixels are white."""
    shown, note = np.ones(values.shape), ""
    if not missing.all():
        present = values[~missing] / (255 if is_photograph else 1)
        as_one_column, note = exposed(present[None, :, None], is_photograph)
        shown[~missing] = as_one_column[0, :, 0]
    picture = sheets.coloured(shown)
    return picture.resize(size, Image.Resampling.NEAREST if picture.width < size[0] else Image.Resampling.BOX), note


def enlarged_classes(classes: Array, size: tuple[int, int], extent: Sequence[float]) -> Array:
    """Class numbers at a picture's size. `extent` is how many of their rows and columns the picture spans."""
    rows, columns = (
        np.minimum(((np.arange(length) + 0.5) * span / length).astype(int), available - 1)
        for length, span, available in zip(size[::-1], extent, classes.shape, strict=True)
    )
    return np.asarray(classes[np.ix_(rows, columns)])


def with_dots(classes: Array, places: Array, numbers: Array) -> Array:
    """Thin strokes would vanish from a large scene. `places` are (row, column), as shares of the picture's sides."""
    dotted, last = classes.copy(), np.array(classes.shape) - 1
    for offset in np.ndindex(2, 2):
        dotted[*np.minimum((places * classes.shape).astype(int) + offset, last).T] = numbers
    return dotted


def painted(scene: Image.Image, classes: Array, colours: Array, opacity: float) -> Image.Image:
    """The scene shows through in grey, so that the colours are the legend's. Rims are solid, for small things."""
    padded = np.pad(classes, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    is_rim = np.logical_or.reduce([classes != other for other in neighbours])
    cover = np.where(classes == NO_CLASS, 0, np.where(is_rim, 1, opacity))[..., None]
    below = np.where(cover > 0, np.asarray(scene.convert("L"))[..., None], np.asarray(scene))
    return Image.fromarray(np.rint(cover * colours[classes] + (1 - cover) * below).astype(np.uint8))


def with_legend(panels: Sequence[Image.Image], names: Sequence[str], colours: Array) -> Image.Image:
    """The panels side by side or, if they are wide, one below the other. The legend goes underneath."""
    are_wide = panels[0].width > 1.6 * panels[0].height
    body = sheets.sheet(panels, 1 if are_wide else len(panels), _GAP)
    entries = [_legend_entry(name, tuple(colour)) for name, colour in zip(names, colours.tolist(), strict=True)]
    n_across = max(2, body.width // (entries[0].width + _GAP))
    return pages.stacked(body, sheets.sheet(entries, n_across, _GAP), gap=_GAP)


def _legend_entry(name: str, colour: tuple[int, ...]) -> Image.Image:
    swatch = ImageOps.expand(Image.new("RGB", (_SWATCH, _SWATCH), colour), 1, pages.INK)
    return pages.beside(swatch, pages.text(name, _NAME_WIDTH, 15), gap=_GAP)
