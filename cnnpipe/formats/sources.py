"""Tells what kind of source a path is, and lists its images."""

import re
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays import binaries, variables
from cnnpipe.formats.arrays.labelled import read_arrays
from cnnpipe.formats.arrays.zarr_stores import is_zarr
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.folders import file_entry, is_clutter, read_folder, read_manifest
from cnnpipe.formats.images import pictures
from cnnpipe.formats.labels import tables

_KINDS = "image files or folders, a CSV manifest, .npy, .npz, .mat, Zarr, and the STL-10, CIFAR-10 and MNIST files"


def read_source(path: Path, options: Reading) -> list[Entry]:
    if not path.exists():
        raise CnnpipeError(f"{path} does not exist; check the path")
    suffix = path.suffix.lower()
    if is_zarr(path) or (path.is_file() and suffix in variables.SUFFIXES):
        entries = read_arrays(path, options)
    elif path.is_dir():
        entries = _read_data_set(path, options) or read_folder(path, options)
        entries.sort(key=lambda entry: ("train", "", "test", "val", "unlabeled").index(entry.split))
    elif reader := binaries.reader_for(path.name):
        entries = reader(path)
    elif suffix in tables.SUFFIXES:
        entries = read_manifest(path, options)
    elif suffix in pictures.SUFFIXES:
        entries = [file_entry(str(path), options)]
    else:
        raise CnnpipeError(f"{path} is of no known kind; cnnpipe reads {_KINDS}")
    if not entries:
        raise CnnpipeError(f"{path} holds no images; cnnpipe reads {_KINDS}")
    return entries


def _read_data_set(folder: Path, options: Reading) -> list[Entry]:
    """A folder of official binary files, or of train.npz and test.npz. Their names give the splits."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_member = binaries.reader_for(path.name) or re.fullmatch(r"(train|test|unlabeled)\.npz", path.name)
        if is_member and path.is_file() and not is_clutter(path.name):
            files.setdefault(path.name.removesuffix(".gz"), path)  # An unpacked copy counts once.
    entries = []
    for name, path in files.items():
        split = "test" if re.search("test|t10k", name) else "unlabeled" if "unlabeled" in name else "train"
        entries += [entry._replace(split=split if len(files) > 1 else "") for entry in read_source(path, options)]
    return entries
