"""Takes raw images through a model's recipes, in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnpipe.core.layer import Layer
from cnnpipe.core.ranges import Peaks, full_scale, image_peaks
from cnnpipe.core.regions import Array, describe, spans
from cnnpipe.core.steps.convolution import Maps
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.conforming import has_known_scale
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.checks import require_trained_range
from cnnpipe.pipeline.intake import Decoder
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import map_on_threads
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipe import Loading

_PLAIN_PRODUCTS = 3e9  # NumPy gets through this many multiplications before Numba has started.
_BATCH_VALUES = 2**22


class _Loaded(NamedTuple):
    ids: list[str]
    pixels: dict[Loading, Array]  # Scaled, as each of the model's inputs loaded them.


class Replay:
    def __init__(self, trained: ModelArtifact, skip_bad: bool, n_images: int) -> None:
        self._trained, self._skip_bad = trained, skip_bad
        self._loadings = list(dict.fromkeys(recipe.loading for recipe in trained.recipes))
        self._chains = [recipe.layers(np.float64) for recipe in trained.recipes]
        if n_images * sum(_products(layer) for chain in self._chains for layer in chain) > _PLAIN_PRODUCTS:
            self._chains = [recipe.layers(np.float32) for recipe in trained.recipes]
        self._has_warned = False

    def scores(self, entries: list[Entry], n_threads: int) -> Iterator[tuple[Sequence[str], Array]]:
        """Ids and their scores, a batch at a time."""
        shapes = [loading.shape for loading in self._loadings]
        shapes += [layer.output_shape for chain in self._chains for layer in chain]
        size = min(64, max(4, len(entries) // n_threads), _BATCH_VALUES // max(map(math.prod, shapes)))
        batches = [entries[span] for span in spans(len(entries), size)]
        if all(entry.is_file for entry in entries):
            results = map_on_threads(lambda batch: self._score(self._load(batch)), batches, n_threads)
        else:  # An array is read in order, on this thread.
            results = map_on_threads(self._score, map(self._load, batches), n_threads)
        return track(results, len(batches), "batches")

    def _score(self, loaded: _Loaded) -> tuple[Sequence[str], Array]:
        parts = []
        for recipe, chain in zip(self._trained.recipes, self._chains, strict=True):
            values = loaded.pixels[recipe.loading]
            for layer in chain:
                values = layer.apply(Maps.of(values))
            parts.append(values.reshape(len(values), math.prod(values.shape[1:])))
        return loaded.ids, self._trained.model.scores(np.hstack(parts))

    def _load(self, entries: list[Entry]) -> _Loaded:
        ids, dtypes, first = list[str](), list[str](), self._loadings[0]
        pixels = {loading: np.empty((len(entries), *loading.shape)) for loading in self._loadings}
        for entry in entries:
            for loading in self._loadings:
                if (image := self._decode(entry, loading)) is None:
                    break
                pixels[loading][len(ids)] = image * np.float64(1 / _full_scale(image, loading))
                dtype = image.dtype.name
            else:
                dtypes.append(dtype)
                ids.append(entry.id)
        pixels = {loading: values[: len(ids)] for loading, values in pixels.items()}
        # Integers of the training images' type have their scale too.
        for dtype in sorted(set(dtypes) - ({first.dtype} & {"uint8", "uint16"})):
            peaks = Peaks.of(image_peaks(pixels[first][np.array(dtypes) == dtype]))
            require_trained_range(peaks, dtype, first, ids[dtypes.index(dtype)], self._trained.path)
        return _Loaded(ids, pixels)

    def _decode(self, entry: Entry, loading: Loading) -> Array | None:
        rows, columns, n_channels = loading.shape
        nodata, skipped = None if loading.nodata is None else float(loading.nodata), list[str]()
        decoded = Decoder((rows, columns), loading.fit or "crop", nodata, self._skip_bad).one(entry, skipped)
        if decoded is None:
            log.warning(f"skipped: {skipped[0]}")
            return None
        if (decoded.pixels.shape[2], n_channels) not in ((1, 3), (n_channels, n_channels)):
            raise CnnpipeError(
                f"{entry.id} has {decoded.pixels.shape[2]} channels and {self._trained.path} was trained on "
                f"{n_channels}; give images like the training ones"
            )
        if decoded.was_resized and not loading.fit and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"the training images were all {describe((rows, columns))}; {entry.id} is resized and cropped to that"
            )
        return decoded.pixels


def _products(layer: Layer) -> int:
    """What one image costs in plain NumPy, counting an activation as a hundred multiplications."""
    convolution = layer.convolution
    return math.prod(layer.size) * (convolution.bank.filters.size + 100 * convolution.n_channels) if convolution else 0


def _full_scale(image: Array, loading: Loading) -> float:
    """Integers of no fixed scale are taken to count as the training images did."""
    both_known = has_known_scale(image.dtype) and has_known_scale(np.dtype(loading.dtype))
    return full_scale(image.dtype) if both_known or image.dtype.kind == "f" else loading.full_scale
