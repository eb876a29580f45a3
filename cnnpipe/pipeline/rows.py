"""One or more maps artifacts joined side by side: a row of features an image, with its labels."""

import collections
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.core.regions import Array, spans
from cnnpipe.core.settings import PathLike
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import require_distinct_spellings
from cnnpipe.formats.labels.tables import Row, read_table
from cnnpipe.pipeline.checks import warn_of_shared_groups
from cnnpipe.running.progress import log
from cnnpipe.store.artifact import Artifact, warn_of_stale_inputs
from cnnpipe.store.maps import MIRROR_SUFFIX, MapsArtifact
from cnnpipe.store.models import input_role


class Dataset:
    def __init__(
        self, paths: Sequence[PathLike], labels: PathLike | None = None, read_with: Sequence[Artifact] = ()
    ) -> None:
        """`read_with` holds the stage's other inputs, which share the maps' out-of-date warnings."""
        if not paths:
            raise CnnpipeError("there are no maps to read; give at least one")
        self.inputs = [MapsArtifact(path) for path in paths]
        warn_of_stale_inputs(*read_with, *self.inputs)
        self.name = self.inputs[0].path
        self.columns = {"target": np.full(len(self.inputs[0]), np.nan)} | self.inputs[0].columns()
        for other in self.inputs[1:]:
            for column in ("id", "split", "label"):
                if not np.array_equal(other[column], self.columns[column]):
                    raise CnnpipeError(
                        f"{self.name} and {other.path} differ in their images' {column}s; "
                        "only maps of the same images, loaded alike, can be joined"
                    )
        if labels is not None:
            self._relabel(Path(labels))
        self.width = sum(math.prod(maps.image_shape) for maps in self.inputs)
        self.batch_size = min(maps.batch_size for maps in self.inputs)

    @property
    def by_role(self) -> dict[str, Artifact]:
        return {input_role(position): maps for position, maps in enumerate(self.inputs)}

    @property
    def is_numeric(self) -> bool:
        return not np.isnan(self.columns["target"]).all()

    @property
    def is_labelled(self) -> Array:
        labelled: Array = (self.columns["label"] != "") | ~np.isnan(self.columns["target"])
        return labelled

    def pixel_hashes(self) -> Array:
        """(input, image)"""
        return np.array([maps["pixel_hash"] for maps in self.inputs])

    def rows(self, chosen: Array) -> Iterator[Array]:
        """The chosen images' features, a batch at a time. Chunks that hold none of them are not read."""
        for span in spans(len(chosen), self.batch_size):
            if chosen[span].any():
                parts = [maps.images(span).reshape(span.stop - span.start, -1) for maps in self.inputs]
                joined = parts[0] if len(parts) == 1 else np.hstack(parts)
                yield joined if chosen[span].all() else joined[chosen[span]]

    def _relabel(self, path: Path) -> None:
        """The table overrides the images that it lists. An unlabeled image that gains a label joins training."""
        rows = read_table(path, ("path", "id"), {})
        if rows[0].label is None and rows[0].target is None:
            raise CnnpipeError(f"{path} has no column named label or target; add one")
        old_labels = self.columns["label"]
        columns = self.columns = {name: values.copy() for name, values in self.columns.items()}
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
                self._move(images, "train" if row.split == "train" else "test", row, path)
            elif columns["split"][images[0]] == "unlabeled":
                columns["split"][images] = "train"
        if np.any((columns["split"] == "test") & (self.inputs[0]["split"] == "unlabeled")):
            log.warning(f"{path} tests on images that were loaded as unlabeled, which features may have learned from")
        require_distinct_spellings(set(columns["label"]))
        warn_of_shared_groups(columns)
        if rows[0].label is not None:
            added = natural_order(set(columns["label"]) - set(old_labels) - {""})
            new_classes = f", and adds the classes {', '.join(added)}" if added else ""
            log.info(f"{path} changes {np.count_nonzero(columns['label'] != old_labels):,} labels{new_classes}.")

    def _move(self, images: list[int], split: str, row: Row, path: Path) -> None:
        if self.columns["split"][images[0]] not in ("unlabeled", split):
            raise CnnpipeError(
                f"{path}, line {row.line} puts {row.key} in the {split} split, and {self.name} has it in the other; "
                "drop the split column, or rerun load-images to change the splits"
            )
        self.columns["split"][images] = split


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
