"""A table of labels, laid over the images that it lists."""

import math
from pathlib import Path

import numpy as np

from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.labels.joins import join, read_label_table
from cnnpipe.formats.labels.spelling import require_distinct_spellings
from cnnpipe.formats.labels.tables import Row
from cnnpipe.pipeline.checks import warn_of_shared_groups
from cnnpipe.pipeline.intake import entry_columns
from cnnpipe.running.progress import log
from cnnpipe.store.maps import MIRROR_SUFFIX


def relabelled(
    original: dict[str, Array], path: Path, name: object, may_have_taught: bool = True, options: Reading | None = None
) -> dict[str, Array]:
    """The table overrides the images that it lists. An unlabeled image that gains a label joins training."""
    old_labels, options = original["label"], options or Reading()
    rows = read_label_table(path, options.columns, options.known_classes.union(old_labels))
    columns = {"target": np.full(len(old_labels), np.nan)} | {key: values.copy() for key, values in original.items()}
    if rows[0].label is None:
        columns["label"][:] = ""
    else:
        columns["target"][:] = np.nan
    originals = [row for row in rows if not row.key.endswith(MIRROR_SUFFIX)] or rows  # A mirror follows its image.
    for row, images in join(originals, (image.removesuffix(MIRROR_SUFFIX) for image in columns["id"]), path):
        columns["label"][images] = row.label or ""
        columns["target"][images] = math.nan if row.target is None else row.target
        if row.group:
            columns["group"][images] = row.group
        old_split = columns["split"][images[0]]
        split = _split_for(row, old_split)
        may_move = old_split == "unlabeled" or (old_split == "train" and not may_have_taught)
        if split != old_split and not may_move:
            raise CnnpipeError(
                f"{path}, line {row.line} puts {row.key} in the {split} split, and {name} has it in the other; "
                "drop the split column, or rerun load-images to change the splits"
            )
        columns["split"][images] = split
    if may_have_taught and np.any((columns["split"] == "test") & (original["split"] == "unlabeled")):
        log.warning(f"{path} tests on images that were loaded as unlabeled, which features may have learned from")
    require_distinct_spellings(set(columns["label"]))
    warn_of_shared_groups(columns)
    if rows[0].label is not None:
        added = natural_order(set(columns["label"]) - set(old_labels) - {""})
        new_classes = f", and adds the classes {', '.join(added)}" if added else ""
        log.info(f"{path} changes {np.count_nonzero(columns['label'] != old_labels):,} labels{new_classes}.")

    return columns


def relabelled_entries(entries: list[Entry], path: Path, options: Reading) -> list[Entry]:
    """Nothing has learned from these images yet, so the table may test on any of them."""
    columns = relabelled(entry_columns(entries), path, "the source", may_have_taught=False, options=options)
    fields = zip(entries, *(columns[name].tolist() for name in ("label", "split", "group", "target")), strict=True)
    return [
        entry._replace(label=label, split=split, group=group, target=target)
        for entry, label, split, group, target in fields
    ]


def _split_for(row: Row, old_split: str) -> str:
    if row.split in ("test", "val"):
        return "test"
    has_answer = bool(row.label) or (row.target is not None and not math.isnan(row.target))
    if old_split == "unlabeled":
        return "train" if has_answer else old_split
    return "train" if row.split == "train" else old_split
