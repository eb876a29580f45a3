"""The official binary files of STL-10, CIFAR-10 and MNIST."""

import gzip
import math
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from cnnpipe.core.regions import Array, Shape
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.axes import stack_entries
from cnnpipe.formats.arrays.columns import name_classes
from cnnpipe.formats.entries import Entry, Variable, reading

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_MOST_GZIP_RATIO = 1032


def _records(
    path: Path, shape: Shape, dtype: str = "u1", offset: int = 0, skip: int = 0, n: int | None = None
) -> Variable:
    """Records of one shape, each after `skip` other bytes. A gzip file must say how many it has."""
    size = skip + math.prod(shape) * np.dtype(dtype).itemsize
    available = path.stat().st_size * (_MOST_GZIP_RATIO if path.suffix == ".gz" else 1) - offset
    has_enough = 0 < (n or 1) * size <= available
    if not has_enough or (path.suffix != ".gz" and available != (n or available // size) * size):
        raise CnnpipeError(f"{path} is cut short or damaged: it does not hold whole records of {size:,} bytes")
    n = available // size if n is None else n
    file = _open(path)  # Kept open, since seeking in a new gzip stream starts from the top.

    def select(region: tuple[slice, ...]) -> Array:
        start, stop, _ = region[0].indices(n)
        file.seek(offset + start * size)
        content = file.read((stop - start) * size + (stop == n))  # Reaching the end checks gzip's checksum.
        if len(content) != (stop - start) * size:
            raise CnnpipeError(f"{path} is cut short or damaged: it does not hold the {n:,} records that it claims")
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        return records[:, skip:].view(dtype).reshape(-1, *shape)

    variable = Variable(path, path.name, (n, *shape), select)
    weakref.finalize(variable, file.close)
    return variable


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _with_labels(entries: list[Entry], numbers: Array, names_file: Path | None, first: int, path: Path) -> list[Entry]:
    if numbers.shape != (len(entries),):
        raise CnnpipeError(f"{path} has {numbers.size:,} labels for {len(entries):,} images")
    labels = [str(number) for number in numbers.tolist()]
    if names_file and names_file.exists():
        with reading(names_file, "UTF-8 text"):
            names = [name for line in names_file.read_text("utf-8-sig").splitlines() if (name := line.strip())]
        labels = name_classes(numbers, names, first, path)
    return [entry._replace(label=label) for entry, label in zip(entries, labels, strict=True)]


def _read_stl10(path: Path) -> list[Entry]:
    entries = stack_entries(_records(path, (3, 96, 96)), "ncwh", path.name)
    if path.name.startswith("unlabeled"):
        return entries
    labels_file = path.with_name(path.name.replace("_X", "_y"))
    with reading(labels_file, "STL-10 labels"):
        numbers = np.fromfile(labels_file, np.uint8)
    return _with_labels(entries, numbers, path.with_name("class_names.txt"), 1, labels_file)


def _read_cifar10(path: Path) -> list[Entry]:
    entries = stack_entries(_records(path, (3, 32, 32), skip=1), "nchw", path.name)
    numbers = np.array(np.memmap(path, np.uint8, "r")[:: 1 + 3 * 32 * 32])
    return _with_labels(entries, numbers, path.with_name("batches.meta.txt"), 0, path)


def _idx(path: Path, n_axes: int) -> Variable:
    with reading(path, "an idx file"), _open(path) as file:
        header = file.read(4 + 4 * n_axes)
    if len(header) < 4 + 4 * n_axes or header[:2] != b"\0\0" or header[2] not in _IDX_TYPES or header[3] != n_axes:
        raise CnnpipeError(f"{path} is not an idx file of {'images' if n_axes == 3 else 'labels'}")
    n, *shape = np.frombuffer(header[4:], ">u4").tolist()
    return _records(path, tuple(shape), _IDX_TYPES[header[2]], len(header), n=n)


def _read_mnist(path: Path) -> list[Entry]:
    images = _idx(path, 3)
    stem = path.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    labels_file = next(filter(Path.exists, (path.with_name(stem), path.with_name(f"{stem}.gz"))), None)
    if path.suffix == ".gz":
        images.read((slice(images.shape[0] - 1, None),))  # Refuse a false count before making its entries.
    entries = stack_entries(images, "nhw", path.name)
    return _with_labels(entries, _idx(labels_file, 1).read(), None, 0, labels_file) if labels_file else entries


_FORMATS: list[tuple[str, Callable[[Path], list[Entry]]]] = [
    (r"(train|test|unlabeled)_X\.bin", _read_stl10),
    (r"(data_batch_\d+|test_batch)\.bin", _read_cifar10),
    (r".*idx3.ubyte(\.gz)?", _read_mnist),
]


def reader_for(name: str) -> Callable[[Path], list[Entry]] | None:
    return next((reader for pattern, reader in _FORMATS if re.fullmatch(pattern, name)), None)


def is_companion(name: str) -> bool:
    """Whether this is a file of labels or class names, or a packed copy, that goes with a file of images."""
    return bool(re.fullmatch(r"(train|test)_y\.bin|class_names\.txt|batches\.meta\.txt|.*idx[13].ubyte(\.gz)?", name))
