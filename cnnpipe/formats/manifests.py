"""Tables that list image files."""

import collections
import functools
import math
import os
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Reading, reading
from cnnpipe.formats.folders import file_entry, list_images_in
from cnnpipe.formats.labels.file_names import NameIndex, closest, loose, only_match
from cnnpipe.formats.labels.tables import Row, read_table
from cnnpipe.formats.listings import OME_ZARR


def read_manifest(path: Path, options: Reading) -> list[Entry]:
    rows = read_table(path, ("path",), options.columns, options.wants_labels)
    entries, first_lines = [], dict[str, int]()
    for row, file in zip(rows, find_files(rows, path), strict=True):
        first_line = first_lines.setdefault(os.path.normpath(file), row.line)
        if first_line != row.line:
            raise CnnpipeError(f"{path} lists {row.key} on lines {first_line} and {row.line}; keep one")
        entry = file_entry(file, options, row.label or "", row.split or "")
        entries.append(entry._replace(group=row.group or "", target=math.nan if row.target is None else row.target))
    return entries


def find_files(rows: list[Row], manifest: Path) -> list[str]:
    """Each row's file. One that is not found keeps its typed path, and is reported when it is read."""
    typed = [manifest.parent / os.fsdecode(row.key.encode()) for row in rows]
    spellings = _Spellings()
    found = [only_match(spellings.of(path), row, manifest) for path, row in zip(typed, rows, strict=True)]
    if rows and not any(found):  # The table names no folders, or those of another machine.
        tree = list_images_in(manifest.parent, Reading())
        files = [str(folder.path / name) for folder in tree.walk() for name in folder.images]
        found = NameIndex(files, manifest).match(rows)
    return [file or str(path) for file, path in zip(found, typed, strict=True)]


class _Spellings:
    """The files at a path, however each part of it is spelled on the disk."""

    def __init__(self) -> None:
        self._listing = functools.cache(_loose_listing)

    def of(self, path: Path, is_folder: bool = False) -> list[str]:
        if _is_kind(str(path), is_folder):
            return [str(path)]
        if path.parent == path:
            return []
        folders = self.of(path.parent, is_folder=True)
        similar = [str(Path(folder, name)) for folder in folders for name in self._listing(folder)[loose(path.name)]]
        return closest(path.name, [other for other in similar if _is_kind(other, is_folder)])


def _is_kind(path: str, is_folder: bool) -> bool:
    """Unlike Path's tests, these take any text, even one too long for a name."""
    return os.path.isdir(path) if is_folder or path.endswith(OME_ZARR) else os.path.isfile(path)  # noqa: PTH112, PTH113


def _loose_listing(folder: str) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    with reading(folder, "a folder"):
        for path in sorted(Path(folder).iterdir()):
            names[loose(path.name)].append(path.name)
    return names
