"""A table of labels, laid over the images that it lists."""

import collections
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, require_distinct_spellings
from cnnpipe.formats.labels.tables import Row, read_table
from cnnpipe.pipeline.checks import warn_of_shared_groups
from cnnpipe.pipeline.intake import entry_columns
from cnnpipe.running.progress import log
from cnnpipe.store.maps import MIRROR_SUFFIX


def relabelled(original: dict[str, Array], path: Path, name: object, may_have_taught: bool = True) -> dict[str, Array]:
    """The table overrides the images that it lists. An unlabeled image that gains a label joins training."""
    rows = read_table(path, ("path", "id"), {})
    if rows[0].label is None and rows[0].target is None:
        raise CnnpipeError(f"{path} has no column named label or target; add one")
    old_labels = original["label"]
    columns = {"target": np.full(len(old_labels), np.nan)} | {key: values.copy() for key, values in original.items()}
    if rows[0].label is None:
        columns["label"][:] = ""
    else:
        columns["target"][:] = np.nan
    for row, images in _join(rows, columns["id"], path):
        columns["label"][images] = row.label or ""
        columns["target"][images] = math.nan if row.target is None else row.target
        if row.group:
            columns["group"][images] = row.group
        if row.split and row.split != "unlabeled" and row.split != columns["split"][images[0]]:
            _move(columns, images, "train" if row.split == "train" else "test", row, path, name)
        elif columns["split"][images[0]] == "unlabeled":
            columns["split"][images] = "train"
    if may_have_taught and np.any((columns["split"] == "test") & (original["split"] == "unlabeled")):
        log.warning(f"{path} tests on images that were loaded as unlabeled, which features may have learned from")
    require_distinct_spellings(set(columns["label"]))
    warn_of_shared_groups(columns)
    if rows[0].label is not None:
        added = natural_order(set(columns["label"]) - set(old_labels) - {""})
        new_classes = f", and adds the classes {', '.join(added)}" if added else ""
        log.info(f"{path} changes {np.count_nonzero(columns['label'] != old_labels):,} labels{new_classes}.")

    return columns


def relabelled_entries(entries: list[Entry], path: Path) -> list[Entry]:
    """Nothing has learned from these images yet, so the table may test on any of them."""
    columns = relabelled(entry_columns(entries), path, "the source", may_have_taught=False)
    fields = zip(entries, *(columns[name].tolist() for name in ("label", "split", "group", "target")), strict=True)
    return [
        entry._replace(label=label, split=split, group=group, target=target)
        for entry, label, split, group, target in fields
    ]


def _move(columns: dict[str, Array], images: list[int], split: str, row: Row, path: Path, name: object) -> None:
    if columns["split"][images[0]] not in ("unlabeled", split):
        raise CnnpipeError(
            f"{path}, line {row.line} puts {row.key} in the {split} split, and {name} has it in the other; "
            "drop the split column, or rerun load-images to change the splits"
        )
    columns["split"][images] = split


def _join(rows: list[Row], ids: Array, path: Path) -> Iterator[tuple[Row, list[int]]]:
    """Each row's image and its mirror. A row gives the id, a path from the table, or the id's last parts."""
    images: dict[str, list[int]] = collections.defaultdict(list)
    for index, name in enumerate(ids):
        images[os.path.normpath(name.removesuffix(MIRROR_SUFFIX))].append(index)
    endings: dict[str, list[str]] = collections.defaultdict(list)
    for name in images:
        for cut in (at + 1 for at, character in enumerate(name) if character == "/"):
            endings[name[cut:]].append(name)

    matched: dict[str, Row] = {}
    unmatched = []
    for row in (row for row in rows if not row.key.endswith(MIRROR_SUFFIX)):
        key, beside = os.path.normpath(row.key), os.path.abspath(path.parent / row.key)  # noqa: PTH100
        exact = [name for name in (key, os.path.relpath(beside), beside) if name in images]
        names = exact[:1] or endings.get(key, [])
        if len(names) > 1:
            raise CnnpipeError(
                f"{path}, line {row.line}: {row.key} could be {names[0]} or {names[1]}; give the whole id"
            )
        if not names:
            unmatched.append(row)
        elif (earlier := matched.setdefault(names[0], row)) is not row:
            raise CnnpipeError(f"{path} lists {row.key} on lines {earlier.line} and {row.line}; keep one")
    if not matched:
        raise CnnpipeError(f"no row of {path} matches an image: it has '{rows[0].key}', and ids look like '{ids[0]}'")
    if unmatched:
        log.warning(f"{len(unmatched):,} rows of {path} match no image, such as '{unmatched[0].key}'")
    return ((row, images[name]) for name, row in matched.items())
