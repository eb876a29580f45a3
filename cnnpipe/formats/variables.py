"""Named arrays from MAT, .npz, .npy and Zarr files. Large ones stay on disk where the format allows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array, Shape
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import reading

SUFFIXES = (".mat", ".npz", ".npy")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class Variable:
    path: Path
    name: str
    shape: Shape
    select: Callable[[tuple[slice, ...]], Any]
    chunks: Shape | None = None
    dimensions: tuple[str | None, ...] = ()

    def read(self, region: tuple[slice, ...] | None = None) -> Array:
        with reading(f"'{self.name}' in {self.path}", "an array"):
            return np.asarray(self.select(region or (slice(None),) * len(self.shape)))


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_variables(path: Path) -> dict[str, Variable]:
    """By name in lower case without underscores. A lone array goes by its file's name."""
    suffix = path.suffix.lower()
    opener = _open_zarr if path.is_dir() else _open_mat if suffix == ".mat" else _open_numpy
    with reading(path, "a Zarr store" if path.is_dir() else f"a {suffix} file"):
        return {variable.name.lower().replace("_", ""): variable for variable in opener(path)}


def _in_memory(path: Path, name: str, values: Array) -> Variable:
    return Variable(path, name, values.shape, values.__getitem__)


def _open_numpy(path: Path) -> list[Variable]:
    load = functools.partial(np.load, path, mmap_mode="r", allow_pickle=False)
    try:
        opened = load()
        if isinstance(opened, np.ndarray):
            # Mapping the file anew for each read keeps the pages already read out of this process's memory.
            return [Variable(path, path.stem, opened.shape, lambda region: np.array(load()[region]))]
        with opened:
            return [_in_memory(path, name, np.asarray(opened[name])) for name in opened]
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
    return [
        Variable(path, name, a.shape, a.__getitem__, a.chunks, getattr(a.metadata, "dimension_names", None) or ())
        for name, a in arrays
    ]


def _open_mat(path: Path) -> list[Variable]:
    with path.open("rb") as file:
        head = file.read(520)
    if head.startswith((b"#", _HDF5_SIGNATURE)):
        raise CnnpipeError(f"{path} is in Octave's own format, not a MAT file; in Octave, write it with save -v7")
    if head[512:] == _HDF5_SIGNATURE:
        return _open_mat_73(path)
    import scipy.io

    stored = scipy.io.loadmat(path, appendmat=False, mat_dtype=True, spmatrix=False)
    arrays = {name: values for name, values in stored.items() if isinstance(values, np.ndarray)}
    return [_in_memory(path, name, _unpack_cells(values)) for name, values in arrays.items()]


def _unpack_cells(values: Array) -> Array:
    return np.array(["".join(map(str, np.ravel(cell))) for cell in values.flat]) if values.dtype == object else values


def _open_mat_73(path: Path) -> list[Variable]:
    """An HDF5 file in which every array's axes are reversed."""
    import h5py

    def text(codes: Array) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le")

    def variable(name: str, dataset: Any) -> Variable:
        match dataset.attrs.get("MATLAB_class"):
            case b"cell":
                cells = (file[reference] for reference in dataset[()].flat)
                texts = ["" if "MATLAB_empty" in cell.attrs else text(cell[()]) for cell in cells]
                return _in_memory(path, name, np.array(texts))
            case b"char":
                return _in_memory(path, name, np.array([text(row) for row in dataset[()].T]))
        chunks = dataset.chunks and dataset.chunks[::-1]
        return Variable(path, name, dataset.shape[::-1], lambda region: dataset[region[::-1]].T, chunks)

    file = h5py.File(path, "r", locking=False)
    return [variable(name, item) for name, item in file.items() if isinstance(item, h5py.Dataset)]
