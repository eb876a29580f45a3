"""Lists the scenes of some sources, each with its mask and its split."""

import collections
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.zarr_stores import is_zarr
from cnnpipe.formats.entries import Reading, require_exists
from cnnpipe.formats.images import pictures
from cnnpipe.formats.labels import tables
from cnnpipe.formats.labels.sheets import Sheet, read_sheet
from cnnpipe.formats.labels.spelling import SPLIT_NAMES, is_missing
from cnnpipe.formats.listings import is_clutter, list_folder
from cnnpipe.formats.manifests import find_files, read_manifest
from cnnpipe.formats.scenes.masks import SHAPE_SUFFIXES

_IMAGES, _MASKS = "images", "masks"
_MASK_SUFFIXES = (*pictures.SUFFIXES, *SHAPE_SUFFIXES, ".npy")
_MASK_AFFIX = re.compile(r"[ _.-](mask|label|gt)s?$", re.IGNORECASE)


class Pair(NamedTuple):
    image: Path
    mask: Path | None = None
    split: str = ""  # Empty where the source names none.
    group: str = ""


def has_own_masks(source: Path, options: Reading) -> bool:
    """A manifest with a mask column and no other labels, or a folder with masks/ beside images/."""
    if source.is_dir():
        return any(_mask_folders(source))
    sheet = _manifest(source, options)
    has_labels = bool(sheet and sheet.find("label", "target", "class", options.columns.get("target", "target")))
    return bool(sheet and sheet.find("mask")) and not has_labels


def _manifest(source: Path, options: Reading) -> Sheet | None:
    is_table = source.suffix.lower() in tables.SUFFIXES and source.is_file()
    return read_sheet(source, (options.columns.get("path", "path"),)) if is_table else None


def _mask_folders(root: Path) -> Iterator[Path]:
    """Beside images that lie in no class folders."""
    if not root.is_dir():
        return
    splits = [child for child in sorted(root.iterdir()) if child.name.casefold() in SPLIT_NAMES]
    for folder in (root, *splits):
        images, masks = folder / _IMAGES, folder / _MASKS
        if masks.is_dir() and images.is_dir():
            names = [child.name.casefold() for child in images.iterdir()]
            if any(name.endswith((*pictures.SUFFIXES, ".zarr")) or name in SPLIT_NAMES for name in names):
                yield masks


def scenes_in(source: Path, options: Reading, leaving_out: Path | None = None) -> list[Pair]:
    """Without masks, unless a manifest names them. A folder of masks is passed over."""
    require_exists(source)
    if source.suffix.lower() in tables.SUFFIXES and source.is_file():
        return _listed(source, options)
    if source.is_file() or is_zarr(source):
        return [Pair(source)]
    unwanted = {path.resolve() for path in (*_mask_folders(source), leaving_out) if path} - {source.resolve()}
    pairs = []
    for folder in list_folder(source, options).walk():
        parts = folder.path.relative_to(source).parts
        split = next((SPLIT_NAMES[part.casefold()] for part in parts if part.casefold() in SPLIT_NAMES), "")
        paths = (folder.path / name for name in folder.images)
        pairs += [Pair(path, None, split) for path in paths if not any(map(path.resolve().is_relative_to, unwanted))]
    if not pairs:
        raise CnnpipeError(f"{source} holds no images; give image files, OME-Zarr folders or a manifest")
    return pairs


def _listed(manifest: Path, options: Reading) -> list[Pair]:
    # For scenes, the label column is that of the shapes.
    columns = {role: name for role, name in options.columns.items() if role != "label"}
    entries = read_manifest(manifest, Reading(options.layout, columns, options.wants_labels))
    masks = _listed_masks(_manifest(manifest, options))
    return [Pair(Path(str(entry.key)), masks.get(row), entry.split, entry.group) for row, entry in enumerate(entries)]


def _listed_masks(sheet: Sheet | None) -> dict[int, Path]:
    """By row. They are found as the images are."""
    if not (sheet and sheet.find("mask")):
        return {}
    rows = {
        row: tables.Row(sheet.lines[row].number, cell.replace("\\", "/"))
        for row, cell in enumerate(sheet.column("mask"))
        if not is_missing(cell)
    }
    return dict(zip(rows, map(Path, find_files(list(rows.values()), sheet.path)), strict=True))


def pair_scenes(sources: Mapping[str, Path], masks: Path | None, options: Reading) -> list[Pair]:
    """`sources` is keyed by split, or by "" for a bare source. Given `masks`, only test scenes keep their own."""
    if masks:
        require_exists(masks)
    pairs = []
    for role, source in sources.items():
        own_masks = [file for folder in _mask_folders(source) for file in _mask_files(folder)]
        found = _matched(scenes_in(source, options, masks), own_masks)
        pairs += [pair._replace(split=role or pair.split) for pair in found]
    if masks is None:
        return pairs

    is_training = {pair.image: pair.split in ("", "train") for pair in pairs}
    pairs = [pair._replace(mask=None) if is_training[pair.image] else pair for pair in pairs]
    if masks.is_dir() and not is_zarr(masks):
        return _matched(*_parted(pairs, _mask_files(masks)))
    if len(pairs) == 1 or masks.suffix.lower() in SHAPE_SUFFIXES:  # Shapes may lie on several scenes.
        return [pair._replace(mask=pair.mask or masks) for pair in pairs]
    if sum(is_training.values()) == 1:
        return [pair._replace(mask=masks) if is_training[pair.image] else pair for pair in pairs]
    return _matched(pairs, [masks])


def _mask_files(folder: Path) -> list[Path]:
    files = []
    for path in sorted(child for child in folder.iterdir() if not is_clutter(child.name)):
        if path.is_dir() and not is_zarr(path):
            files += _mask_files(path)
        elif path.is_dir() or path.name.lower().endswith(_MASK_SUFFIXES):
            files.append(path)
    return files


def stem_of(path: Path) -> str:
    return path.stem.removesuffix(".ome")


def _parted(pairs: list[Pair], files: list[Path]) -> tuple[list[Pair], list[Path]]:
    """Where masks lie among the images, they are the PNGs beside other files of their stem, and those named so."""
    images = {pair.image.resolve() for pair in pairs}
    not_png = {(path.parent, stem_of(path)) for path in images if path.suffix.lower() != ".png"}

    def is_mask(file: Path) -> bool:
        is_twin = file.suffix.lower() == ".png" and (file.parent, stem_of(file)) in not_png
        return file not in images or is_twin or bool(_MASK_AFFIX.search(stem_of(file)))

    masks = [file for file in files if is_mask(file.resolve())]
    taken = {file.resolve() for file in masks}
    return [pair for pair in pairs if pair.image.resolve() not in taken], masks


def _matched(pairs: list[Pair], masks: list[Path]) -> list[Pair]:
    """By stem and, among images of one stem, by the folders that they lie in."""
    by_stem = collections.defaultdict(list)
    for position, pair in enumerate(pairs):
        by_stem[stem_of(pair.image)].append(position)
    matched: dict[int, Path] = {}
    for mask in masks:
        namesakes = by_stem.get(stem_of(mask)) or by_stem.get(_MASK_AFFIX.sub("", stem_of(mask)))
        if not namesakes:
            raise CnnpipeError(f"the mask {mask} matches no image; name it like its image, or move it away")
        nearness = [len(set(pairs[at].image.resolve().parts) & set(mask.resolve().parts)) for at in namesakes]
        best, *tied = (at for at, near in zip(namesakes, nearness, strict=True) if near == max(nearness))
        if tied:
            raise CnnpipeError(
                f"the mask {mask} could be for {pairs[best].image} or {pairs[tied[0]].image}; rename one"
            )
        if matched.setdefault(best, mask) != mask:
            raise CnnpipeError(f"{pairs[best].image} has two masks, {matched[best]} and {mask}; keep one")
    return [pair._replace(mask=matched.get(position, pair.mask)) for position, pair in enumerate(pairs)]
