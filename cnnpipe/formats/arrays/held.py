"""Images that a Python caller holds in memory. They are read as the same arrays would be from an .npz file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.labelled import read_variables
from cnnpipe.formats.entries import Entry, Reading, Variable, reading
from cnnpipe.formats.images.stored import StoredImage

_NAME = Path("array")


@dataclass(frozen=True)
class HeldArray:
    images: Any  # One array, or a list with one for each image.
    labels: Any = None

    def __str__(self) -> str:
        return "the array"


def read_held(held: HeldArray, options: Reading) -> list[Entry]:
    is_list = isinstance(held.images, list | tuple)
    with reading(held, "images and labels"):
        images = [_as_array(image) for image in held.images] if is_list else _as_array(held.images)
        labels = None if held.labels is None else np.asarray(held.labels)
    if isinstance(images, list):
        if odd := [image.shape for image in images if image.ndim not in (2, 3) or not image.size]:
            raise CnnpipeError(f"each array in a list must be one image (row, column[, channel]), and one is {odd[0]}")
        entries = _read(np.empty((len(images), 1, 1, 1)), labels, replace(options, layout="nhwc"))
        return [entry._replace(reader=lambda i: _stored(f"array:{i}", images[i])) for entry in entries]

    dimensions = tuple(map(str, getattr(held.images, "dims", ())))  # xarray's
    entries = _read(np.ma.getdata(images), labels, options, dimensions)
    if not np.ma.is_masked(images):
        return entries
    masks = _read(np.ma.getmaskarray(images), labels, options)

    def read_masked(index: int) -> StoredImage:
        return entries[index].open()._replace(is_valid=~masks[index].open().values)

    return [entry._replace(reader=read_masked) for entry in entries]


def _as_array(values: Any) -> Array:
    return values if np.ma.isMaskedArray(values) else np.asarray(values)


def _stored(name: str, image: Array) -> StoredImage:
    is_valid = ~np.ma.getmaskarray(image) if np.ma.is_masked(image) else None
    return StoredImage(name, np.atleast_3d(np.ma.getdata(image)), is_valid=is_valid)


def _read(images: Array, labels: Array | None, options: Reading, dimensions: tuple[str, ...] = ()) -> list[Entry]:
    """A second variable, even an unused one, makes channels-last the usual order."""
    second = ("labels", labels) if labels is not None else ("unused", np.empty((1, 1)))
    variables = {name: Variable.of(_NAME, name, values) for name, values in (("images", images), second)}
    variables["images"] = replace(variables["images"], dimensions=dimensions)
    if not (entries := read_variables(variables, _NAME, options)):
        raise CnnpipeError("the array holds no images")
    return entries
