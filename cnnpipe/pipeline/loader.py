"""Takes listed images into a draft, on any number of processes, and fits their loading."""

import functools
import shutil
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.loading import Loading
from cnnpipe.core.regions import Array, spans
from cnnpipe.core.settings import LoadingSettings
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.intake import FACTS, Intake, NeedsWiderLoading, entry_columns, fact_columns, fitted_loading
from cnnpipe.running.progress import track
from cnnpipe.running.threads import map_on_processes
from cnnpipe.store.appender import Appender
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import MIRROR_SUFFIX


@dataclass(frozen=True)
class Loaded:
    entries: list[Entry]
    facts: Array
    columns: dict[str, Array]
    loading: Loading
    skipped: list[str]


@dataclass(frozen=True)
class Loader:
    draft: Draft
    settings: LoadingSettings
    skip_bad: bool
    holdout: float | None
    seed: int
    flip: bool
    n_threads: int

    def load(self, entries: list[Entry]) -> Loaded:
        intake = Intake.start(entries, self.settings, self.skip_bad)
        while True:
            try:
                return self._load_through(intake, entries)
            except NeedsWiderLoading as needed:
                intake = needed.args[0]
                shutil.rmtree(self.draft.array_folder("data"))

    def _load_through(self, intake: Intake, entries: list[Entry]) -> Loaded:
        most_images = len(entries) + self.flip * sum(entry.split == "train" for entry in entries)
        appender = Appender(self.draft, most_images, intake.loading.shape, np.dtype(intake.loading.dtype))
        skipped: list[str] = []

        def append(entries: list[Entry], mirrored: bool) -> tuple[list[Entry], Array]:
            batches = spans(len(entries), min(appender.batch_size, max(8, len(entries) // (8 * self.n_threads))))
            decode = functools.partial(intake.batch, entries, mirrored=mirrored)
            workers = min(self.n_threads, len(batches)) if all(entry.is_file for entry in entries) else 1
            facts = [np.empty(0, FACTS)]
            for batch in track(map_on_processes(decode, batches, max(1, workers)), len(batches), "batches"):
                appender.append(batch.pixels)
                facts.append(batch.facts)
                skipped.extend(batch.skipped)
            joined = np.concatenate(facts)
            return [entries[index] for index in joined["index"]], joined

        entries, facts = append(entries, mirrored=False)
        if self.holdout:
            entries = selection.with_holdout(entries, facts, self.holdout, self.seed)
        if self.flip:
            mirrors, mirror_facts = append([entry for entry in entries if entry.split == "train"], mirrored=True)
            entries += [entry._replace(id=entry.id + MIRROR_SUFFIX, group=entry.group or entry.id) for entry in mirrors]
            facts = np.concatenate([facts, mirror_facts])
        columns = entry_columns(entries)
        loading = fitted_loading(intake.loading, facts, columns, self.settings.any_range)
        appender.close(loading.full_scale)
        return Loaded(entries, facts, columns | fact_columns(facts, loading), loading, skipped)
