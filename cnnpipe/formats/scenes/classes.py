"""What the numbers in some masks stand for: counting them, refusing masks that hold no classes, and naming them."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array, Region, Shape, pieces, whole
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.labels.spelling import require_distinct_spellings
from cnnpipe.formats.scenes.masks import NO_LABEL, REMEDY, Mask

MOST_CLASSES = 150
_WINDOW = 2048, 2048
_MOST_BLENDS = 3  # A thin outline between two classes looks like a blend of them.
ZEROS = ("0", "#000000")


class Tally(NamedTuple):
    """What one mask holds. It keeps no pixels."""

    name: str
    counts: list[tuple[Region, dict[int, int]]]  # For each window that has labels, the pixels of each number.
    colours: dict[int, int]  # What each number looks like, as 0xRRGGBB.
    is_colour: bool
    has_palette: bool
    class_names: Sequence[str]


def tally(mask: Mask, size: Shape) -> Tally:
    counts, found = [], set[int]()
    for window in pieces(whole(size), _WINDOW):
        numbers = mask.read(window)
        own = _count(numbers)
        own.pop(NO_LABEL, None)
        found |= own.keys()
        if not mask.class_names and (len(found) > MOST_CLASSES or _n_blends(numbers, own) > _MOST_BLENDS):
            raise CnnpipeError(
                f"the mask {mask.name} holds {len(found):,} different values, as one with soft edges or numbered "
                f"objects does; {REMEDY}"
            )
        if own:
            counts.append((window, own))
    colours = {number: mask.colour_of(number) for number in found}
    return Tally(mask.name, counts, colours, mask.is_colour, mask.palette is not None, mask.class_names)


def _count(numbers: Array) -> dict[int, int]:
    """Masks are mostly long runs of one number, so the runs are counted."""
    flat = numbers.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    found, positions = np.unique(flat[starts], return_inverse=True)
    totals = np.bincount(positions, np.diff(starts, append=len(flat))).astype(int)
    return dict(zip(found.tolist(), totals.tolist(), strict=True))


def _n_blends(numbers: Array, counts: dict[int, int]) -> int:
    """How many of the numbers lie mostly on the slope between a lower and a higher one."""
    if len(counts) <= _MOST_BLENDS + 2:
        return 0
    padded = np.pad(numbers, 1, "edge")
    on_slope = np.zeros(numbers.shape, bool)
    for before, after in ((padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])):
        on_slope |= (np.minimum(before, after) < numbers) & (numbers < np.maximum(before, after))
    found, totals = np.unique(numbers[on_slope], return_counts=True)
    return sum(2 * total > counts[number] for number, total in zip(found.tolist(), totals.tolist(), strict=True))


def name_classes(tallies: Sequence[Tally], ignore: int | str | None) -> list[dict[int, str]]:
    """For each mask, the class of each of its numbers that is a label."""
    as_colours = _are_colours(tallies)
    names = [{number: _name(mask, number, as_colours) for number in mask.colours} for mask in tallies]
    found = natural_order(name for own in names for name in own.values())
    ignored = _ignored(ignore, found, tallies, names, as_colours)
    if len(found) > MOST_CLASSES:
        raise CnnpipeError(
            f"the masks, such as {tallies[0].name}, have {len(found):,} classes, and the limit is {MOST_CLASSES}; "
            "label kinds of things, not each one of them"
        )
    require_distinct_spellings(set(found))
    return [{number: name for number, name in own.items() if name != ignored} for own in names]


def _are_colours(tallies: Sequence[Tally]) -> bool:
    """A palette's numbers are the classes, unless the palettes disagree, as those do that an editor has sorted."""
    painted = [colour for mask in tallies if mask.is_colour for colour in mask.colours.values()]
    numbers = collections.defaultdict(set)
    for mask in (mask for mask in tallies if mask.has_palette):
        for number, colour in mask.colours.items():
            numbers[number].add(colour)
    has_colour = any(colour != (colour & 255) * 0x010101 for colour in painted)
    return has_colour or any(len(colours) > 1 for colours in numbers.values())


def _name(mask: Tally, number: int, as_colours: bool) -> str:
    if mask.class_names:
        return mask.class_names[number]
    if as_colours:
        return f"#{mask.colours[number]:06x}"
    return str(number & 255 if mask.is_colour else number)


def _ignored(
    ignore: int | str | None, found: list[str], tallies: Sequence[Tally], names: list[dict[int, str]], as_colours: bool
) -> str | None:
    if ignore is None:
        rasters = (mask for mask, own in zip(tallies, names, strict=True) if set(own.values()) & set(ZEROS))
        with_zero = next((mask for mask in rasters if not mask.class_names), None)
        if with_zero and len(found) > 2:
            raise CnnpipeError(
                f"the masks, such as {with_zero.name}, hold {', '.join(found[:8])}, and it is unclear whether "
                f"{found[0]} is a class; give --ignore 0 if it means no label, or --ignore none if it is a class"
            )
        return None
    text = str(ignore).strip()
    if text.casefold() == "none":
        return None
    if any(mask.class_names for mask in tallies):
        return text
    if not re.fullmatch(r"-?\d+|#[0-9a-fA-F]{6}", text):
        raise UsageError(f"--ignore takes a whole number, a colour such as '#ffffff', or none, not '{ignore}'")
    if text.startswith("#"):  # A grey or a palette's colour stands for a number.
        colour = int(text[1:], 16)
        masks = zip(tallies, names, strict=True)
        return next((own[number] for mask, own in masks for number in own if mask.colours[number] == colour), None)
    return f"#{int(text) * 0x010101:06x}" if as_colours else str(int(text))
