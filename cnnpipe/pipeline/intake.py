"""The one way from listed images to pixels. `load-images` fits a loading here, and other commands replay one."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.copies.signatures import LENGTH, signatures_of
from cnnpipe.core.hashes import pixel_hash
from cnnpipe.core.loading import Loading, Prepared
from cnnpipe.core.ranges import magnitudes_of
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import LoadingSettings
from cnnpipe.errors import BadImageError, CnnpipeError
from cnnpipe.formats.band_counts import count_bands
from cnnpipe.formats.entries import Entry
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.images.stored import Shown, StoredImage
from cnnpipe.running.progress import log

# What is known of an image once it is read. The magnitudes are as stored, and the type is the image's own.
FACTS = np.dtype(
    [
        ("index", np.intp),
        ("hash", np.uint64),
        ("cut", float),
        ("shrink", float),
        ("is_resized", bool),
        ("n_filled", np.intp),
        ("has_other_pages", bool),
        ("dtype", "U7"),
        ("magnitudes", float, 2),
        ("signature", np.int8, LENGTH),
    ]
)


class NeedsWiderLoading(Exception):
    """An image has colour, or more bits, where those before it had none. args[0] is the intake that holds all."""


class Batch(NamedTuple):
    pixels: Array
    facts: Array  # One record of FACTS an image.
    skipped: list[str]


@contextlib.contextmanager
def quiet_decoders() -> Iterator[None]:
    """Decoders remark on odd tags and large sizes. What matters comes as an error of its own."""
    with warnings.catch_warnings(), contextlib.ExitStack() as restoring:
        warnings.filterwarnings("ignore", module="PIL")
        for logger in map(logging.getLogger, ("tifffile", "imagecodecs")):
            restoring.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield


@dataclass(frozen=True)
class Intake:
    loading: Loading
    skip_bad: bool = False
    example: str | None = None  # While the loading may still widen, an image that has its shape.
    has_only_tests: bool = False  # Otherwise test images take the others' form, and so cannot change a model.

    @classmethod
    def start(cls, entries: Sequence[Entry], settings: LoadingSettings, skip_bad: bool) -> Intake:
        """Assume that the first image's form holds them all. Starting again is rarer than reading every header."""
        skipped: list[str] = []
        bands = settings.bands or ()
        n_bands, has_alpha = count_bands(entries, chooses_bands=bool(bands))
        has_only_tests = all(entry.split == "test" for entry in entries)
        for entry in sorted(entries, key=lambda entry: entry.split == "test"):
            try:
                pixels = _shown(entry.open(), Choices(bands, n_bands, settings.nodata), has_alpha).pixels
                loading = Loading.start(pixels, entry.id, settings)
                loading = replace(loading, bands=bands, band_count=n_bands if bands else None, has_alpha=has_alpha)
                return cls(loading, skip_bad, entry.id, has_only_tests)
            except BadImageError as error:
                skipped.append(_reason_to_skip(error, skip_bad))
        raise CnnpipeError(f"none of the {len(entries):,} images can be used; {skipped[0]}")

    def batch(self, entries: Sequence[Entry], span: slice, mirrored: bool = False) -> Batch:
        images, records, skipped = [], [], []
        choices = Choices(self.loading.bands, self.loading.source_bands, self.loading.marker)
        for index in range(span.start, span.stop):
            name = entries[index].id
            try:
                stored = entries[index].open()
                shown = _shown(stored, choices, self.loading.has_alpha)
                image = self.loading.prepare(shown.pixels, name)
            except BadImageError as error:
                skipped.append(_reason_to_skip(error, self.skip_bad))
                continue
            if mirrored:
                image = image._replace(pixels=image.pixels[:, ::-1])
            self._require_room(image, entries[index])
            images.append(self.loading.apply(image, name))
            is_resized = image.source_size != self.loading.shape[:2]
            own = image.pixels
            remarks = image.cut, image.shrink, is_resized, shown.n_filled, stored.has_other_pages
            records.append((index, pixel_hash(own), *remarks, own.dtype.name, 0, 0))
        if not images:
            return Batch(np.empty((0, *self.loading.shape), self.loading.dtype), np.empty(0, FACTS), skipped)
        pixels, facts = np.array(images), np.array(records, FACTS)
        facts["magnitudes"] = magnitudes_of(pixels)
        if self.example is not None and pixels.dtype != self.loading.dtype:  # Test images of a finer type.
            pixels = rounded(pixels, np.dtype(self.loading.dtype))
        facts["signature"] = signatures_of(pixels)
        return Batch(pixels, facts, skipped)

    def _require_room(self, image: Prepared, entry: Entry) -> None:
        if self.example is None:
            return
        wider = self.loading.widened(image, entry.id, self.example)
        if wider != self.loading and (entry.split != "test" or self.has_only_tests):
            example = self.example if wider.shape == self.loading.shape else entry.id
            raise NeedsWiderLoading(replace(self, loading=wider, example=example))


def _shown(image: StoredImage, choices: Choices, has_alpha: bool) -> Shown:
    """Among images without alpha, infrared that is tagged as alpha stays a band, so that it cannot fade the others."""
    if image.declared.alpha_is_doubtful and not has_alpha and image.band_count == 4:
        choices = choices._replace(band_count=4)
    return image.shown(choices)


def say_what_was_changed(facts: Array, entries: Sequence[Entry]) -> None:
    """`entries` has one for each record of `facts`."""
    if len(filled := np.flatnonzero(facts["n_filled"])):
        log.info(
            f"Filled {facts['n_filled'].sum():,} missing pixels with their band's mean, in {len(filled):,} images "
            f"such as {entries[filled[0]].id}."
        )
    if len(paged := np.flatnonzero(facts["has_other_pages"])):
        log.info(f"Left out the previews or later frames of {len(paged):,} files, such as {entries[paged[0]].id}.")


def _reason_to_skip(error: BadImageError, skip_bad: bool) -> str:
    if not skip_bad:
        raise CnnpipeError(f"{error}; mend or remove it, or pass --skip-bad") from error
    return str(error)


def fitted_loading(started: Loading, facts: Array, columns: dict[str, Array], any_range: bool) -> Loading:
    """Fitted to the images outside the test split, if there are any, and checked on them all."""
    is_test = columns["split"] == "test"
    teaching = facts if is_test.all() else facts[~is_test]
    loading = started.fitted(teaching["magnitudes"], teaching["dtype"], float(teaching["shrink"].max()), any_range)
    loading.check(facts["magnitudes"], facts["dtype"], columns["id"])
    return loading


def entry_columns(entries: Sequence[Entry]) -> dict[str, Array]:
    rows = [(entry.id, entry.label, entry.split, entry.group or entry.id) for entry in entries]
    columns = dict(zip(("id", "label", "split", "group"), np.array(rows, object).T, strict=True))
    targets = np.array([entry.target for entry in entries])
    return columns | ({} if np.isnan(targets).all() else {"target": targets})


def fact_columns(facts: Array, loading: Loading) -> dict[str, Array]:
    peaks, levels = facts["magnitudes"].T / loading.full_scale
    return {"pixel_hash": facts["hash"], "signature": facts["signature"], "peak": peaks, "level": levels}
