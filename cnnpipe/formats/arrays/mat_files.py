"""The arrays of a MAT file. Cells become text when they are read, so an unused one never gets in the way."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Variable

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def open_mat(path: Path) -> list[Variable]:
    with path.open("rb") as file:
        head = file.read(520)
    if head.startswith((b"#", _HDF5_SIGNATURE)):
        raise CnnpipeError(f"{path} is in Octave's own format, not a MAT file; in Octave, write it with save -v7")
    return _open_v73(path) if head[512:] == _HDF5_SIGNATURE else _open_v5(path)


def _open_v5(path: Path) -> list[Variable]:
    import scipy.io

    def variable(name: str, values: Array) -> Variable:
        if values.dtype.names:
            return _struct(path, name)
        if values.dtype == object:
            return _cell(path, name, values.size, lambda: values.flat)
        return Variable.of(path, name, values)

    stored = scipy.io.loadmat(path, appendmat=False, mat_dtype=True, spmatrix=False)
    return [variable(name, values) for name, values in stored.items() if isinstance(values, np.ndarray)]


def _open_v73(path: Path) -> list[Variable]:
    """An HDF5 file in which every array's axes are reversed."""
    import h5py

    def read(dataset: Any, region: tuple[slice, ...] = ()) -> Array:
        values: Array = np.empty(0) if "MATLAB_empty" in dataset.attrs else dataset[region[::-1]].T
        match dataset.attrs.get("MATLAB_class"):
            case b"char":
                return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
            case b"logical":
                return values.astype(bool)
        return values

    def variable(name: str, item: Any) -> Variable:
        if isinstance(item, h5py.Group):
            return _struct(path, name)
        if item.attrs.get("MATLAB_class") == b"cell":
            return _cell(path, name, item.size, lambda: (read(file[reference]) for reference in read(item).flat))
        if item.attrs.get("MATLAB_class") == b"char":
            return Variable.of(path, name, read(item))
        return Variable(path, name, item.shape[::-1], functools.partial(read, item), item.chunks and item.chunks[::-1])

    file = h5py.File(path, "r", locking=False)
    return [variable(name, item) for name, item in file.items() if not name.startswith("#")]


def _cell(path: Path, name: str, size: int, contents: Callable[[], Iterable[Array]]) -> Variable:
    def text(content: Array) -> str:
        if content.size > 1:
            raise ValueError(f"it is a cell array of arrays; save them as one array, such as cat(4, {name}{{:}})")
        return "".join(map(str, content.flat))

    return Variable(path, name, (size,), lambda region: np.array([text(content) for content in contents()])[region])


def _struct(path: Path, name: str) -> Variable:
    def refuse(_: object) -> Array:
        raise ValueError("it is a struct or a sparse matrix; save plain arrays, as with save -struct or full()")

    return Variable(path, name, (), refuse)
