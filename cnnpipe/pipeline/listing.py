"""The images that `load-images` would take, listed and not yet read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.values import as_count
from cnnpipe.formats.arrays.held import HeldArray
from cnnpipe.formats.arrays.zarr_stores import is_zarr
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.folders import files_behind
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.label_tables import relabelled_entries
from cnnpipe.pipeline.sources import Source, paths_among, sources_by_split, table_or_array


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    reading: Reading
    sources: list[Source]  # With any label table.

    @property
    def files(self) -> list[Path]:
        """What no output may replace, besides the images that the ids name."""
        return [*paths_among(self.sources), *self.reading.files_read]

    def stamp(self) -> str:
        """It changes whenever an image, a label or a split does. Files count by their size and dates."""
        rows = [(entry.id, entry.label, entry.split, entry.group, entry.target) for entry in self.entries]
        arrays = [_contents(source) for source in self.sources if isinstance(source, HeldArray)]
        return hash_of([rows, fingerprints.stamp_of_files(self._image_files()), arrays])

    def _image_files(self) -> Iterator[Path]:
        yield from (path for entry in self.entries if entry.is_file for path in files_behind(entry))
        if not all(entry.is_file for entry in self.entries):
            for path in self.files:
                yield from fingerprints.files_of(path) if is_zarr(path) else [path]


def _contents(held: HeldArray) -> list[object]:
    arrays = map(np.asarray, held.images if isinstance(held.images, list | tuple) else [held.images])
    return [(values.shape, values.dtype.name, hash_of_array(values)) for values in arrays]


def given_sources(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"": arguments["source"]} | {split: arguments[split] for split in ("train", "test", "unlabeled")}


def list_entries(arguments: Mapping[str, Any]) -> Listing:
    """`arguments` are those of `load_images`, with its defaults."""
    table, held_labels = table_or_array(arguments["labels"])
    sources = sources_by_split(given_sources(arguments), held_labels)
    reading = selection.reading_options(arguments, wants_labels=True)

    entries = selection.gather(sources, reading)
    if table is not None:
        entries = relabelled_entries(entries, Path(table), reading)
    if arguments["classes"] is not None:
        entries = selection.keep_classes(entries, arguments["classes"])
    if arguments["limit"] is not None:
        entries = selection.keep_first(entries, as_count(arguments["limit"], "limit"))
    if arguments["sample"] is not None:
        seed = as_count(arguments["seed"], "seed", 0)
        entries = selection.keep_sample(entries, as_count(arguments["sample"], "sample"), seed)
    return Listing(entries, reading, [*sources.values(), *([Path(table)] if table else [])])
