"""What every source of images is turned into: one entry an image, read later."""

import collections
import contextlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.errors import BadImageError as BadImageError
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.images.declared import AS_STORED, Choices, Declared
from cnnpipe.formats.images.stored import StoredImage

MOST_PIXELS = 178_000_000  # Just under Pillow's own limit.
MOST_VALUES = 2**31

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_NOT_AVAILABLE = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"}


class Entry(NamedTuple):
    id: str
    reader: Callable[[Any], StoredImage]
    key: str | int  # A file's path, or an image's position in an array.
    label: str = ""
    split: str = ""  # Empty where the source names none.
    group: str = ""
    target: float = math.nan

    def open(self) -> StoredImage:
        return self.reader(self.key)

    def read(self) -> Array:
        """(row, column, channel), as this image alone would be understood."""
        image = self.open()
        return image.shown(Choices(band_count=image.band_count)).pixels

    @property
    def is_file(self) -> bool:
        return isinstance(self.key, str)

    @property
    def is_labelled(self) -> bool:
        return bool(self.label) or not math.isnan(self.target)


@dataclass(frozen=True)
class Variable:
    """A named array in a file, read when it is asked for."""

    path: Path
    name: str
    shape: Shape
    select: Callable[[tuple[slice, ...]], Any]
    chunks: Shape | None = None
    dimensions: tuple[str | None, ...] = ()
    declared: Declared = AS_STORED

    @classmethod
    def of(cls, path: Path, name: str, values: Array) -> "Variable":
        return cls(path, name, values.shape, values.__getitem__)

    def read(self, region: tuple[slice, ...] | None = None) -> Array:
        with reading(f"'{self.name}' in {self.path}", "an array"):
            return np.asarray(self.select(region or (slice(None),) * len(self.shape)))


@dataclass
class Reading:
    """The user's say in how sources are read, and a tally of what was passed over."""

    layout: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # A manifest's own names for its columns.
    wants_labels: bool = True
    band_count: int | None = None  # What a model expects of each image.
    passed_over: collections.Counter[str] = field(default_factory=collections.Counter)


@contextlib.contextmanager
def reading(path: object, kind: str, error_type: type[CnnpipeError] = CnnpipeError) -> Iterator[None]:
    """Readers fail on damaged files with errors of every type. Each becomes one message."""
    try:
        yield
    except CnnpipeError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise error_type(f"{path} cannot be read as {kind}: {cause}") from error


def require_sane_size(name: object, shape: Sequence[int]) -> None:
    """`shape` is (row, column, …)."""
    if shape[0] * shape[1] > MOST_PIXELS or math.prod(shape) > MOST_VALUES:
        raise BadImageError(
            f"{name} claims a size of {describe(shape)}; the limit is {MOST_PIXELS:,} pixels "
            f"and {MOST_VALUES:,} values an image"
        )
    if 0 in shape:
        raise BadImageError(f"{name} is empty ({describe(shape)})")


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _NOT_AVAILABLE


def clean_label(text: str) -> str:
    """pandas writes the class 1 as 1.0 once a column has a blank."""
    text = unicodedata.normalize("NFC", text.strip())
    return "" if is_missing(text) else re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def clean_split(text: str, place: str) -> str:
    if is_missing(text):
        return ""
    if (name := text.strip().casefold()) not in SPLIT_NAMES:
        raise CnnpipeError(f"{place}: the split '{text}' is unknown; use train, test, val or unlabeled")
    return SPLIT_NAMES[name]


def require_distinct_spellings(labels: set[str]) -> None:
    """Cat and cat are probably one class. Single letters may really differ by case."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if len(label) > 1 and seen.setdefault(label.casefold(), label) != label:
            raise CnnpipeError(
                f"the labels '{seen[label.casefold()]}' and '{label}' differ only in letter case; "
                "spell them alike, or give them different names"
            )
