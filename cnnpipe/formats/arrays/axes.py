"""Many images in one array: which axis is which, and reading them a slab at a time."""

import functools
import math
import re

import numpy as np

from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Variable, require_sane_size
from cnnpipe.formats.images.stored import StoredImage

# n: image, h: row, w: column, c: channel
_LAYOUTS = {4: ("nhwc", "nchw", "hwcn"), 3: ("nhw", "hwn", "hwc"), 2: ("nw", "hw")}
_AXIS_NAMES = {
    "n": r"n|(image|sample|example|tile|chip|patch)(e?s)?|batch|index|id",
    "h": r"h|y|rows?|height|lat|latitude|northing",
    "w": r"w|x|col(umn)?s?|width|lon|longitude|easting",
    "c": r"c|(channel|band|wavelength|colou?r)s?|rgba?",
}
_TIME_NAMES = ("t", "time", "date", "frame")
_SLAB_VALUES = 2**21
MOST_IMAGES = 50_000_000


def is_layout(letters: str) -> bool:
    return "w" in letters and set(letters) <= set("nhwc") and len(set(letters)) == len(letters)


def usual_sizes(layout: str, shape: Shape) -> tuple[int, int, int, int]:
    n, h, w, c = (shape[layout.index(axis)] if axis in layout else 1 for axis in "nhwc")
    return n, h, w, c


def in_usual_order(values: Array, layout: str) -> Array:
    """As (image, row, column, channel)."""
    full_layout = layout + "".join(axis for axis in "nhwc" if axis not in layout)
    padded = values.reshape(values.shape + (1,) * (4 - values.ndim))
    return padded.transpose([full_layout.index(axis) for axis in "nhwc"])


def _named_letters(dimensions: tuple[str | None, ...]) -> str:
    """A letter for each axis whose name is known, and a dot for each other. Times are images unless others are."""
    names = [(name or "").casefold() for name in dimensions]
    letters = [next((axis for axis in "nhwc" if re.fullmatch(_AXIS_NAMES[axis], name)), ".") for name in names]
    if "n" not in letters:
        letters = ["n" if name in _TIME_NAMES else letter for name, letter in zip(names, letters, strict=True)]
    return "".join(letter if letters.count(letter) == 1 else "." for letter in letters)


def _possible_layouts(variable: Variable, band_count: int | None) -> list[str]:
    """Those that agree with the axes' names, and with the bands that a model expects where any does."""
    n_axes = len(variable.shape)
    named = _named_letters(variable.dimensions) or "." * n_axes
    layouts = [layout for layout in _LAYOUTS.get(n_axes, ()) if re.fullmatch(named, layout)]
    if band_count and band_count > 1:
        if re.fullmatch(named, "chw") and variable.shape[0] == band_count and variable.shape[2] != band_count:
            return ["chw"]
        layouts = [layout for layout in layouts if usual_sizes(layout, variable.shape)[3] == band_count] or layouts
    if layouts or n_axes not in _LAYOUTS:
        return layouts
    completed = _completed(named)
    return [completed] if is_layout(completed) else list(_LAYOUTS[n_axes])


def _completed(named: str) -> str:
    """A rare order, with the letters that it needs most in the unnamed places."""
    most_needed = [letter for letter in "whnc" if letter not in named][: named.count(".")]
    spare = iter(sorted(most_needed, key="nhwc".index))
    return "".join(next(spare) if letter == "." else letter for letter in named)


def choose_layout(
    variable: Variable, given: str | None, n_labels: int | None, usual: str = "", band_count: int | None = None
) -> str:
    """Images tend to be square and to have few channels. `usual` is the format's convention, and wins ties."""
    shape, place = variable.shape, f"'{variable.name}' in {variable.path} is {describe(variable.shape) or 'a scalar'}"
    layouts = [given] if given else _possible_layouts(variable, band_count if n_labels in (None, 1) else None)
    if not layouts or len(layouts[0]) != len(shape):
        raise CnnpipeError(f"{place}, which is not {f'--layout {given}' if given else 'an array of images'}")
    fitting = [layout for layout in layouts if n_labels in (None, usual_sizes(layout, shape)[0])]
    if not fitting:
        raise CnnpipeError(f"{place}, but there are {n_labels} labels; give one label an image")

    def evidence(layout: str) -> int:
        _, h, w, c = usual_sizes(layout, shape)
        return 0 if w == 1 < h else (h == w) + ("c" in layout and c <= 4)

    best, *others = sorted(fitting, key=lambda layout: (-evidence(layout), layout != usual))
    lead_needed = 0 if best == usual else 2 if usual in fitting else 1
    if others and evidence(best) - evidence(others[0]) < lead_needed:
        raise CnnpipeError(
            f"{place}, and its axis order is unclear; give --layout {' or '.join(fitting)} "
            "(n: image, h: row, w: column, c: channel)"
        )
    return best


def stack_entries(variable: Variable, layout: str, prefix: str) -> list[Entry]:
    """Unlabelled entries with the ids PREFIX:0, PREFIX:1 and so on."""
    n_images, *image_shape = usual_sizes(layout, variable.shape)
    require_sane_size(variable.path, image_shape)
    if n_images > MOST_IMAGES:
        raise CnnpipeError(f"{variable.path} claims {n_images:,} images; the limit is {MOST_IMAGES:,}")
    chunk = variable.chunks[layout.index("n")] if variable.chunks and "n" in layout else 1
    slab = chunk * max(1, _SLAB_VALUES // (chunk * math.prod(image_shape)))

    @functools.lru_cache(maxsize=1)
    def read_slab(start: int) -> Array:
        values = variable.read(tuple(slice(start, start + slab) if axis == "n" else slice(None) for axis in layout))
        return np.ascontiguousarray(in_usual_order(values, layout))

    def read(index: int) -> StoredImage:
        return StoredImage(f"{prefix}:{index}", read_slab(index // slab * slab)[index % slab], variable.declared)

    return [Entry(f"{prefix}:{index}", read, index) for index in range(n_images)]
