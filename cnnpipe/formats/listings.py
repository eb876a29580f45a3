"""The image files below a folder, as a tree."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cnnpipe.core.names import natural_order
from cnnpipe.formats.entries import Reading, reading
from cnnpipe.formats.images import pictures
from cnnpipe.formats.labels.path_patterns import glob_filter

OME_ZARR = ".ome.zarr"
_CLUTTER = {
    *("__macosx", "__pycache__", "icon\r", "@eadir", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
}


@dataclass(eq=False)
class Folder:
    path: Path
    images: list[str]
    children: list[Folder]  # Only those with images somewhere below them.

    @property
    def name(self) -> str:
        return self.path.name

    def walk(self) -> Iterator[Folder]:
        yield self
        for child in self.children:
            yield from child.walk()


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def kind_of(name: str) -> str:
    """How a file that is passed over is counted."""
    return Path(name).suffix.lower() or "(no extension)"


def list_folder(root: Path, options: Reading) -> Folder:
    has_globs = options.include or options.exclude
    keeps = glob_filter(options.include, options.exclude, root) if has_globs else None
    return _list(root, "", keeps, options, frozenset())


def _list(
    path: Path, prefix: str, keeps: Callable[[str], bool] | None, options: Reading, above: frozenset[Path]
) -> Folder:
    """Links are followed, but not round in circles. `prefix` is the path below the root."""
    if (real := path.resolve()) in above:
        return Folder(path, [], [])
    images, subfolders = [], []
    with reading(path, "a folder"), os.scandir(path) as listing:
        items = [item for item in listing if not is_clutter(item.name)]
    for item in items:
        name, is_folder = item.name.lower(), item.is_dir()
        if name.endswith(OME_ZARR if is_folder else pictures.SUFFIXES):
            images.append(item.name)
        elif is_folder and not name.endswith(".zarr") and ".zarr." not in name:
            subfolders.append(item.name)
        else:
            options.passed_over[".zarr" if is_folder else kind_of(name)] += 1

    kept = [name for name in images if keeps(prefix + name)] if keeps else images
    options.pass_over("excluded", len(images) - len(kept))
    children = [
        _list(path / name, f"{prefix}{name}/", keeps, options, above | {real}) for name in natural_order(subfolders)
    ]
    return Folder(path, natural_order(kept), [child for child in children if child.images or child.children])
