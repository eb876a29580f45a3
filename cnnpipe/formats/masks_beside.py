"""Tells the masks that lie among a data set's images, which are no images to learn from."""

import collections
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnpipe.core.regions import Shape
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.images.pictures import JPEG_SUFFIXES, open_picture
from cnnpipe.formats.labels.spelling import is_generic, parse_name
from cnnpipe.formats.listings import Folder

_MASK = r"masks?|gt|ground[ _-]?truths?|segmentations?|labels?|annotations?"
_MASK_WORDS = ("mask", "gt", "truth", "seg", "label", "annot")  # A far quicker first test.
_MASK_FOLDER = re.compile(rf"(binary ?)?(({_MASK}) ?)+(class|object)?")
_MASK_AFFIX = re.compile(rf"^(seg[ _.-]|{_MASK})[ _.-]*|[ _.-]*({_MASK}|seg)([ _-]\d\d?)?$")
_IMAGE_AFFIX = re.compile(r"^(image|img)[ _.-]*|[ _.-]*(image|img|sat|raw)$")
_MOST_SEEN = 9
_N_MASK_TONES, _MASK_SHARE = 16, 0.9  # Soft or compressed edges leave some pixels with other values.


class _Pair(NamedTuple):
    folder: Folder
    mask: str
    image: str


class _Tones(NamedTuple):
    size: Shape
    n_tones: int
    are_few: bool  # Whether a few of them cover nearly all the image.

    @classmethod
    def of(cls, path: Path) -> _Tones:
        values = open_picture(str(path)).values
        step = 1 + max(values.shape[:2]) // 256
        tones = values[::step, ::step, 0]
        counts = np.sort(np.unique(tones, return_counts=True)[1])
        share = counts[-_N_MASK_TONES:].sum() / tones.size
        if path.suffix.lower() in JPEG_SUFFIXES:  # Compression blurs black and white.
            share = max(share, np.mean((tones < 32) | (tones > 223)))
        return cls(values.shape[:2], len(counts), bool(share >= _MASK_SHARE))


def remove_masks(root: Folder) -> int:
    """Takes them out of the tree, and returns how many there were."""
    n_masks = sum(_remove_mask_folders(folder) for folder in root.walk())

    # Files that are named alike are judged together, since one mask may be blank and one image plain.
    by_naming: dict[tuple[str, ...], list[_Pair]] = collections.defaultdict(list)
    for folder in root.walk():
        for naming, pair in _pairs(folder):
            by_naming[naming].append(pair)
    masks = collections.defaultdict(set)
    for pairs in by_naming.values():
        if _mostly(pairs, _is_mask_of_image):
            for pair in pairs:
                masks[pair.folder.path].add(pair.mask)

    for folder in root.walk():
        if folder.path in masks:
            folder.images = [name for name in folder.images if name not in masks[folder.path]]
    return n_masks + sum(map(len, masks.values()))


def _remove_mask_folders(folder: Folder) -> int:
    """masks/ beside images/ or train/ holds masks. Among classes it may hold photographs of masks."""
    named = [child for child in folder.children if _MASK_FOLDER.fullmatch(" ".join(parse_name(child.name).words))]
    others = [child for child in folder.children if child not in named]
    if not named or not (others or folder.images):
        return 0
    if not others or not all(is_generic(child.name) or parse_name(child.name).split for child in others):
        rest = Folder(folder.path, folder.images, others)
        named = [child for child in named if _holds_masks(child) and not _holds_masks(rest)]
    folder.children = [child for child in folder.children if child not in named]
    return sum(len(inner.images) for child in named for inner in child.walk())


def _holds_masks(folder: Folder) -> bool:
    paths = [inner.path / name for inner in folder.walk() for name in inner.images]
    return _mostly(paths, lambda path: _Tones.of(path).are_few)


def _mostly[T](items: Sequence[T], holds: Callable[[T], bool]) -> bool:
    """Judged on a few, evenly spread."""
    seen, n_holding = items[:: 1 + len(items) // _MOST_SEEN], 0
    for item in seen:
        with contextlib.suppress(CnnpipeError):  # Loading a damaged file will say what is wrong with it.
            n_holding += holds(item)
    return 2 * n_holding > len(seen)


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _pairs(folder: Folder) -> Iterator[tuple[tuple[str, ...], _Pair]]:
    """Each file that is named like another's mask, as 1_mask.png or 1.png beside 1.jpg, and the way it is named."""
    stems = [_stem(name) for name in folder.images]
    all_stems = "/".join(stems)
    if len(set(stems)) == len(stems) and not any(word in all_stems for word in _MASK_WORDS):
        return
    by_subject = collections.defaultdict(list)
    for name, stem in zip(folder.images, stems, strict=True):
        by_subject[_IMAGE_AFFIX.sub("", stem)].append(name)
    for name, stem in zip(folder.images, stems, strict=True):
        affix = _MASK_AFFIX.search(stem)
        if not affix and name.lower().endswith(JPEG_SUFFIXES):
            continue
        subject = _IMAGE_AFFIX.sub("", _MASK_AFFIX.sub("", stem))
        if image := next((other for other in by_subject.get(subject, ()) if other != name), None):
            word = (affix[1] or affix[2]) if affix else ""
            yield (word, name.rpartition(".")[2], image.rpartition(".")[2]), _Pair(folder, name, image)


def _is_mask_of_image(pair: _Pair) -> bool:
    mask, image = _Tones.of(pair.folder.path / pair.mask), _Tones.of(pair.folder.path / pair.image)
    if _MASK_AFFIX.search(_stem(pair.mask)):
        return mask.are_few
    is_plainer = not image.are_few or 4 * mask.n_tones <= image.n_tones  # A dark image has few common tones too.
    return mask.size == image.size and mask.are_few and is_plainer
