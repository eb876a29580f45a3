"""The arrays of a MAT file. Cells become text when they are read, so an unused one never gets in the way."""

import functools
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.exceptions import ComplexWarning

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
    from scipy.io.matlab import MatlabOpaque

    def variable(name: str, values: Array) -> Variable:
        if isinstance(values, MatlabOpaque):
            *first_fields, kind, _ = map(_text, values.flat[0])
            # Some releases of SciPy call every object None, and keep its name in its first field.
            return _object(path, first_fields[0] if name == "None" else name, kind)
        if values.dtype.names:
            return _struct(path, name)
        if values.dtype == object:
            return _cell(path, name, values.size, lambda: values.flat)
        return Variable.of(path, name, values)

    return [variable(name, values) for name, values in _load_v5(path)]


def _load_v5(path: Path) -> list[tuple[str, Array]]:
    """SciPy only warns when it drops an imaginary part or an object. Such files are read a variable at a time."""
    from scipy.io.matlab import MatReadWarning, varmats_from_mat

    try:
        return _load_in_matlabs_types(path)
    except ComplexWarning, MatReadWarning:
        with path.open("rb") as file:
            single_files = [single for _, single in varmats_from_mat(file)]
    arrays = []
    for single in single_files:
        try:
            arrays += _load_in_matlabs_types(single)
        except ComplexWarning:
            arrays += _load(single, mat_dtype=False)
    return arrays


def _load_in_matlabs_types(file: Path | BinaryIO) -> list[tuple[str, Array]]:
    from scipy.io.matlab import MatReadWarning

    with warnings.catch_warnings():
        warnings.simplefilter("error", ComplexWarning)
        warnings.simplefilter("error", MatReadWarning)
        return _load(file, mat_dtype=True)


def _load(file: Path | BinaryIO, *, mat_dtype: bool) -> list[tuple[str, Array]]:
    from scipy.io import loadmat

    stored = loadmat(file, appendmat=False, mat_dtype=mat_dtype, spmatrix=False)
    return [(name, values) for name, values in stored.items() if isinstance(values, np.ndarray) and name[0] != "_"]


def _text(field: object) -> str:
    return field.decode() if isinstance(field, bytes) else str(field)


def _open_v73(path: Path) -> list[Variable]:
    """An HDF5 file in which every array's axes are reversed."""
    import h5py

    def read(dataset: Any, region: tuple[slice, ...] = ()) -> Array:
        values: Array = np.empty(0) if "MATLAB_empty" in dataset.attrs else dataset[region[::-1]].T
        if values.dtype.names == ("real", "imag"):
            return np.asarray(values["real"] + 1j * values["imag"])
        match dataset.attrs.get("MATLAB_class"):
            case b"char":
                return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
            case b"logical":
                return values.astype(bool)
        return values

    def variable(name: str, item: Any) -> Variable:
        kind = _text(item.attrs.get("MATLAB_class", ""))
        if "MATLAB_object_decode" in item.attrs or kind in ("categorical", "string"):
            return _object(path, name, kind)
        if isinstance(item, h5py.Group):
            return _struct(path, name)
        if kind == "cell":
            return _cell(path, name, item.size, lambda: (read(file[reference]) for reference in read(item).flat))
        if kind == "char":
            return Variable.of(path, name, read(item))
        return Variable(path, name, item.shape[::-1], functools.partial(read, item), item.chunks and item.chunks[::-1])

    file = h5py.File(path, "r", locking=False)
    return [variable(name, item) for name, item in file.items() if not name.startswith("#")]


def _cell(path: Path, name: str, size: int, contents: Callable[[], Iterable[Array]]) -> Variable:
    def text(content: Array) -> str:
        if content.size > 1 or content.dtype.names:
            raise ValueError(
                f"it is a cell array of arrays or objects; save one array, such as cat(4, {name}{{:}}) for images "
                f"or cellstr(string({name})) for labels"
            )
        return "".join(map(str, content.flat))

    return Variable(path, name, (size,), lambda region: np.array([text(content) for content in contents()])[region])


def _struct(path: Path, name: str) -> Variable:
    return _unreadable(path, name, "a struct or a sparse matrix; save plain arrays, as with save -struct or full()")


def _object(path: Path, name: str, kind: str) -> Variable:
    remedy = f"cellstr({name})" if kind in ("categorical", "string") else "plain arrays"
    return _unreadable(path, name, f"a MATLAB {kind}, which only MATLAB can read; save {remedy} instead")


def _unreadable(path: Path, name: str, what: str) -> Variable:
    def refuse(_: object) -> Array:
        raise ValueError(f"it is {what}")

    return Variable(path, name, (), refuse)
