"""Folders of image files, whose names give the splits and the classes."""

import collections
import functools
import logging
import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from cnnpipe.errors import BadImageError, CnnpipeError
from cnnpipe.formats.arrays.labelled import read_arrays
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.images import pictures
from cnnpipe.formats.images.stored import StoredImage
from cnnpipe.formats.labels.spelling import SPLIT_NAMES, is_generic, parse_name
from cnnpipe.formats.listings import OME_ZARR, Folder, list_folder
from cnnpipe.formats.masks_beside import remove_masks

log = logging.getLogger("cnnpipe")


def file_entry(path: str, options: Reading, label: str = "", split: str = "") -> Entry:
    return Entry(_as_text(path), _reader(options.layout), path, label, split)


def _as_text(name: str) -> str:
    """A file's name, with any bytes that are not text written out."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


@functools.cache
def _reader(layout: str | None) -> Callable[[str], StoredImage]:
    return functools.partial(_open_file, layout=layout)


def _open_file(path: str, layout: str | None) -> StoredImage:
    if not path.lower().endswith(OME_ZARR):
        return pictures.open_picture(path, layout)
    image, *others = read_arrays(Path(path), Reading(layout))
    if others:
        raise BadImageError(f"{path} is a stack of {1 + len(others)} images; load it as a source of its own")
    return image.open()


def files_behind(entry: Entry) -> list[Path]:
    """Every file that an image file's pixels may depend on. Some need not exist."""
    path = str(entry.key)
    if path.lower().endswith(OME_ZARR):
        return sorted(Path(path).rglob("*"))
    has_notes = path.lower().endswith(pictures.TIFF_SUFFIXES)
    return [Path(path + ending) for ending in (("", ".aux.xml", ".msk") if has_notes else ("",))]


def list_images_in(root: Path, options: Reading) -> Folder:
    tree = list_folder(root, options)
    options.pass_over("masks", remove_masks(tree))
    return tree


def read_folder(root: Path, options: Reading) -> list[Entry]:
    """[SPLIT/][CLASS/…/]file. Files outside any class folder are unlabeled."""
    entries = []
    for folder, split, label in _Meanings(options).of(list_images_in(root, options)):
        prefix = "" if folder.path == Path() else f"{folder.path}/"
        entries += [file_entry(prefix + name, options, label, split) for name in folder.images]
    return entries


class _Meanings:
    """Reads each folder as a split, a class, or a mere wrapper around the rest."""

    def __init__(self, options: Reading) -> None:
        self._classes = set(options.known_classes)
        self._gives_labels = options.wants_labels and options.label_from is None
        self._gives_splits = options.wants_labels

    def of(self, folder: Folder, split: str = "", label: str = "") -> Iterator[tuple[Folder, str, str]]:
        """Each folder from this one down, with its split and its label."""
        yield folder, split, label
        splits = {} if split else self._splits_within(folder, is_class=bool(label))
        if not label and not splits and self._gives_labels:
            _remark_on_shared_subfolders(folder)
        # Training comes first, so that its classes are known in the other splits.
        for child in sorted(folder.children, key=lambda child: splits.get(child.name) != "train"):
            if child.name in splits:
                yield from self.of(child, splits[child.name], label)
            elif label or self._is_wrapper(child, folder):
                yield from self.of(child, split, label)
            else:
                self._require_no_copy(child, folder)
                self._classes.add(_label_of(child))
                yield from self.of(child, split, _label_of(child))

    def _is_wrapper(self, child: Folder, parent: Folder) -> bool:
        """Unpacking an archive leaves such folders: seg_train/seg_train/CLASS, train/images/file, pets/CLASS."""
        if len(parent.children) > 1 or _label_of(child) in self._classes:
            return False
        name = parse_name(child.name)
        says_nothing = is_generic(child.name) or (bool(name.split) and not name.words) or child.name == "unknown"
        holds_classes = any(len(folder.children) > 1 for folder in child.walk())
        return says_nothing or holds_classes or child.name == parent.path.absolute().name

    def _splits_within(self, folder: Folder, is_class: bool) -> dict[str, str]:
        """By the name of the child. Among class folders, "train" is a vehicle and "valid" a verdict."""
        splits = _named_splits(folder)
        if not splits:
            return {}
        others = [child.name for child in folder.children if child.name not in splits]
        training = [child for child in folder.children if splits.get(child.name) == "train"]
        has_several = bool(training) and not {"test", "val"}.isdisjoint(splits.values())
        if is_class:
            if (has_several or not others) and any(child.children for child in training) and self._gives_labels:
                raise CnnpipeError(
                    f"{folder.path} is a data set of its own, with splits, and other folders lie beside it; "
                    "give one data set as the source, or say where the labels are with --label-from"
                )
            return splits if has_several else {}

        if others and (has_several or any(map(_has_classes, training))) and self._gives_splits:
            raise CnnpipeError(
                f"{folder.path} holds {others[0]}/ beside {min(splits)}/, and it is unclear which split that is; "
                "leave it out with --exclude, or give the folders as --train and --test"
            )
        return {name: split for name, split in splits.items() if not others or "unlabel" in name.casefold()}

    def _require_no_copy(self, child: Folder, parent: Folder) -> None:
        """Archives often hold their data set twice, once more inside itself."""
        if len(child.children) < 2 or not self._gives_labels:
            return
        siblings = {sibling.name for sibling in parent.children if sibling is not child}
        if all(inner.name in siblings for inner in child.children):
            raise CnnpipeError(
                f"{child.path} holds the same class folders as {parent.path}, so it is no class; "
                "give it as the source, or leave it out with --exclude"
            )


def _remark_on_shared_subfolders(folder: Folder) -> None:
    """site1/cat beside site2/cat has the same form as cat/2024 beside dog/2024."""
    if len(folder.children) < 2 or len(folder.children[0].children) < 2 or _named_splits(folder.children[0]):
        return
    first, *others = ([inner.name for inner in child.children] for child in folder.children)
    if all(names == first for names in others):
        log.warning(
            f"the classes are the folders of {folder.path}, and each holds {first[0]}/ and {first[1]}/; "
            "if those are the classes, give --label-from '([^/]+)/[^/]+$'"
        )


def _label_of(folder: Folder) -> str:
    return unicodedata.normalize("NFC", _as_text(folder.name))


def _has_classes(split: Folder) -> bool:
    return any(child.children or not is_generic(child.name) for child in split.children)


def _named_splits(folder: Folder) -> dict[str, str]:
    """training_set names a split. seg_train does only beside the like of seg_test, and test1 not beside test2."""
    names = {child.name: parse_name(child.name) for child in folder.children}
    splits_by_words = collections.defaultdict(set)
    for split, words in names.values():
        splits_by_words[words].add(split)
    counts = collections.Counter(names.values())

    splits = {}
    for text, name in names.items():
        has_partner = len(splits_by_words[name.words] - {""}) > 1
        stands_alone = not name.words and (counts[name] == 1 or "unlabel" in text.casefold())
        if name.split and (has_partner or stands_alone or text.casefold() in SPLIT_NAMES):
            splits[text] = name.split
    return splits
