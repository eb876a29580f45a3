"""Which images `load-images` takes from its sources, and the split of each."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np

from cnnpipe.core.hashes import FLAT_IMAGE
from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import hold_out, merge_groups, number_in_order
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.arrays.axes import is_layout
from cnnpipe.formats.arrays.held import HeldArray, read_held
from cnnpipe.formats.entries import Entry, Reading, require_distinct_spellings
from cnnpipe.formats.sources import read_source
from cnnpipe.pipeline.sources import Source
from cnnpipe.running.progress import log
from cnnpipe.store.metadata import peek

LABEL_SOURCES = "labels come from class folders, or from a column named label or by --label-column"


def reading_options(layout: str | None, *, wants_labels: bool, **columns: str | None) -> Reading:
    if layout and not is_layout(layout.lower()):
        raise UsageError(f"--layout {layout} must order the letters n, h, w and c, as in nhwc, nchw or hwn")
    return Reading(layout and layout.lower(), {role: name for role, name in columns.items() if name}, wants_labels)


def list_images(path: Source, options: Reading) -> list[Entry]:
    if isinstance(path, HeldArray):
        return read_held(path, options)
    if attributes := peek(path):
        remedy = "predict takes it as --model" if attributes.get("kind") == "model" else "give it to a later stage"
        raise CnnpipeError(f"{path} is already a cnnpipe artifact, not raw images; {remedy}")
    return read_source(path, options)


def gather(sources: dict[str, Source], options: Reading) -> list[Entry]:
    """`sources` is keyed by split, or by "" for a bare source."""
    entries: list[Entry] = []
    ids: set[str] = set()
    for role, path in sources.items():
        found = _in_role(_settle_validation(list_images(path, options), path), role, path)
        if repeated := next((entry for entry in found if entry.id in ids), None):
            if repeated.is_file:
                raise CnnpipeError(f"{repeated.id} is in two of the sources; keep each image in one split")
            found = [entry._replace(id=f"{role}/{entry.id}") for entry in found]
        ids.update(entry.id for entry in found)
        entries += found
    require_distinct_spellings({entry.label for entry in entries})
    if any(entry.label for entry in entries) and not all(math.isnan(entry.target) for entry in entries):
        raise CnnpipeError("some of the sources have labels and others numeric targets; give all the same")
    return entries


def _settle_validation(entries: list[Entry], path: Source) -> list[Entry]:
    counts = collections.Counter(entry.split for entry in entries)
    if counts["val"] and counts["test"]:
        log.warning(f"{path} has a test split, so its {counts['val']:,} val images are left out")
        return [entry for entry in entries if entry.split != "val"]
    return [entry._replace(split="test") if entry.split == "val" else entry for entry in entries]


def _in_role(entries: list[Entry], role: str, path: Source) -> list[Entry]:
    """A source that has several splits of its own gives only the one asked for."""
    splits = {entry.split or "train" for entry in entries}
    if role and len(splits) > 1:
        wanted = role if role in splits or role == "test" else "train"
        entries = [entry for entry in entries if (entry.split or "train") == wanted]
        if not entries:
            raise CnnpipeError(f"{path} has no {role} images among its splits ({', '.join(sorted(splits))})")
    if role == "unlabeled":
        return [entry._replace(split=role, label="", target=math.nan) for entry in entries]

    def split_of(entry: Entry) -> str:
        split = role or entry.split or "train"
        return "unlabeled" if split == "train" and not entry.is_labelled else split

    return [entry._replace(split=split_of(entry)) for entry in entries]


def keep_classes(entries: list[Entry], classes: str | Sequence[str | int]) -> list[Entry]:
    """Unlabeled images stay."""
    known = {entry.label for entry in entries} - {""}
    names = classes.split(",") if isinstance(classes, str) and classes not in known else classes
    wanted = {str(name).strip() for name in ([names] if isinstance(names, str) else names)}
    if unknown := wanted - known:
        raise CnnpipeError(
            f"--classes names '{min(unknown)}', and the sources have {', '.join(natural_order(known)) or 'no labels'}"
        )
    return [entry for entry in entries if entry.label in wanted or not entry.label]


def keep_first(entries: list[Entry], limit: int) -> list[Entry]:
    """`limit` images of each split. Files come sorted by class, so their classes take turns."""
    turns: dict[tuple[str, str], itertools.count[int]] = collections.defaultdict(itertools.count)
    ranks = [next(turns[entry.split, entry.label if entry.is_file else ""]) for entry in entries]
    taken: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)
    kept = [i for i in sorted(range(len(entries)), key=ranks.__getitem__) if next(taken[entries[i].split]) < limit]
    return [entries[index] for index in sorted(kept)]


def with_holdout(entries: list[Entry], pixel_hashes: Array, fraction: float, seed: int) -> list[Entry]:
    """Identical images stay on one side, like a group."""
    at = [index for index, entry in enumerate(entries) if entry.split == "train"]
    held = np.zeros(len(entries), bool)
    if not at:
        raise CnnpipeError(f"--holdout needs labelled images; {LABEL_SOURCES}")
    copies = number_in_order(-i if pixel_hashes[i] == FLAT_IMAGE else int(pixel_hashes[i]) for i in at)
    groups = merge_groups(number_in_order(entries[index].group or index for index in at), copies)
    held[at] = hold_out(number_in_order(entries[index].label for index in at), groups, fraction, seed)
    if not held.any():
        raise CnnpipeError("--holdout needs a class with at least two labelled images, in different groups")
    return [entry._replace(split="test") if is_held else entry for entry, is_held in zip(entries, held, strict=True)]
