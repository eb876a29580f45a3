"""Images that a Python caller holds in memory. They are read as the same arrays would be from an .npz file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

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
        images = [np.asarray(image) for image in held.images] if is_list else np.asarray(held.images)
        labels = None if held.labels is None else np.asarray(held.labels)
    if isinstance(images, list):
        if odd := [image.shape for image in images if image.ndim not in (2, 3) or not image.size]:
            raise CnnpipeError(f"each array in a list must be one image (row, column[, channel]), and one is {odd[0]}")
        entries = _read(np.empty((len(images), 1, 1, 1)), labels, replace(options, layout="nhwc"))
        return [
            entry._replace(reader=lambda i: StoredImage(f"array:{i}", np.atleast_3d(images[i]))) for entry in entries
        ]
    return _read(images, labels, options)


def _read(images: Any, labels: Any, options: Reading) -> list[Entry]:
    """A second variable, even an unused one, makes channels-last the usual order."""
    second = ("labels", labels) if labels is not None else ("unused", np.empty((1, 1)))
    variables = {name: Variable.of(_NAME, name, values) for name, values in (("images", images), second)}
    if not (entries := read_variables(variables, _NAME, options)):
        raise CnnpipeError("the array holds no images")
    return entries
