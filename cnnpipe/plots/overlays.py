"""A scene with classes laid over it, and their legend. Drawn with Pillow alone."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cnnpipe.core.regions import Array, Shape, ceil_div
from cnnpipe.plots.bands import usual_bands
from cnnpipe.plots.sheets import stretched

SIDE = 900
NO_CLASS = -1
_GAP, _LINE, _SWATCH, _ENTRY_WIDTH = 8, 24, 16, 200


def picture_size(size: Shape) -> tuple[int, int]:
    """(width, height)"""
    zoom = SIDE / max(size[:2])
    return max(1, round(size[1] * zoom)), max(1, round(size[0] * zoom))


def scene_picture(values: Array, missing: Array, size: tuple[int, int]) -> Image.Image:
    """8-bit pictures as they are. Other scenes show three bands, each stretched."""
    n_bands = values.shape[2]
    shown = values[..., np.resize(usual_bands(n_bands, values.dtype == np.uint8), 3) - 1]
    if (shown.dtype != np.uint8 or n_bands > 3) and not missing.all():
        planes = [stretched(band, *np.percentile(band[~missing], [1, 99])) for band in np.moveaxis(shown, 2, 0)]
        shown = np.rint(255 * np.dstack(planes))
    picture = Image.fromarray(np.where(missing[..., None], 255, shown).astype(np.uint8))
    return picture.resize(size, Image.Resampling.NEAREST if picture.width < size[0] else Image.Resampling.BOX)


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


def with_legend(panels: Sequence[Image.Image], title: str, names: Sequence[str], colours: Array) -> Image.Image:
    """The panels side by side or, if they are wide, one below the other. The legend goes underneath."""
    width, height = panels[0].width + _GAP, panels[0].height + _GAP
    n_across = 1 if width > 1.6 * height else len(panels)
    total_width = max(n_across * width, 2 * _ENTRY_WIDTH) + _GAP
    legend_top = _LINE + _GAP + len(panels) // n_across * height
    n_columns = total_width // _ENTRY_WIDTH
    picture = Image.new("RGB", (total_width, legend_top + _LINE * ceil_div(len(names), n_columns) + _GAP), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(_SWATCH)
    draw.text((_GAP, _GAP - 2), " ".join(title.split()), "black", font)
    for index, panel in enumerate(panels):
        picture.paste(panel, (_GAP + index % n_across * width, _LINE + _GAP + index // n_across * height))
    for index, (name, colour) in enumerate(zip(names, colours.tolist(), strict=True)):
        left, top = _GAP + index % n_columns * _ENTRY_WIDTH, legend_top + index // n_columns * _LINE
        draw.rectangle((left, top + 2, left + _SWATCH, top + 2 + _SWATCH), tuple(colour), "black")
        draw.text((left + _SWATCH + _GAP, top), " ".join(name.split())[:20], "black", font)
    return picture
