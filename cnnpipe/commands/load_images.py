import collections
import functools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.core.ranges import Peaks, full_scale
from cnnpipe.core.regions import Array, describe, spans
from cnnpipe.core.settings import PathLike, SizeLike, as_amount, as_count, as_size, one_of
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.conforming import Fit
from cnnpipe.formats.entries import Entry, Reading, require_sane_size
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.checks import require_range, warn_of_shared_groups
from cnnpipe.pipeline.intake import FACTS, Decoder, Format, NeedsWiderFormat, quiet_decoders
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import limited_threads, map_on_processes
from cnnpipe.store.appender import Appender
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import FLAT_IMAGE, MIRROR_SUFFIX, is_among, publish_maps
from cnnpipe.store.recipe import Loading, Recipe


def load_images(
    source: PathLike | None = None,
    *,
    train: PathLike | None = None,
    test: PathLike | None = None,
    unlabeled: PathLike | None = None,
    size: SizeLike | None = None,
    fit: Fit = "crop",
    classes: str | Sequence[str] | None = None,
    limit: int | None = None,
    holdout: float | None = None,
    flip: bool = False,
    seed: int = 0,
    nodata: float | None = None,
    skip_bad: bool = False,
    layout: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    target_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    output: PathLike = "images.zarr",
    threads: int | None = None,
) -> Path:
    """Read images, with their labels and splits, into a maps artifact. Returns its path."""
    given = {"": source, "train": train, "test": test, "unlabeled": unlabeled}
    sources = {role: Path(path) for role, path in given.items() if path is not None}
    if not sources:
        raise UsageError("there is nothing to load; give a SOURCE, or --train, --test or --unlabeled")
    fit, seed = one_of(fit, get_args(Fit), "--fit"), as_count(seed, "--seed", 0)
    decoder = Decoder(None if size is None else as_size(size, "--size"), fit, nodata, skip_bad)
    require_sane_size("--size", decoder.size or (1, 1))
    holdout = None if holdout is None else as_amount(holdout, "--holdout", below=1)
    options = selection.reading_options(
        layout,
        wants_labels=True,
        path=path_column,
        label=label_column,
        target=target_column,
        split=split_column,
        group=group_column,
    )
    draft = Draft(output, "load-images", source_files=sources.values())

    entries = selection.gather(sources, options)
    entries = entries if classes is None else selection.keep_classes(entries, classes)
    entries = entries if limit is None else selection.keep_first(entries, as_count(limit, "--limit"))
    if holdout and any(entry.split == "test" for entry in entries):
        raise CnnpipeError("the sources already have test images; drop --holdout, or load only the training images")

    with limited_threads(threads) as n_threads, quiet_decoders(), draft:
        loaded = _Loader(draft, decoder, holdout, seed, flip, n_threads).load(entries)
        _require_one_range(loaded)
        recipe = Recipe(loaded.loading(decoder))
        parameters = {"size": decoder.size, "fit": fit, "holdout": holdout, "seed": seed, "flip": flip}
        columns = loaded.columns()
        path = publish_maps(draft, columns, recipe, parameters, peaks=loaded.peaks())
    _summarize(loaded, options)
    _warn_about_splits(columns)
    return path


@dataclass(frozen=True)
class _Loaded:
    entries: list[Entry]
    facts: Array
    format: Format
    skipped: list[str]

    def where(self, split: str) -> Array:
        return np.array([entry.split == split for entry in self.entries])

    @functools.cached_property
    def full_scale(self) -> float:
        peaks, is_test = self.facts["peak"], self.where("test")
        return full_scale(self.format.dtype, (peaks if is_test.all() else peaks[~is_test]).max())

    def peaks(self, chosen: Array | slice = slice(None)) -> Peaks:
        return Peaks.of(self.facts["peak"][chosen] / self.full_scale)

    def loading(self, decoder: Decoder) -> Loading:
        nodata = None if decoder.nodata is None else str(decoder.nodata)
        peaks = self.peaks(~self.where("test"))
        return Loading(
            self.format.shape, self.format.dtype.name, decoder.size and decoder.fit, nodata, self.full_scale, peaks
        )

    def columns(self) -> dict[str, Array]:
        rows = [(entry.id, entry.label, entry.split, entry.group or entry.id) for entry in self.entries]
        columns = dict(zip(("id", "label", "split", "group"), np.array(rows, object).T, strict=True))
        targets = np.array([entry.target for entry in self.entries])
        return columns | {"pixel_hash": self.facts["hash"]} | ({} if np.isnan(targets).all() else {"target": targets})


@dataclass(frozen=True)
class _Loader:
    draft: Draft
    decoder: Decoder
    holdout: float | None
    seed: int
    flip: bool
    n_threads: int

    def load(self, entries: list[Entry]) -> _Loaded:
        """Assume that the first image's format holds them all. Starting again is rarer than reading every header."""
        target = self.decoder.first_format(entries)
        while True:
            try:
                return self._load_as(entries, target)
            except NeedsWiderFormat as needed:
                target = needed.args[0]
                shutil.rmtree(self.draft.array_folder("data"))

    def _load_as(self, entries: list[Entry], target: Format) -> _Loaded:
        most_images = len(entries) + self.flip * sum(entry.split == "train" for entry in entries)
        appender, skipped = Appender(self.draft, most_images, target.shape, target.dtype), list[str]()

        def append(entries: list[Entry], mirrored: bool) -> tuple[list[Entry], Array]:
            batches = spans(len(entries), min(appender.batch_size, max(8, len(entries) // (8 * self.n_threads))))
            decode = functools.partial(self.decoder.batch, entries, target, mirrored)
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
            entries = selection.with_holdout(entries, facts["hash"], self.holdout, self.seed)
        if self.flip:
            mirrors, mirror_facts = append([entry for entry in entries if entry.split == "train"], mirrored=True)
            entries += [entry._replace(id=entry.id + MIRROR_SUFFIX, group=entry.group or entry.id) for entry in mirrors]
            facts = np.concatenate([facts, mirror_facts])
        loaded = _Loaded(entries, facts, target, skipped)
        appender.close(loaded.full_scale)
        return loaded


def _require_one_range(loaded: _Loaded) -> None:
    """Floats of 0..255, or 12 bits in 16-bit files, could sit beside 0..1 unnoticed."""
    types = loaded.facts["type"]
    parts = [types == kind for kind in np.unique(types)]
    for some in [*parts, loaded.where("test")] if loaded.format.dtype.kind == "f" else parts:
        one, other = (loaded.entries[int(part.argmax())].id for part in (some, ~some))
        require_range(loaded.peaks(some), loaded.peaks(~some), one, other)


def _summarize(loaded: _Loaded, options: Reading) -> None:
    entries, cuts = loaded.entries, loaded.facts["cut"]
    log.info(f"Loaded {len(entries):,} images of {describe(loaded.format.shape)} {loaded.format.dtype}.")
    for split in ("train", "test", "unlabeled"):
        if counts := collections.Counter(entry.label for entry in entries if entry.split == split):
            classes = ", ".join(f"{label} {counts[label]:,}" for label in natural_order(counts) if label)
            log.info(f"  {split}: {counts.total():,}" + (f" ({classes})" if classes else ""))
    if cuts.any():
        log.info(
            f"Cropping cut {np.count_nonzero(cuts):,} images, by {cuts[cuts > 0].mean():.0%} on average and "
            f"{cuts.max():.0%} at most; --fit pad or --fit stretch keeps everything."
        )
    if options.passed_over:
        log.info("Passed over: " + ", ".join(f"{n:,} {kind}" for kind, n in options.passed_over.most_common()))
    for reason in loaded.skipped:
        log.warning(f"skipped: {reason}")
    if len(blank := np.flatnonzero(loaded.facts["hash"] == FLAT_IMAGE)):
        log.info(f"{len(blank):,} images are one flat colour, such as {entries[blank[0]].id}.")


def _warn_about_splits(columns: dict[str, Array]) -> None:
    is_train, is_test, hashes = columns["split"] == "train", columns["split"] == "test", columns["pixel_hash"]
    warn_of_shared_groups(columns)
    if not is_test.any():
        remedy = "add --holdout 0.2 or --test SOURCE" if is_train.any() else selection.LABEL_SOURCES
        log.warning(f"there is no test split, which evaluate needs; {remedy}")
    if is_train.any() and (untrained := set(columns["label"][is_test]) - set(columns["label"][is_train]) - {""}):
        log.warning(f"only test images have the labels {', '.join(natural_order(untrained))}")
    if len(copies := columns["id"][is_test & is_among(hashes, hashes[is_train])]):
        log.warning(f"{len(copies):,} test images, such as {copies[0]}, are copies of training images")
