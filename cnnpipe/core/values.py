"""Sizes, counts and choices as users write them, checked. `name` is the setting's keyword. It imports no NumPy."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from typing import TypeAliasType, get_args

from cnnpipe.errors import UsageError

type PathLike = str | os.PathLike[str]
type SizeLike = int | str | Sequence[int]
type SizesLike = SizeLike | Sequence[Sequence[int]]
type BandsLike = int | str | Sequence[int]
type NumbersLike = float | str | Sequence[float]


def as_size(value: SizeLike, name: str) -> tuple[int, int]:
    """(rows, columns) from 8, "8", "8x12" or (8, 12)."""
    is_pair = isinstance(value, Sequence) and not isinstance(value, str)
    text = "x".join(map(str, value)) if is_pair else str(value)  # type: ignore[arg-type]
    match = re.fullmatch(r"0*([1-9]\d{0,8})(?:\s*[xX×]\s*0*([1-9]\d{0,8}))?", text.strip())
    if not match:
        raise UsageError(f"`{name}` {text} is not a size; write it like 8 or 8x12")
    return int(match[1]), int(match[2] or match[1])


def as_sizes(value: SizesLike, name: str) -> tuple[tuple[int, int], ...]:
    """One size or several, as in "1,2x3"."""
    if isinstance(value, str):
        return tuple(as_size(text, name) for text in value.split(","))
    if isinstance(value, Sequence) and value and all(isinstance(item, Sequence) for item in value):
        return tuple(as_size(item, name) for item in value)
    return (as_size(value, name),)  # type: ignore[arg-type]


def as_bands(value: BandsLike, name: str) -> tuple[int, ...]:
    """From 2, "4,3,2", "1-3,8" or (4, 3, 2)."""
    is_listed = isinstance(value, Iterable) and not isinstance(value, str)
    text = ",".join(map(str, value)) if is_listed else str(value)  # type: ignore[arg-type]
    bands: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"([1-9]\d{0,4})(?:-([1-9]\d{0,4}))?", part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise UsageError(f"`{name}` {text} is not a list of bands counted from 1; write it like 4,3,2 or 1-3,8")
        bands += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(bands)


def as_part(value: str | Sequence[int]) -> tuple[int, int]:
    """(I, N) from "I/N" or a pair."""
    text = value if isinstance(value, str) else "/".join(map(str, value))
    match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"`part` {text} is not I/N with I from 1 to N, such as 3/8")
    return int(match[1]), int(match[2])


def as_count(value: int, name: str, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or value < least:
        raise UsageError(f"`{name}` must be a whole number of at least {least}, not {value}")
    return int(value)


def as_amount(value: float | str, name: str, *, zero: bool = False, below: float = math.inf) -> float:
    """A finite number above zero, or from zero."""
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not (0 < number < below or (zero and number == 0)):
        bounds = ("at least 0" if zero else "above 0") + (f" and below {below:g}" if below < math.inf else "")
        raise UsageError(f"`{name}` must be a number {bounds}, not {value}")
    return number


def as_numbers(value: NumbersLike | None, name: str) -> tuple[float, ...]:
    """Finite numbers, from 0.5, "0.5,0.4" or (0.5, 0.4)."""
    items = value.split(",") if isinstance(value, str) else [value] if isinstance(value, numbers.Real) else value
    try:
        found = tuple(map(float, () if items is None else items))  # type: ignore[arg-type]
    except ValueError:
        found = (math.nan,)
    if not all(map(math.isfinite, found)):
        raise UsageError(f"`{name}` must be numbers with commas between them, not {value}")
    return found


def one_of[Choice](value: Choice, choices: Sequence[object] | TypeAliasType, name: str) -> Choice:
    """The choices may be those of a Literal's alias."""
    if isinstance(choices, TypeAliasType):
        choices = get_args(choices.__value__)
    if value not in choices:
        raise UsageError(f"`{name}` must be one of {', '.join(map(str, choices))}, not {value}")
    return value


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
