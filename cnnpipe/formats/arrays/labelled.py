"""Images and labels among the variables of a MAT, .npz, .npy or Zarr file."""

import dataclasses
import itertools
import re
from pathlib import Path

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.axes import choose_layout, stack_entries
from cnnpipe.formats.arrays.columns import Columns, read_columns
from cnnpipe.formats.arrays.variables import open_variables, variable_key
from cnnpipe.formats.entries import Entry, Reading, Variable
from cnnpipe.formats.labels.spelling import SPLIT_NAMES
from cnnpipe.formats.weights.patch_features import square_patch

_NAMES = {
    "images": ("images", "x", "data"),
    "label": ("labels", "label", "y"),
    "target": ("targets", "target"),
    "group": ("groups", "group"),
    "split": ("splits", "split"),
}
_CLASS_NAMES = ("classnames", "classes")


def read_arrays(path: Path, options: Reading) -> list[Entry]:
    return read_variables(open_variables(path), path, options)


def read_variables(variables: dict[str, Variable], path: Path, options: Reading) -> list[Entry]:
    """`variables` is keyed as by `open_variables`."""
    if "patches" in variables and len(variables["patches"].shape) == 2:
        return _sampled_patches(variables["patches"])
    stacks = _named_stacks(variables) or {"": _only_stack(variables, path)}
    class_names = _find(variables, "", _CLASS_NAMES)
    entries, used = [], [class_names]
    for split, images in stacks.items():
        beside = _beside(images, variables, split)
        if images.is_matlabs and options.wants_labels:
            _require_labels(images, split, beside)
        # A MATLAB object has no shape and cannot be read, which matters only where labels do.
        readable = {role: variable for role, variable in beside.items() if variable.shape or options.wants_labels}
        columns = read_columns(readable, class_names)
        layout = _layout(images, columns, options, is_alone=len(variables) == 1)
        prefix = path.name if len(stacks) == 1 else f"{path.name}:{images.name}"
        entries += columns.attach(stack_entries(images, layout, prefix), SPLIT_NAMES.get(split, ""))
        used += [images, *beside.values()]

    options.passed_over.update(f"variable {variable.name}" for variable in _unused(variables, used))
    return entries


def is_known_name(name: str) -> bool:
    """Whether a variable of this name would be read."""
    roles = "|".join(itertools.chain(_CLASS_NAMES, *_NAMES.values()))
    splits = "|".join(SPLIT_NAMES)
    return bool(re.fullmatch(f"({splits})?({roles})({splits})?", variable_key(name)))


def _unused(variables: dict[str, Variable], used: list[Variable | None]) -> list[Variable]:
    """Those that could have been labels or images, unlike single numbers and xarray's coordinates."""
    others = [variable for variable in variables.values() if variable not in used]
    return [variable for variable in others if variable.dimensions != (variable.name,) and variable.shape != (1, 1)]


def _find(variables: dict[str, Variable], split: str, names: tuple[str, ...]) -> Variable | None:
    """trainImages, train_images and images_train all match."""
    for name in names:
        if found := variables.get(split + name) or variables.get(name + split):
            return found
    return None


def _named_stacks(variables: dict[str, Variable]) -> dict[str, Variable]:
    """By the split as their names spell it, which may be empty."""
    large = {key: variable for key, variable in variables.items() if len(variable.shape) >= 2}
    stacks = {split: _find(large, split, _NAMES["images"]) for split in (*SPLIT_NAMES, "")}
    return {split: images for split, images in stacks.items() if images}


def _only_stack(variables: dict[str, Variable], path: Path) -> Variable:
    if unusable := _find(variables, "", ("images", "trainimages", "testimages", "data")):
        unusable.read()  # A cell array or a struct says what is wrong with it.
    candidates = [variable for variable in variables.values() if len(variable.shape) >= 3 or len(variables) == 1]
    if len(candidates) != 1 or "labels" in candidates[0].name.lower():
        names = ", ".join(variable.name for variable in variables.values())
        raise CnnpipeError(f"{path} has no variable images, trainImages or testImages; it has {names or 'none'}")
    return candidates[0]


def _beside(images: Variable, variables: dict[str, Variable], split: str) -> dict[str, Variable]:
    """The variables with a value for each of these images, by role. xarray's coordinate y is not one."""
    axes = {name for name in images.dimensions if name in ("x", "y")}
    others = {key: variable for key, variable in variables.items() if variable is not images and key not in axes}
    found = {role: _find(others, split, _NAMES[role]) for role in ("label", "target", "group", "split")}
    return {role: variable for role, variable in found.items() if variable}


def _require_labels(images: Variable, split: str, beside: dict[str, Variable]) -> None:
    if split in ("train", "test") and "label" not in beside and "target" not in beside:
        raise CnnpipeError(f"{images.path} has {images.name} and no variable {split}Labels; save the two together")


def _layout(images: Variable, columns: Columns, options: Reading, is_alone: bool) -> str:
    given = options.layout
    if not given and images.is_matlabs and images.name in ("trainImages", "testImages"):
        # The exercise's order. MATLAB drops trailing axes of length one.
        three_axes = "hwc" if columns.length == 1 else "hwn"
        given = {2: "hw", 3: three_axes}.get(len(images.shape), "hwcn")
    usual = "" if images.is_matlabs or is_alone else "nhwc"
    return choose_layout(images, given, columns.length, usual, options.band_count)


def _sampled_patches(patches: Variable) -> list[Entry]:
    """The exercise's stlSampledPatches.mat: a column-major patch in each column."""
    size, n_patches = patches.shape
    if not (shape := square_patch(size)):
        raise CnnpipeError(f"{patches.path}: columns of {size} values are not square grey or colour patches")

    def select(region: tuple[slice, ...]) -> Array:
        return patches.read((slice(None), region[3])).reshape(*shape, -1, order="F")

    as_images = dataclasses.replace(patches, shape=(*shape, n_patches), select=select, chunks=None)
    return stack_entries(as_images, "hwcn", patches.path.name)
