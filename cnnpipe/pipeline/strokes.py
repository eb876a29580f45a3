"""Draws pixels from masks of any size, and says which stroke, shape or block each lies in."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Region, shape_of
from cnnpipe.formats.scenes.classes import Tally
from cnnpipe.formats.scenes.masks import Mask

PIXELS = np.dtype([("scene", np.int32), ("place", np.int32, 2), ("label", object), ("group", object)])
BLOCK = 128  # The side of the blocks that stand in for strokes where whole regions are painted.
_LARGEST_STROKE = BLOCK * BLOCK
_FEWEST_GROUPS = 4


class Wanted(NamedTuple):
    """Some of the pixels that hold one number in one window of a mask, by their ranks in reading order."""

    window: Region
    number: int
    label: str
    ranks: Array


class _Stock(NamedTuple):
    scene: int
    window: Region
    number: int
    label: str
    n_pixels: int


def draw(
    tallies: dict[int, Tally], names: dict[int, dict[int, str]], most: int, evenly: bool, rng: np.random.Generator
) -> dict[int, list[Wanted]]:
    """At most so many labelled pixels of these scenes: as evenly from the classes as can be, or in proportion."""
    pools = collections.defaultdict(list)
    for scene, tally in tallies.items():
        for window, counts in tally.counts:
            for number in sorted(counts.keys() & names[scene].keys()):
                label = names[scene][number]
                pools[label if evenly else ""].append(_Stock(scene, window, number, label, counts[number]))

    wanted = collections.defaultdict(list)
    smallest_first = sorted(pools.values(), key=lambda pool: sum(stock.n_pixels for stock in pool))
    for position, pool in enumerate(smallest_first):
        ends = np.cumsum([stock.n_pixels for stock in pool])
        n_drawn = min(int(ends[-1]), max(1, most // (len(pools) - position)))
        most -= n_drawn
        ranks = np.sort(rng.choice(ends[-1], n_drawn, replace=False))
        for stock, end, own in zip(pool, ends, np.split(ranks, np.searchsorted(ranks, ends[:-1])), strict=True):
            if len(own):
                start = end - stock.n_pixels
                wanted[stock.scene].append(Wanted(stock.window, stock.number, stock.label, own - start))
    return wanted


def locate(mask: Mask, wanted: Sequence[Wanted], scene: int) -> Iterator[Array]:
    """Records of PIXELS. A group is named by its first pixel, or by its block's."""
    from scipy import ndimage

    window, numbers = None, np.empty(0)
    for part in sorted(wanted, key=lambda part: (part.window[0].start, part.window[1].start)):
        if part.window != window:
            window, numbers = part.window, mask.read(part.window)
        is_own = numbers == part.number
        positions = np.flatnonzero(is_own)
        strokes = ndimage.label(is_own, np.ones((3, 3)))[0].ravel()[positions]
        # Strokes are numbered in reading order, so each starts where the largest number so far rises.
        starts = positions[np.flatnonzero(np.diff(np.maximum.accumulate(strokes), prepend=0))]
        own = strokes[part.ranks]
        width = shape_of(part.window)[1]
        corner = np.array([span.start for span in part.window])

        pixels = np.empty(len(own), PIXELS)
        pixels["scene"], pixels["label"] = scene, part.label
        pixels["place"] = np.column_stack(np.divmod(positions[part.ranks], width)) + corner
        firsts = np.column_stack(np.divmod(starts[own - 1], width)) + corner
        is_stroke = np.bincount(strokes)[own] <= _LARGEST_STROKE
        pixels["group"] = np.where(is_stroke, _named("stroke", firsts), _blocks(pixels, BLOCK))
        yield pixels


def _named(kind: str, places: Array) -> Array:
    return np.array([f"{kind} at {row},{column}" for row, column in places.tolist()], object)


def _blocks(pixels: Array, side: int) -> Array:
    return _named("block", pixels["place"] // side * side)


def cut_lone_strokes(pixels: Array) -> list[str]:
    """Validation must leave part of a class out, so one that has a single stroke is cut. Returns those classes."""
    cut = []
    for label in dict.fromkeys(pixels["label"]):
        members = np.flatnonzero(pixels["label"] == label)
        if len(set(zip(pixels["scene"][members], pixels["group"][members], strict=True))) == 1:
            places = pixels["place"][members]
            along = places[:, np.ptp(places, axis=0).argmax()]
            for number, part in enumerate(np.array_split(members[np.argsort(along, kind="stable")], _FEWEST_GROUPS)):
                pixels["group"][part] += f", {label} part {number + 1}"
            cut.append(label)
    return cut
