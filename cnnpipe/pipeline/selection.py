"""Which images `load-images` takes from its sources, and the split of each."""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import draw_sample, hold_out, number_in_order
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.arrays.axes import is_layout
from cnnpipe.formats.arrays.held import HeldArray, read_held
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.labels.path_patterns import as_pattern, captured
from cnnpipe.formats.labels.spelling import clean_name, require_distinct_spellings
from cnnpipe.formats.sources import read_source
from cnnpipe.pipeline.copies import groups_with_copies
from cnnpipe.pipeline.intake import entry_columns
from cnnpipe.pipeline.sources import Source
from cnnpipe.running.progress import log
from cnnpipe.store.metadata import peek

LABEL_SOURCES = "labels come from class folders, --label-from, --labels, or a column named label or by --label-column"
type Globs = str | Sequence[str]


def reading_options(arguments: Mapping[str, Any], *, wants_labels: bool) -> Reading:
    """From those of a command's arguments that say how to read sources."""
    layout = arguments.get("layout")
    if layout and not is_layout(layout.lower()):
        raise UsageError(f"--layout {layout} must order the letters n, h, w and c, as in nhwc, nchw or hwn")
    roles = ("path", "label", "target", "split", "group")
    label_from, group_from = arguments.get("label_from"), arguments.get("group_from")
    return Reading(
        layout=layout and layout.lower(),
        columns={role: name for role in roles if (name := arguments.get(f"{role}_column"))},
        wants_labels=wants_labels,
        include=_as_globs(arguments.get("include")),
        exclude=_as_globs(arguments.get("exclude")),
        label_from=None if label_from is None else as_pattern(label_from, "`label_from`"),
        group_from=None if group_from is None else as_pattern(group_from, "`group_from`"),
        known_classes=_class_names(arguments.get("classes")),
    )


def _as_globs(globs: Globs | None) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else () if globs is None else tuple(globs)


def _class_names(classes: str | Sequence[str | int] | None) -> set[str]:
    names = classes.split(",") if isinstance(classes, str) else () if classes is None else classes
    return {unicodedata.normalize("NFC", str(name).strip()) for name in names}


def require_no_path_options(options: Reading, maps: object) -> None:
    if options.include or options.exclude or options.label_from or options.group_from:
        raise UsageError(f"`include`, `exclude`, `label_from` and `group_from` apply to raw images, and {maps} is maps")


def say_what_was_passed_over(options: Reading) -> None:
    if options.passed_over:
        log.info("Passed over: " + ", ".join(f"{n:,} {kind}" for kind, n in options.passed_over.most_common()))
    if options.exclude and not options.passed_over["excluded"]:
        log.warning(f"--exclude {options.exclude[0]} matches no image")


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
        listed = _named_by_path(list_images(path, options), role, path, options)
        found = _in_role(_settle_validation(listed, path), role, path)
        options.known_classes.update(entry.label for entry in found if entry.label)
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


def _named_by_path(entries: list[Entry], role: str, source: Source, options: Reading) -> list[Entry]:
    """Test images often have plain numbers for names, so only training images must match."""
    if role == "unlabeled" or not (options.label_from or options.group_from):
        return entries
    root = Path() if isinstance(source, HeldArray) else source if source.is_dir() else source.parent

    def found(pattern: re.Pattern[str], option: str, entry: Entry) -> str:
        text = clean_name(captured(pattern, entry.id, root))
        if not text and {role, entry.split} <= {"", "train"}:
            raise CnnpipeError(
                f"{option} '{pattern.pattern}' finds nothing in {entry.id}; mend it, or --exclude that file"
            )
        return text

    if pattern := options.label_from:
        entries = [entry._replace(label=found(pattern, "--label-from", entry), target=math.nan) for entry in entries]
    if pattern := options.group_from:
        entries = [entry._replace(group=found(pattern, "--group-from", entry)) for entry in entries]
    return entries


def _settle_validation(entries: list[Entry], path: Source) -> list[Entry]:
    """Competitions keep their test labels secret, and then only the validation images can be scored."""
    n_validating = sum(entry.split == "val" for entry in entries)
    if not n_validating:
        return entries
    if any(entry.split == "test" and entry.is_labelled for entry in entries):
        log.warning(f"{path} has a test split, so its {n_validating:,} val images are left out")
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
    wanted = {classes} if isinstance(classes, str) and classes in known else _class_names(classes)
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


def keep_sample(entries: list[Entry], count: int, seed: int) -> list[Entry]:
    """`count` images of each split. Each split is drawn alone, so that none depends on what another holds."""
    kept: list[int] = []
    for split in {entry.split for entry in entries}:
        members = np.array([index for index, entry in enumerate(entries) if entry.split == split])
        classes = number_in_order(entries[index].label for index in members)
        targets = np.array([entries[index].target for index in members])
        kept += members[draw_sample(classes, targets, count, seed)].tolist()
    return [entries[index] for index in sorted(kept)]


def with_holdout(entries: list[Entry], facts: Array, fraction: float, seed: int) -> list[Entry]:
    """Copies and near copies stay on one side, like a group."""
    columns = entry_columns(entries) | {"pixel_hash": facts["hash"], "signature": facts["signature"]}
    is_train, held = columns["split"] == "train", np.zeros(len(entries), bool)
    if not is_train.any():
        raise CnnpipeError(f"--holdout needs labelled images; {LABEL_SOURCES}")
    classes, groups = number_in_order(columns["label"][is_train]), groups_with_copies(columns, is_train)
    held[is_train] = hold_out(classes, groups, fraction, seed)
    if not held.any():
        raise CnnpipeError("--holdout needs a class with at least two labelled images, in different groups")
    return [entry._replace(split="test") if is_held else entry for entry, is_held in zip(entries, held, strict=True)]
