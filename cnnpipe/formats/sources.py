"""Tells what kind of source a path is, and lists its images."""

import logging
import re
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays import binaries, variables
from cnnpipe.formats.arrays.labelled import is_known_name, read_arrays, read_variables
from cnnpipe.formats.arrays.zarr_stores import is_zarr
from cnnpipe.formats.entries import Entry, Reading, require_exists
from cnnpipe.formats.folders import file_entry, read_folder
from cnnpipe.formats.images import pictures
from cnnpipe.formats.labels import tables
from cnnpipe.formats.labels.path_patterns import glob_filter
from cnnpipe.formats.labels.spelling import minus_one_is_unlabeled, parse_name
from cnnpipe.formats.listings import is_clutter, kind_of, list_folder
from cnnpipe.formats.manifests import read_manifest

log = logging.getLogger("cnnpipe")

_KINDS = "image files or folders, a CSV manifest, .npy, .npz, .mat, Zarr, and the STL-10, CIFAR-10 and MNIST files"
_SPLIT_ORDER = {split: place for place, split in enumerate(("train", "", "test", "val", "unlabeled"))}


def read_source(path: Path, options: Reading) -> list[Entry]:
    require_exists(path)
    if path.is_dir() and not is_zarr(path):
        entries = sorted(_read_any_folder(path, options), key=lambda entry: _SPLIT_ORDER[entry.split])
    else:
        entries = _settled(_read_file(path, options), path.parent, options)
    if not entries and options.passed_over["excluded"]:
        raise CnnpipeError(f"--include and --exclude leave none of the images of {path}; mend the globs")
    if not entries:
        others = "".join(f", only {count:,} {kind}" for kind, count in options.passed_over.most_common(1))
        raise CnnpipeError(f"{path} holds no images{others}; cnnpipe reads {_KINDS}")
    return entries


def _read_file(path: Path, options: Reading) -> list[Entry]:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in variables.SUFFIXES:
        return read_arrays(path, options)
    if reader := binaries.reader_for(path.name):
        return reader(path)
    if suffix in tables.SUFFIXES:
        return read_manifest(path, options)
    if suffix in pictures.SUFFIXES:
        return [file_entry(str(path), options)]
    raise CnnpipeError(f"{path} is of no known kind; cnnpipe reads {_KINDS}")


def _settled(entries: list[Entry], root: Path, options: Reading) -> list[Entry]:
    """The entries of arrays or a manifest that the globs keep, with −1 read as its writer meant it."""
    if minus_one_is_unlabeled({entry.label for entry in entries}, options.known_classes):
        n_unlabeled = sum(entry.label == "-1" for entry in entries)
        log.info(f"{n_unlabeled:,} images with the label -1 are unlabeled; name it in --classes to keep it as a class.")
        entries = [entry._replace(label="") if entry.label == "-1" else entry for entry in entries]
    if not options.include and not options.exclude:
        return entries
    keeps = glob_filter(options.include, options.exclude, root)
    kept = [entry for entry in entries if keeps(entry.id.removeprefix(f"{root}/").replace(":", "/"))]
    options.pass_over("excluded", len(entries) - len(kept))
    return kept


def _read_any_folder(folder: Path, options: Reading) -> list[Entry]:
    contents = [path for path in sorted(folder.iterdir()) if not is_clutter(path.name)]
    members = _members(contents)
    arrays = [path for path in contents if path.suffix.lower() == ".npy" and is_known_name(path.stem)]
    is_data_set = sum(path.suffix != ".mat" for path in members) > 1
    if not is_data_set and (not (members or arrays) or _has_pictures(folder)):
        return read_folder(folder, options)

    unread = [path for path in contents if path not in (members or arrays) and not binaries.is_companion(path.name)]
    options.passed_over.update("folders" if path.is_dir() else kind_of(path.name) for path in unread)
    options.files_read += [path for path in contents if path not in unread]
    entries = _read_members(members, options) if members else _read_together(arrays, folder, options)
    return _settled(entries, folder, options)


def _has_pictures(folder: Path) -> bool:
    """More than the one preview that may lie among files of arrays."""
    return sum(len(inner.images) for inner in list_folder(folder, Reading()).walk()) > 1


def _members(files: list[Path]) -> dict[Path, str]:
    """The official binary files, and those such as train.npz, with the split that each one's name gives."""
    members = {}
    for path in files:
        if path.suffix == ".gz" and path.with_suffix("") in files:  # An unpacked copy counts once.
            continue
        name = parse_name(path.stem)
        if binaries.reader_for(path.name):
            is_test = re.search("test|t10k", path.name)
            members[path] = "test" if is_test else "unlabeled" if "unlabeled" in path.name else "train"
        elif path.suffix.lower() in (".npz", ".mat") and name.split and not name.words:
            members[path] = name.split
    return members


def _read_members(members: dict[Path, str], options: Reading) -> list[Entry]:
    entries = []
    for path, split in members.items():
        entries += [entry._replace(split=split if len(members) > 1 else "") for entry in _read_file(path, options)]
    return entries


def _read_together(arrays: list[Path], folder: Path, options: Reading) -> list[Entry]:
    """Such as x_train.npy and y_train.npy, as if they were one .npz file."""
    named = {key: variable for path in arrays for key, variable in variables.open_variables(path).items()}
    return read_variables(named, folder.resolve(), options)
