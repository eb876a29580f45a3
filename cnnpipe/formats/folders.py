"""Folders of image files, and manifests that list them."""

import functools
import math
import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import SPLIT_NAMES, Entry, Reading
from cnnpipe.formats.images import pictures
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.labels.tables import read_table

_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER or name.endswith(".zarr") or ".zarr." in name


def file_entry(path: str, options: Reading) -> Entry:
    return Entry(_as_text(path), _reader(options.layout), path)


def _as_text(name: str) -> str:
    """A file's name, with any bytes that are not text written out."""
    return os.fsencode(name).decode(errors="backslashreplace")


@functools.cache
def _reader(layout: str | None) -> Callable[[str], StoredImage]:
    return functools.partial(pictures.open_picture, layout=layout)


def _walk(folder: Path, options: Reading, above: frozenset[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that holds images, with their names. Links are followed, but not round in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as listing:
        is_folder = {item.name: item.is_dir() for item in listing if not is_clutter(item.name)}
    names = natural_order(is_folder)
    files = [name for name in names if not is_folder[name]]
    others = (name for name in files if not name.lower().endswith(pictures.SUFFIXES))
    options.passed_over.update(Path(name).suffix.lower() or "(no extension)" for name in others)
    if images := [name for name in files if name.lower().endswith(pictures.SUFFIXES)]:
        yield folder, images
    for name in filter(is_folder.__getitem__, names):
        yield from _walk(folder / name, options, above | {real})


def read_folder(root: Path, options: Reading) -> list[Entry]:
    """[SPLIT/][CLASS/…/]file. Files outside any class folder are unlabeled."""
    found = [(folder.relative_to(root).parts, folder, names) for folder, names in _walk(root, options, frozenset())]
    tops = {parts[0] for parts, _, _ in found if parts}
    splits = {top: SPLIT_NAMES[top.casefold()] for top in tops if top.casefold() in SPLIT_NAMES}
    others = sorted(tops - set(splits))
    has_classes = {splits.get(parts[0]) for parts, _, _ in found if len(parts) > 1}
    if others and "train" in has_classes:
        raise CnnpipeError(
            f"{root} holds {others[0]}/ beside {min(splits)}/, and it is unclear which split that is; "
            "move it, or give the folders as --train and --test"
        )
    if others:  # Among class folders, "train" is a vehicle and "valid" a verdict.
        splits = {top: split for top, split in splits.items() if split == "unlabeled"}

    entries = []
    for parts, folder, names in found:
        split = splits.get(parts[0], "") if parts else ""
        classes = parts[1:] if split else parts
        label = unicodedata.normalize("NFC", _as_text(classes[0])) if classes else ""
        prefix = "" if folder == Path() else f"{folder}/"
        entries += [file_entry(prefix + name, options)._replace(label=label, split=split) for name in names]
    return entries


def read_manifest(path: Path, options: Reading) -> list[Entry]:
    entries, first_lines = [], dict[str, int]()
    for row in read_table(path, ("path",), options.columns, options.wants_labels):
        file = str(path.parent / row.key)
        if first_lines.setdefault(file, row.line) != row.line:
            raise CnnpipeError(f"{path} lists {row.key} on lines {first_lines[file]} and {row.line}; keep one")
        target = math.nan if row.target is None else row.target
        entry = file_entry(file, options)
        entries.append(
            entry._replace(label=row.label or "", split=row.split or "", group=row.group or "", target=target)
        )
    return entries
