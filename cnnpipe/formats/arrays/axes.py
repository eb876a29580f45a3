"""Many images in one array: which axis is which, and reading them a slab at a time."""

import functools
import math

import numpy as np

from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Variable, require_sane_size
from cnnpipe.formats.images.pixels import fill_missing

# n: image, h: row, w: column, c: channel
_LAYOUTS = {4: ("nhwc", "nchw", "hwcn"), 3: ("nhw", "hwn", "hwc"), 2: ("nw", "hw")}
_DIMENSION_LETTERS = {"image": "n", "row": "h", "y": "h", "column": "w", "x": "w", "channel": "c", "band": "c"}
_SLAB_VALUES = 2**21
MOST_IMAGES = 50_000_000


def is_layout(letters: str) -> bool:
    return "w" in letters and set(letters) <= set("nhwc") and len(set(letters)) == len(letters)


def _sizes(layout: str, shape: Shape) -> tuple[int, int, int, int]:
    n, h, w, c = (shape[layout.index(axis)] if axis in layout else 1 for axis in "nhwc")
    return n, h, w, c


def choose_layout(variable: Variable, given: str | None, n_labels: int | None, usual: str = "") -> str:
    """Images tend to be square and to have few channels. `usual` is the format's convention, and wins ties."""
    shape, place = variable.shape, f"'{variable.name}' in {variable.path} is {describe(variable.shape) or 'a scalar'}"
    named = "".join(_DIMENSION_LETTERS.get(name or "", "?") for name in variable.dimensions)
    layouts = [given] if given else [named] if is_layout(named) else _LAYOUTS.get(len(shape), ())
    if not layouts or len(layouts[0]) != len(shape):
        raise CnnpipeError(f"{place}, which is not {f'--layout {given}' if given else 'an array of images'}")
    fitting = [layout for layout in layouts if n_labels in (None, _sizes(layout, shape)[0])]
    if not fitting:
        raise CnnpipeError(f"{place}, but there are {n_labels} labels; give one label an image")

    def evidence(layout: str) -> int:
        _, h, w, c = _sizes(layout, shape)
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
    n_images, *image_shape = _sizes(layout, variable.shape)
    require_sane_size(variable.path, image_shape)
    if n_images > MOST_IMAGES:
        raise CnnpipeError(f"{variable.path} claims {n_images:,} images; the limit is {MOST_IMAGES:,}")
    chunk = variable.chunks[layout.index("n")] if variable.chunks and "n" in layout else 1
    slab = chunk * max(1, _SLAB_VALUES // (chunk * math.prod(image_shape)))
    full_layout = layout + "".join(axis for axis in "nhwc" if axis not in layout)

    @functools.lru_cache(maxsize=1)
    def read_slab(start: int) -> Array:
        values = variable.read(tuple(slice(start, start + slab) if axis == "n" else slice(None) for axis in layout))
        values = values.reshape(values.shape + (1,) * (4 - values.ndim))
        return np.ascontiguousarray(values.transpose([full_layout.index(axis) for axis in "nhwc"]))

    def read(index: int) -> Array:
        image: Array = read_slab(index // slab * slab)[index % slab]
        return image if variable.nodata is None else fill_missing(image, variable.nodata, f"{prefix}:{index}")

    return [Entry(f"{prefix}:{index}", read, index) for index in range(n_images)]
