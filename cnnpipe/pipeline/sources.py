"""What a caller may give as images, in one form."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cnnpipe.core.values import PathLike
from cnnpipe.errors import UsageError
from cnnpipe.formats.arrays.held import HeldArray
from cnnpipe.pipeline.arguments import ArrayLike
from cnnpipe.store.metadata import peek

type Images = PathLike | ArrayLike | Sequence[ArrayLike]
type Labels = ArrayLike | Sequence[str | float]
type Source = Path | HeldArray


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_source(images: Images, labels: Labels | None = None) -> Source:
    if not isinstance(images, str | os.PathLike):
        return HeldArray(images, labels)
    if labels is not None:
        raise UsageError(f"an array of labels goes with an array of images, and {images} is a path; give a label table")
    return Path(images)


def as_sources(images: Images | Sequence[PathLike], labels: Labels | None = None) -> list[Source]:
    """Several paths are several sources. Several arrays are one, with an image each."""
    is_text = isinstance(images, Sequence | set) or getattr(getattr(images, "dtype", None), "kind", "") in ("U", "O")
    if is_text and not is_path(images) and all(map(is_path, images)):  # type: ignore[arg-type]
        return [as_source(path, labels) for path in images]  # type: ignore[union-attr]
    return [as_source(images, labels)]  # type: ignore[arg-type]


def sources_by_split(
    given: Mapping[str, Images | None], labels: Labels | Mapping[str, Labels] | None
) -> dict[str, Source]:
    """Both are keyed by split, or by "" for a bare source. Labels need no key if only one array could have them."""
    images = {split: source for split, source in given.items() if source is not None}
    if not images:
        raise UsageError("there is nothing to load; give a SOURCE, or `train`, `test` or `unlabeled`")
    arrays = [split for split, source in images.items() if not is_path(source) and split != "unlabeled"]
    if not isinstance(labels, Mapping):
        if labels is not None and len(arrays) != 1:
            raise UsageError("an array of labels goes with one array of images; for two, give {'train': …, 'test': …}")
        labels = {} if labels is None else {arrays[0]: labels}
    if spare := set(labels) - set(arrays):
        raise UsageError(f"there are labels for '{spare.pop()}', and no array of such images")
    return {split: as_source(source, labels.get(split)) for split, source in images.items()}


def table_or_array[Held](labels: PathLike | Held | None) -> tuple[PathLike | None, Held | None]:
    return (labels, None) if isinstance(labels, str | os.PathLike) else (None, labels)


def paths_among(sources: Sequence[Source]) -> list[Path]:
    return [source for source in sources if isinstance(source, Path)]


def are_artifacts(sources: Sequence[Source]) -> bool:
    return bool(sources) and all(isinstance(source, Path) and source.is_dir() and peek(source) for source in sources)
