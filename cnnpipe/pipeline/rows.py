"""A row of features an image, with its labels: from maps joined side by side, or from raw images and recipes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cnnpipe.core.budget import NUMBA_BYTES
from cnnpipe.core.regions import Array, spans
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.intake import entry_columns, fact_columns
from cnnpipe.pipeline.label_tables import relabelled
from cnnpipe.pipeline.replay import Replay
from cnnpipe.store.artifact import Artifact, warn_of_stale_inputs
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import input_role


class Rows(ABC):
    def __init__(self, name: object, columns: dict[str, Array], labels: PathLike | None) -> None:
        self.name, self.columns = name, {"target": np.full(len(columns["id"]), np.nan)} | columns
        if labels is not None:
            self.columns = relabelled(self.columns, Path(labels), name)

    @property
    def by_role(self) -> dict[str, Artifact]:
        """The artifacts that the rows come from."""
        return {}

    @property
    def is_numeric(self) -> bool:
        return not np.isnan(self.columns["target"]).all()

    @property
    def is_labelled(self) -> Array:
        labelled: Array = (self.columns["label"] != "") | ~np.isnan(self.columns["target"])
        return labelled

    @abstractmethod
    def pixel_hashes(self) -> Array:
        """(input, image)"""

    @abstractmethod
    def rows(self, chosen: Array) -> Iterator[Array]:
        """The chosen images' features, a batch at a time."""


class StoredRows(Rows):
    def __init__(
        self, paths: Sequence[PathLike], labels: PathLike | None = None, read_with: Sequence[Artifact] = ()
    ) -> None:
        """`read_with` holds the stage's other inputs, which share the maps' out-of-date warnings."""
        if not paths:
            raise CnnpipeError("there are no maps to read; give at least one")
        first, *others = self.inputs = [MapsArtifact(path) for path in paths]
        warn_of_stale_inputs(*read_with, *self.inputs)
        columns = first.columns()
        for other in others:
            for column in ("id", "split", "label"):
                if not np.array_equal(other[column], columns[column]):
                    raise CnnpipeError(
                        f"{first.path} and {other.path} differ in their images' {column}s; "
                        "only maps of the same images, loaded alike, can be joined"
                    )
        super().__init__(first.path, columns, labels)
        self.width = sum(math.prod(maps.image_shape) for maps in self.inputs)
        self.batch_size = min(maps.batch_size for maps in self.inputs)

    @property
    def by_role(self) -> dict[str, Artifact]:
        return {input_role(position): maps for position, maps in enumerate(self.inputs)}

    @property
    def reading_bytes(self) -> int:
        """The memory that `rows` takes, with a copy of the batch in use."""
        itemsize = max(4, *(maps.chunking.numpy_dtype.itemsize for maps in self.inputs))
        chunk_bytes = max(maps.stored.chunking.chunk_bytes for maps in self.inputs)
        compiles = any(maps.is_deferred or maps.chunking.dtype == "float16" for maps in self.inputs)
        return 5 * itemsize * self.batch_size * self.width + chunk_bytes + compiles * NUMBA_BYTES

    def pixel_hashes(self) -> Array:
        return np.array([maps["pixel_hash"] for maps in self.inputs])

    def rows(self, chosen: Array) -> Iterator[Array]:
        """Chunks that hold none of the chosen images are not read."""
        for span in spans(len(chosen), self.batch_size):
            if chosen[span].any():
                parts = [maps.images(span).reshape(span.stop - span.start, -1) for maps in self.inputs]
                joined = parts[0] if len(parts) == 1 else np.hstack(parts)
                yield joined if chosen[span].all() else joined[chosen[span]]


class ReplayedRows(Rows):
    """The images are read twice: to learn which are usable and which were seen, and then for their features."""

    def __init__(
        self, name: object, entries: Sequence[Entry], replay: Replay, n_threads: int, labels: PathLike | None = None
    ) -> None:
        self._replay, self._n_threads, self._facts = replay, n_threads, replay.facts(entries, n_threads)
        loading, facts = next(iter(self._facts.items()))
        if not len(facts):
            raise CnnpipeError(f"none of the images of {name} can be used")
        self._entries = [entries[index] for index in facts["index"]]
        super().__init__(name, entry_columns(self._entries) | fact_columns(facts, loading), labels)

    def pixel_hashes(self) -> Array:
        return np.array([facts["hash"] for facts in self._facts.values()])

    def rows(self, chosen: Array) -> Iterator[Array]:
        entries = [self._entries[index] for index in np.flatnonzero(chosen)]
        return (batch.rows for batch in self._replay.rows(entries, self._n_threads))
