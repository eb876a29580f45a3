"""Takes raw images through recipes, in memory. The steps that the recipes share run once."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.budget import NUMBA_BYTES, Memory, MiB
from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, ceil_div, describe, even_step, spans
from cnnpipe.core.steps.chain import Chain
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.intake import FACTS, Batch, Intake, say_what_was_changed
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import map_on_threads

_PLAIN_PRODUCTS = 3e9  # NumPy gets through this many multiplications before Numba has started.
_BATCH_VALUES = 2**24
_MOST_BATCH_IMAGES = 256
_FAR_LARGER = 3


class Replayed(NamedTuple):
    indices: Array  # Of the entries that could be used.
    rows: Array  # Their features, joined.


class Replay:
    def __init__(
        self, recipes: Sequence[Recipe], n_images: float = math.inf, skip_bad: bool = False, any_range: bool = False
    ) -> None:
        """A small `n_images` takes the plain route, which starts sooner."""
        self._recipes = recipes
        self._chains = self._chained("float64")
        if n_images * sum(chain.plain_products for chain in self._chains if chain) > _PLAIN_PRODUCTS:
            self._chains = self._chained("float32")
        self._intakes = {
            loading: Intake(replace(loading, value_range=ValueRange()) if any_range else loading, skip_bad)
            for loading in dict.fromkeys(recipe.loading for recipe in recipes)
        }
        self._warned: set[str] = set()

    def _chained(self, dtype: str) -> list[Chain | None]:
        return [recipe.chain(dtype) if recipe.steps else None for recipe in self._recipes]

    def rows(self, entries: Sequence[Entry], n_threads: int) -> Iterator[Replayed]:
        """A batch at a time."""
        batches, facts = self._batches(entries, n_threads), [np.empty(0, FACTS)]

        def load(span: slice) -> dict[Loading, Batch]:
            loaded = self._load(entries, span)
            facts.append(next(iter(loaded.values())).facts)
            return loaded

        if all(entry.is_file for entry in entries):
            results = map_on_threads(lambda span: self._compute(load(span)), batches, n_threads)
        else:  # An array is read in order, on this thread.
            results = map_on_threads(self._compute, map(load, batches), n_threads)
        yield from track(results, len(batches), "batches")
        used = np.sort(np.concatenate(facts), order="index")
        say_what_was_changed(used, [entries[index] for index in used["index"]])

    def rows_at_once(self, entries: Sequence[Entry]) -> Array:
        """For a few entries that are part of some larger work: on this thread, and with no progress shown."""
        return np.concatenate([self._compute(self._load(entries, span)).rows for span in self._batches(entries, 1)])

    def facts(self, entries: Sequence[Entry], n_threads: int) -> dict[Loading, Array]:
        """What each loading finds of the entries that can be used, without computing any features."""
        batches, load = self._batches(entries, n_threads), functools.partial(self._load, entries)
        workers = n_threads if all(entry.is_file for entry in entries) else 1
        loaded = track(map_on_threads(load, batches, workers), len(batches), "batches")
        facts = [{loading: batch.facts for loading, batch in parts.items()} for parts in loaded]
        return {loading: np.concatenate([part[loading] for part in facts]) for loading in self._intakes}

    @property
    def memory(self) -> Memory:
        """A block is what one thread holds: two batches, with their temporaries."""
        n_values = self._values_an_image * self._most_batch_images
        return Memory(NUMBA_BYTES * any(self._chains), 16 * n_values + 32 * MiB)

    @property
    def _values_an_image(self) -> int:
        kept = {layer.steps: layer.kept_values for chain in self._chains if chain for layer in chain.layers}
        return sum(kept.values()) + sum(math.prod(loading.shape) for loading in self._intakes)

    @property
    def _most_batch_images(self) -> int:
        return min(_MOST_BATCH_IMAGES, max(1, _BATCH_VALUES // self._values_an_image))

    def _batches(self, entries: Sequence[Entry], n_threads: int) -> list[slice]:
        """Each thread gets an equal share, in batches that fit."""
        a_thread = ceil_div(max(1, len(entries)), n_threads)
        return spans(len(entries), even_step(max(4, a_thread), self._most_batch_images))

    def _load(self, entries: Sequence[Entry], span: slice) -> dict[Loading, Batch]:
        batches = {loading: intake.batch(entries, span) for loading, intake in self._intakes.items()}
        usable = functools.reduce(np.intersect1d, (batch.facts["index"] for batch in batches.values()))
        names = np.array([entries[index].id for index in usable], object)
        for loading, (pixels, facts, skipped) in batches.items():
            is_usable = np.isin(facts["index"], usable)
            batches[loading] = batch = Batch(pixels[is_usable], facts[is_usable], skipped)
            self._intakes[loading].loading.check(batch.facts["magnitudes"], batch.facts["dtype"], names)
            self._remark(loading, batch, names)
        return batches

    def _remark(self, loading: Loading, batch: Batch, names: Array) -> None:
        size, facts = describe(loading.shape[:2]), batch.facts
        for reason in batch.skipped:
            self._warn_once(reason, f"skipped: {reason}")
        if not loading.fit and facts["is_resized"].any():
            name = names[facts["is_resized"].argmax()]
            self._warn_once("resized", f"the training images were all {size}; {name} is resized and cropped to that")
        if (is_large := facts["shrink"] > _FAR_LARGER * (loading.most_shrink or math.inf)).any():
            self._warn_once(
                "shrunk",
                f"{names[is_large.argmax()]} is far larger than any training image, and is shrunk to {size} for one "
                "prediction; to classify its parts at the trained scale, use segment",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning(message)

    def _compute(self, batches: dict[Loading, Batch]) -> Replayed:
        indices = next(iter(batches.values())).facts["index"]
        if not len(indices):
            return Replayed(indices, np.empty((0, sum(math.prod(recipe.output_shape) for recipe in self._recipes))))
        images = {loading: Maps.shared(batch.pixels, 1 / loading.full_scale) for loading, batch in batches.items()}
        parts = []
        for recipe, chain in zip(self._recipes, self._chains, strict=True):
            maps = images[recipe.loading]
            values = chain.over(maps).read_all() if chain else maps.read_all() * np.float64(maps.scale)
            parts.append(values.reshape(len(indices), -1))
        return Replayed(indices, np.hstack(parts))
