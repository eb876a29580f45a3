"""The arrays that hold one value an image: labels or targets, groups and splits."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Variable
from cnnpipe.formats.images.declared import AS_STORED, Choices
from cnnpipe.formats.labels.spelling import clean_label, clean_name, clean_split, minus_one_is_unlabeled


class Columns(NamedTuple):
    fields: dict[str, list[Any]]  # By the field of `Entry` that each fills.
    length: int | None

    def attach(self, entries: list[Entry], split: str) -> list[Entry]:
        """`split` is that of all the images, unless a column gives each its own."""
        fields = {"split": [split] * len(entries)} | self.fields
        rows = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        return [entry._replace(**row) for entry, row in zip(entries, rows, strict=True)]


def read_columns(variables: dict[str, Variable], class_names: Variable | None = None) -> Columns:
    """`variables` is keyed by any of label, target, group and split."""
    if not variables:
        return Columns({}, None)
    path = next(iter(variables.values())).path
    values = {role: _column(variable, may_be_one_hot=role == "label") for role, variable in variables.items()}
    length, *other_lengths = set(map(len, values.values()))
    if other_lengths:
        raise CnnpipeError(f"{path}: {' and '.join(values)} differ in length; give one of each an image")
    if "label" in values and _has_fractions(values["label"]):
        values["target"] = values.pop("label")

    fields: dict[str, list[Any]] = {}
    if "label" in values:
        fields["label"] = _labels(values["label"], class_names)
    elif "target" in values:
        fields["target"] = _targets(values["target"], path)
    if "group" in values:
        fields["group"] = [clean_label(text) for text in _texts(values["group"])]
    if "split" in values:
        fields["split"] = [clean_split(text, str(path)) for text in _texts(values["split"])]
    return Columns(fields, length)


def _column(variable: Variable, may_be_one_hot: bool) -> Array:
    values = _unpacked(variable)
    if values.size == max(values.shape, default=1):
        return values.ravel()
    if may_be_one_hot and values.ndim == 2 and values.dtype.kind in "buif":
        for axis in (1, 0):  # One-hot rows, or MATLAB's one-hot columns.
            if np.all((values == 1).sum(axis) == 1):
                return np.asarray(values.argmax(axis) + _first_class(variable))
    raise CnnpipeError(f"'{variable.name}' in {variable.path} must have one value an image, not shape {values.shape}")


def _unpacked(variable: Variable) -> Array:
    """Missing numbers become NaN."""
    stored = variable.read()
    if variable.declared is AS_STORED:
        return stored
    values, missing = variable.declared.decode(stored.reshape(-1, 1, 1), Choices())
    return (values if missing is None else np.where(missing, np.nan, values)).reshape(stored.shape)


def _first_class(variable: Variable) -> int:
    return 1 if variable.is_matlabs else 0


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.any(np.nan_to_num(values) % 1))


def _texts(values: Array) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _targets(values: Array, path: Path) -> list[float]:
    if values.dtype.kind not in "buif" or np.isinf(values).any():
        raise CnnpipeError(f"{path}: the targets are not all finite numbers")
    return [float(value) for value in values.tolist()]


def _labels(values: Array, class_names: Variable | None) -> list[str]:
    labels = [clean_label(text) for text in _texts(values)]
    if class_names is None or values.dtype.kind not in "buif":
        return labels
    names = [clean_name(text) for text in _texts(class_names.read().ravel())]
    if len(names) > 2 or minus_one_is_unlabeled(set(labels)):
        values = np.where(values == -1, np.nan, values)
    return name_classes(values, names, _first_class(class_names), class_names.path)


def name_classes(numbers: Array, names: list[str], first: int, path: Path) -> list[str]:
    """Class numbers start at `first`. Guessing that would shift every label of a split that lacks a class."""
    if np.any((numbers < first) | (numbers >= first + len(names))):
        raise CnnpipeError(
            f"{path}: the labels run from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}, but its {len(names)} "
            f"class names are numbered from {first}; renumber the labels"
        )
    return ["" if math.isnan(number) else names[int(number) - first] for number in numbers.tolist()]
