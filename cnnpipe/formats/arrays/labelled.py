"""Images and labels among the variables of a MAT, .npz, .npy or Zarr file."""

import dataclasses
import math
from pathlib import Path

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.axes import choose_layout, stack_entries
from cnnpipe.formats.arrays.variables import open_variables
from cnnpipe.formats.entries import SPLIT_NAMES, Entry, Reading, Variable, clean_label, clean_split
from cnnpipe.formats.images.declared import AS_STORED, Choices
from cnnpipe.formats.weights.patch_features import square_patch


def read_arrays(path: Path, options: Reading) -> list[Entry]:
    variables = open_variables(path)
    if "patches" in variables and len(variables["patches"].shape) == 2:
        return _sampled_patches(variables["patches"])
    large = {name: variable for name, variable in variables.items() if len(variable.shape) >= 2}
    stacks = {split: images for split in (*SPLIT_NAMES, "") if (images := _find(large, split, "images", "x", "data"))}
    if not stacks:
        if unusable := _find(variables, "", "images", "trainimages", "testimages", "data"):
            unusable.read()  # A cell array or a struct says what is wrong with it.
        lone = [variable for variable in variables.values() if len(variable.shape) >= 3 or len(variables) == 1]
        if len(lone) != 1 or "labels" in lone[0].name.lower():
            raise CnnpipeError(
                f"{path} has no variable images, trainImages or testImages; it has "
                f"{', '.join(variable.name for variable in variables.values()) or 'none'}"
            )
        stacks = {"": lone[0]}
    entries = []
    for split, images in stacks.items():
        prefix = path.name if len(stacks) == 1 else f"{path.name}:{images.name}"
        entries += _labelled(images, variables, split, prefix, options)
    return entries


def _find(variables: dict[str, Variable], split: str, *names: str) -> Variable | None:
    """trainImages, train_images and images_train all match."""
    keys = (key for name in names for key in (split + name, name + split))
    return next((variables[key] for key in keys if key in variables), None)


def _labelled(
    images: Variable, variables: dict[str, Variable], split: str, prefix: str, options: Reading
) -> list[Entry]:
    path, is_mat = images.path, images.path.suffix.lower() == ".mat"
    label_names = ("labels", "label") if "x" in variables and "x" in images.dimensions else ("labels", "label", "y")
    found = {
        "label": _find(variables, split, *label_names),
        "target": _find(variables, split, "targets", "target"),
        "group": _find(variables, split, "groups", "group"),
        "split": _find(variables, split, "splits", "split"),
    }
    columns = {
        role: _column(variable, role, int(is_mat))
        for role, variable in found.items()
        if variable and variable is not images
    }
    if is_mat and options.wants_labels and split in ("train", "test") and not columns.keys() & {"label", "target"}:
        raise CnnpipeError(f"{path} has {images.name} and no variable {split}Labels; save the two together")
    if len({len(values) for values in columns.values()}) > 1:
        raise CnnpipeError(f"{path}: {' and '.join(columns)} differ in length; give one of each an image")
    n_labels = next(map(len, columns.values()), None)

    layout = options.layout
    if is_mat and not layout and images.name in ("trainImages", "testImages"):
        # MATLAB drops trailing axes of length one.
        layout = {2: "hw", 3: "hwc" if n_labels == 1 else "hwn"}.get(len(images.shape), "hwcn")
    usual = "nhwc" if not is_mat and len(variables) > 1 else ""
    entries = stack_entries(images, choose_layout(images, layout, n_labels, usual), prefix)

    labels = columns.get("label")
    if labels is not None and labels.dtype.kind == "f" and np.any(np.nan_to_num(labels) % 1):
        columns["target"] = columns.pop("label")
    fields: dict[str, list[str] | list[float]] = {"split": [SPLIT_NAMES.get(split, "")] * len(entries)}
    if "label" in columns:
        fields["label"] = _named(columns["label"], _find(variables, "", "classnames", "classes"), int(is_mat))
    elif "target" in columns:
        if columns["target"].dtype.kind not in "buif" or np.isinf(columns["target"]).any():
            raise CnnpipeError(f"{path}: the targets are not all finite numbers")
        fields["target"] = columns["target"].astype(float).tolist()
    if "group" in columns:
        fields["group"] = _texts(columns["group"])
    if "split" in columns:
        fields["split"] = [clean_split(text, str(path)) for text in _texts(columns["split"])]
    rows = zip(entries, *fields.values(), strict=True)
    return [entry._replace(**dict(zip(fields, values, strict=True))) for entry, *values in rows]


def _column(variable: Variable, role: str, first_class: int) -> Array:
    values = variable.read()
    if variable.declared is not AS_STORED:
        decoded, missing = variable.declared.decode(values.reshape(-1, 1, 1), Choices())
        values = (decoded if missing is None else np.where(missing, np.nan, decoded)).reshape(values.shape)
    if values.size == max(values.shape, default=1):
        return values.ravel()
    if role == "label" and values.ndim == 2 and values.dtype.kind in "buif":
        for axis in (1, 0):  # One-hot rows, or MATLAB's one-hot columns.
            if np.all((values == 1).sum(axis) == 1):
                return np.asarray(values.argmax(axis) + first_class)
    raise CnnpipeError(f"'{variable.name}' in {variable.path} must have one value an image, not shape {values.shape}")


def _texts(values: Array) -> list[str]:
    return [clean_label(v.decode(errors="replace") if isinstance(v, bytes) else str(v)) for v in values.tolist()]


def _named(labels: Array, class_names: Variable | None, first: int) -> list[str]:
    if class_names is None or labels.dtype.kind not in "buif":
        return _texts(labels)
    return name_classes(labels, _texts(class_names.read().ravel()), first, class_names.path)


def name_classes(numbers: Array, names: list[str], first: int, path: Path) -> list[str]:
    """Class numbers start at `first`. Guessing that would shift every label of a split that lacks a class."""
    if np.any((numbers < first) | (numbers >= first + len(names))):
        raise CnnpipeError(
            f"{path}: the labels run from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}, but its {len(names)} "
            f"class names are numbered from {first}; renumber the labels"
        )
    return ["" if math.isnan(number) else names[int(number) - first] for number in numbers.tolist()]


def _sampled_patches(patches: Variable) -> list[Entry]:
    """The exercise's stlSampledPatches.mat: a column-major patch in each column."""
    size, n_patches = patches.shape
    if not (shape := square_patch(size)):
        raise CnnpipeError(f"{patches.path}: columns of {size} values are not square grey or colour patches")

    def select(region: tuple[slice, ...]) -> Array:
        return patches.read((slice(None), region[3])).reshape(*shape, -1, order="F")

    as_images = dataclasses.replace(patches, shape=(*shape, n_patches), select=select, chunks=None)
    return stack_entries(as_images, "hwcn", patches.path.name)
