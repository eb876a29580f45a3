"""What every source of images is turned into: one entry an image, read later."""

import collections
import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Shape, describe
from cnnpipe.errors import BadImageError, CnnpipeError
from cnnpipe.formats.images.declared import AS_STORED, Declared
from cnnpipe.formats.images.stored import StoredImage

MOST_PIXELS = 178_000_000  # Just under Pillow's own limit.
MOST_VALUES = 2**31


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

    @property
    def is_file(self) -> bool:
        return isinstance(self.key, str)

    @property
    def is_labelled(self) -> bool:
        return bool(self.label) or not math.isnan(self.target)


@dataclass(frozen=True, eq=False)
class Variable:
    """A named array in a file, read when it is asked for."""

    path: Path
    name: str
    shape: Shape
    select: Callable[[tuple[slice, ...]], Any]
    chunks: Shape | None = None
    dimensions: tuple[str | None, ...] = ()
    declared: Declared = AS_STORED
    coarser_levels: tuple[Variable, ...] = ()  # Of a pyramid.

    @classmethod
    def of(cls, path: Path, name: str, values: Array) -> Variable:
        return cls(path, name, values.shape, values.__getitem__)

    @property
    def is_matlabs(self) -> bool:
        return self.path.suffix.lower() == ".mat"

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
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    label_from: re.Pattern[str] | None = None
    group_from: re.Pattern[str] | None = None
    known_classes: set[str] = field(default_factory=set)  # From --classes, a model, or the sources before this one.
    passed_over: collections.Counter[str] = field(default_factory=collections.Counter)
    files_read: list[Path] = field(default_factory=list)  # Those that no id names: arrays in folders, scenes and masks.

    def pass_over(self, kind: str, count: int) -> None:
        if count:
            self.passed_over[kind] += count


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


def require_exists(path: Path) -> None:
    if not path.exists():
        raise CnnpipeError(f"{path} does not exist; check the path")


def require_sane_size(name: object, shape: Sequence[int]) -> None:
    """`shape` is (row, column, …)."""
    if shape[0] * shape[1] > MOST_PIXELS or math.prod(shape) > MOST_VALUES:
        raise BadImageError(
            f"{name} claims a size of {describe(shape)}; the limit is {MOST_PIXELS:,} pixels "
            f"and {MOST_VALUES:,} values an image"
        )
    if 0 in shape:
        raise BadImageError(f"{name} is empty ({describe(shape)})")
