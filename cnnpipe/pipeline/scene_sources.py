"""Tells when a command's sources are scenes, and pairs them with their masks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.values import PathLike
from cnnpipe.errors import UsageError
from cnnpipe.formats.arrays.held import HeldArray
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.labels.path_patterns import captured
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.formats.scenes.pairs import Pair, has_own_masks, pair_scenes
from cnnpipe.pipeline.arguments import ArrayLike
from cnnpipe.pipeline.listing import given_sources
from cnnpipe.pipeline.selection import reading_options
from cnnpipe.pipeline.sources import Source, is_path, sources_by_split
from cnnpipe.store.destination import plain_file

type Masks = PathLike | ArrayLike

_FOR_WHOLE_IMAGES = ("size", "labels", "label_from", "target_column", "flip", "classes", "limit", "sample", "skip_bad")
_FOR_SCENES = ("ignore", "level", "pixels", "unlabeled_pixels")


@dataclass(frozen=True)
class SceneListing:
    pairs: list[Pair]
    reading: Reading

    @property
    def files(self) -> list[Path]:
        return self.reading.files_read

    def stamp(self) -> str:
        """It changes whenever a scene, a mask or a split does."""
        return hash_of([[list(map(str, pair)) for pair in self.pairs], list(map(fingerprints.stamp, self.files))])


def list_scenes(arguments: Mapping[str, Any], output: Path) -> SceneListing | None:
    """None unless there are `masks`, or sources that bring their own. `arguments` are those of `load_images`."""
    reading, given = reading_options(arguments, wants_labels=True), given_sources(arguments)
    for_images = [name for name in _FOR_WHOLE_IMAGES if arguments[name] is not None and arguments[name] is not False]
    paths = [Path(source) for source in given.values() if is_path(source)]
    if arguments["masks"] is None and (for_images or not any(has_own_masks(path, reading) for path in paths)):
        if for_scenes := [name for name in _FOR_SCENES if arguments[name] is not None]:
            raise UsageError(f"`{for_scenes[0]}` is for scenes; give `masks` too")
        return None
    if for_images:
        raise UsageError(f"`{for_images[0]}` is for whole images, and with `masks` they are scenes; drop it")
    pairs = scene_pairs(sources_by_split(given, None), arguments["masks"], reading, output.with_suffix(".arrays"))
    return SceneListing(pairs, reading)


def scene_pairs(sources: Mapping[str, Source], masks: Masks | None, options: Reading, folder: Path) -> list[Pair]:
    """Scenes are read from files whenever they are needed, so any arrays are first saved in `folder`."""
    paths = {
        split: _saved(source.images, "scene", folder) if isinstance(source, HeldArray) else source
        for split, source in sources.items()
    }
    masks_path = None if masks is None else Path(str(masks)) if is_path(masks) else _saved(masks, "mask", folder)
    pairs = pair_scenes(paths, masks_path, options)
    paired = (path for pair in pairs for path in (pair.image, pair.mask) if path)
    options.files_read += dict.fromkeys([*filter(Path.is_file, paths.values()), *paired])
    if options.group_from:
        pairs = [
            pair._replace(group=captured(options.group_from, str(pair.image), Path()) or pair.group) for pair in pairs
        ]
    return pairs


def _saved(array: Any, kind: str, folder: Path) -> Path:
    if isinstance(array, list | tuple):
        raise UsageError("a scene is one array (row, column[, channel]); save several as files, in one folder")
    if np.ma.is_masked(array) and kind == "scene":
        raise UsageError(
            "a masked scene cannot be saved as it is; fill it with an unused value, and name that as `nodata`"
        )
    values = array.astype(float).filled(np.nan) if np.ma.is_masked(array) else np.asarray(array)
    path = folder / f"{kind}-{hash_of_array(values)[:12]}.npy"
    with plain_file(path, [], values.nbytes) as temporary, temporary.open("wb") as file:
        np.save(file, values, allow_pickle=False)
    return path
