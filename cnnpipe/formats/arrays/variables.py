"""Named arrays from MAT, .npz, .npy and Zarr files. Large ones stay on disk where the format allows."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.mat_files import open_mat
from cnnpipe.formats.entries import Variable, reading

SUFFIXES = (".mat", ".npz", ".npy")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_variables(path: Path) -> dict[str, Variable]:
    """By name in lower case without underscores. A lone array goes by its file's name."""
    suffix = path.suffix.lower()
    opener = _open_zarr if path.is_dir() else open_mat if suffix == ".mat" else _open_numpy
    with reading(path, "a Zarr store" if path.is_dir() else f"a {suffix} file"):
        return {variable.name.lower().replace("_", ""): variable for variable in opener(path)}


def _open_numpy(path: Path) -> list[Variable]:
    load = functools.partial(np.load, path, mmap_mode="r", allow_pickle=False)
    try:
        opened = load()
        if isinstance(opened, np.ndarray):
            # Mapping the file anew for each read keeps the pages already read out of this process's memory.
            return [Variable(path, path.stem, opened.shape, lambda region: np.array(load()[region]))]
        with opened:
            return [Variable.of(path, name, np.asarray(opened[name])) for name in opened]
    except ValueError as error:
        if "pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise CnnpipeError(
            f"{path} is damaged or holds pickled objects, which are never loaded; save plain arrays with numpy"
        ) from error


def _open_zarr(path: Path) -> list[Variable]:
    import zarr

    opened = zarr.open(path, mode="r")
    arrays = [(path.stem, opened)] if isinstance(opened, zarr.Array) else opened.arrays()
    return [_zarr_variable(path, name, array) for name, array in arrays]


def _zarr_variable(path: Path, name: str, array: Any) -> Variable:
    """Follows xarray, which names dimensions and marks missing integers differently in Zarr's two formats."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    # Zero is Zarr's own default, and says nothing.
    marker = array.fill_value or None if "_ARRAY_DIMENSIONS" in array.attrs else array.attrs.get("_FillValue")
    nodata = None if marker is None or array.dtype.kind not in "iu" else float(marker)
    if array.ndim > 1 or (nodata is None and not {"scale_factor", "add_offset"} & set(array.attrs)):
        return Variable(path, name, array.shape, array.__getitem__, array.chunks, tuple(names), nodata)
    stored = array[...]
    values = np.where(stored == nodata, np.nan, stored)
    return Variable.of(path, name, values * array.attrs.get("scale_factor", 1) + array.attrs.get("add_offset", 0))
