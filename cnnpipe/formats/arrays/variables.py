"""Named arrays from MAT, .npz, .npy and Zarr files. Large ones stay on disk where the format allows."""

import functools
from pathlib import Path

import numpy as np

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.mat_files import open_mat
from cnnpipe.formats.arrays.zarr_stores import open_zarr
from cnnpipe.formats.entries import Variable, reading

SUFFIXES = (".mat", ".npz", ".npy")


def variable_key(name: str) -> str:
    return name.lower().replace("_", "")


def open_variables(path: Path) -> dict[str, Variable]:
    """By `variable_key`. A lone array goes by its file's name."""
    suffix = path.suffix.lower()
    opener = open_zarr if path.is_dir() else open_mat if suffix == ".mat" else _open_numpy
    with reading(path, "a Zarr store" if path.is_dir() else f"a {suffix} file"):
        return {variable_key(variable.name): variable for variable in opener(path)}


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
