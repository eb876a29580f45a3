"""What `load-images` does with scenes: fit a loading to them, and draw labelled pixels from their masks."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.buffers import rounded
from cnnpipe.core.loading import Loading
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, describe
from cnnpipe.core.scenes import patches_at, scatter
from cnnpipe.core.settings import LoadingSettings, SceneSettings
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.images.stored import usual_band_count
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.formats.scenes.classes import Tally, name_classes, tally
from cnnpipe.formats.scenes.pairs import Pair
from cnnpipe.formats.scenes.rasters import Raster, open_raster
from cnnpipe.pipeline import strokes
from cnnpipe.pipeline.mask_opener import MaskOpener
from cnnpipe.pipeline.pixel_columns import pixel_columns, pixel_hashes, summarize_splits
from cnnpipe.pipeline.scene import Scene, first_pixel, glimpse, magnitudes_of_sample
from cnnpipe.pipeline.strokes import PIXELS
from cnnpipe.running.progress import log, track
from cnnpipe.store.draft import Draft
from cnnpipe.store.scenes import file_record, publish_scenes

_TEST_PIXELS_A_TRAINING_PIXEL = 3
_JUDGED_FOR_ALPHA = 8
_NEIGHBOURHOOD = 512


class _Read(NamedTuple):
    """What was found in one scene."""

    pixels: Array  # Records of PIXELS, without those that are missing.
    values: Array  # (pixel, 1, 1, channel)
    magnitudes: Array
    band_means: Array | None  # None if no pixel was found that is not missing.
    dtype: str


class SceneLoader:
    """It passes over the scenes twice, to count their labels and to read those drawn, and holds few at a time."""

    def __init__(
        self, pairs: Sequence[Pair], settings: SceneSettings, loading: LoadingSettings, options: Reading
    ) -> None:
        self._pairs = _with_splits(pairs)
        self._settings, self._loading_settings, self._options = settings, loading, options
        self._teaching = [scene for scene, pair in enumerate(self._pairs) if pair.split != "test"]
        self._first = min(self._teaching, default=0)
        self._raster = functools.lru_cache(maxsize=2)(self._open_raster)
        self._masks = MaskOpener(options.columns.get("label"))
        self._sizes = np.zeros((len(self._pairs), 2), int)

    def load(self, draft: Draft, holdout: float | None, seed: int) -> Path:
        pairs, settings = self._pairs, self._settings
        if holdout and len(self._teaching) < len(pairs):
            raise CnnpipeError("the sources already have test scenes; drop --holdout, or load only the training ones")
        records = _records(pairs, draft.path)
        loading, tallies = self._survey()
        names = dict(zip(tallies, name_classes(list(tallies.values()), settings.ignore), strict=True))
        wanted, unlabeled = self._draw_labelled(tallies, names, seed), self._draw_unlabeled(seed)

        found = []
        for scene in track(range(len(pairs)), len(pairs), "scenes"):
            found.append(self._read(scene, loading, wanted.get(scene, []), unlabeled[unlabeled[:, 0] == scene, 1:]))
            records[scene] |= {"size": self._sizes[scene].tolist(), "labels": sorted(names.get(scene, {}).items())}
        loading = self._fitted(loading, found)
        pixels, values = np.concatenate([own.pixels for own in found]), np.concatenate([own.values for own in found])

        columns = pixel_columns(pixels, pairs, holdout, seed)
        contents = [(record["image"]["content_hash"], settings.level) for record in records]
        peaks, levels = np.array([own.magnitudes for own in found])[pixels["scene"]].T / loading.full_scale
        columns |= {"pixel_hash": pixel_hashes(pixels, contents), "peak": peaks, "level": levels}
        largest = describe([*max(self._sizes.tolist(), key=math.prod), loading.shape[2]])
        how_many = "1 scene of" if len(pairs) == 1 else f"{len(pairs):,} scenes, {len(tallies):,} with masks, of up to"
        log.info(f"Loaded {how_many} {largest} {loading.dtype}.")
        summarize_splits(columns)

        reading = {"layout": self._options.layout, "label_column": self._options.columns.get("label")}
        parameters = dataclasses.asdict(settings) | {"holdout": holdout, "seed": seed} | reading
        return publish_scenes(draft, records, columns, values, Recipe(loading), parameters)

    def _open_raster(self, scene: int) -> Raster:
        return open_raster(self._pairs[scene].image, self._settings.level, self._options.layout)

    def _survey(self) -> tuple[Loading, dict[int, Tally]]:
        """The loading that holds the pixels of every scene outside the test split, and what each mask holds."""
        loading, choices = self._first_loading()
        example, tallies = f"a pixel of {self._pairs[self._first].image}", {}
        for scene, pair in enumerate(track(self._pairs, len(self._pairs), "masks")):
            raster = self._raster(scene)
            self._sizes[scene] = raster.shape[:2]
            pixel = loading.prepare(first_pixel(raster, choices), raster.name)
            wider = loading.widened(pixel, f"one of {raster.name}", example)
            if pair.split != "test" or not self._teaching:
                loading = wider
            if pair.mask:
                tallies[scene] = tally(self._masks.open(pair.mask, raster), raster.shape[:2])
        self._masks.require_shapes_inside()
        return loading, tallies

    def _first_loading(self) -> tuple[Loading, Choices]:
        """A few scenes settle whether a fourth band is alpha."""
        settings, bands = self._loading_settings, self._loading_settings.bands or ()
        glimpses = [glimpse(self._raster(scene)) for scene in self._teaching[:_JUDGED_FOR_ALPHA] or [0]]
        choices = Choices(bands, usual_band_count(glimpses), settings.nodata)
        first, ignore = self._raster(self._first), str(self._settings.ignore)
        loading = dataclasses.replace(
            Loading.start(first_pixel(first, choices), first.name, settings),
            bands=bands,
            band_count=choices.band_count if bands else None,
            has_alpha=choices.band_count == 3 and any(part.declared.alpha_is_doubtful for part in glimpses),
            level=self._settings.level,
            ignored="" if ignore.casefold() == "none" else ignore,
        )
        return loading, choices

    def _draw_labelled(
        self, tallies: dict[int, Tally], names: dict[int, dict[int, str]], seed: int
    ) -> dict[int, list[strokes.Wanted]]:
        """Test pixels keep the classes' shares, so that their scores are the whole scenes'."""
        wanted: dict[int, list[strokes.Wanted]] = {}
        for split, factor in (("train", 1), ("test", _TEST_PIXELS_A_TRAINING_PIXEL)):
            own = {scene: counts for scene, counts in tallies.items() if self._pairs[scene].split == split}
            rng = np.random.default_rng(seed)
            wanted |= strokes.draw(own, names, factor * self._settings.pixels, evenly=split == "train", rng=rng)
        return wanted

    def _draw_unlabeled(self, seed: int) -> Array:
        """(scene, row, column)"""
        if not self._teaching:
            return np.empty((0, 3), int)
        points = scatter(self._sizes[self._teaching], self._settings.unlabeled_pixels, np.random.default_rng(seed))
        points[:, 0] = np.take(self._teaching, points[:, 0])
        return points

    def _read(self, number: int, loading: Loading, wanted: list[strokes.Wanted], unlabeled: Array) -> _Read:
        scene, mask_path = Scene(self._raster(number), loading), self._pairs[number].mask
        labelled = strokes.locate(self._masks.open(mask_path, scene.raster), wanted, number) if mask_path else ()
        pixels = np.concatenate([*labelled, np.array([(number, place, "", "") for place in unlabeled], PIXELS)])
        if len(pixels):
            pixels = pixels[~patches_at(scene.missing, pixels["place"]).ravel()]
        # Near pixels follow each other, so that each block of `extract` reads few windows.
        rows, columns = pixels["place"].T
        pixels = pixels[np.lexsort((columns, rows, columns // _NEIGHBOURHOOD, rows // _NEIGHBOURHOOD))]
        values = patches_at(scene.maps, pixels["place"]) if len(pixels) else np.empty((0, *loading.shape))

        sample = np.concatenate([scene.sample(), values[:, 0, 0]])
        band_means = sample.mean(axis=0, dtype=np.float64) if len(sample) else None
        stored = rounded(values, np.dtype(loading.dtype))  # A test scene may be of a finer type.
        return _Read(pixels, stored, magnitudes_of_sample(sample), band_means, scene.own_dtype)

    def _fitted(self, loading: Loading, found: list[_Read]) -> Loading:
        """To the scenes outside the test split, if there are any, and checked on them all."""
        teaching = [scene for scene in self._teaching or range(len(found)) if found[scene].band_means is not None]
        if not teaching:
            raise CnnpipeError(f"every pixel of {self._pairs[0].image} is missing in some band; choose other --bands")
        magnitudes, dtypes = np.array([own.magnitudes for own in found]), np.array([own.dtype for own in found])
        loading = loading.fitted(magnitudes[teaching], dtypes[teaching], 0, self._loading_settings.any_range)
        loading.check(magnitudes, dtypes, np.array([pair.image for pair in self._pairs]))
        fill = np.array([found[scene].band_means for scene in teaching]).mean(axis=0)
        return dataclasses.replace(loading, fill=tuple(fill.tolist()))


def _records(pairs: Sequence[Pair], output: Path) -> list[dict[str, Any]]:
    """Taken before the files are read, so that a change meanwhile is noticed."""
    paths = {path for pair in pairs for path in (pair.image, pair.mask) if path}
    files = {path: file_record(path, fingerprints.stamp(path), fingerprints.digest(path), output) for path in paths}
    return [
        {"id": str(pair.image), "split": pair.split, "image": files[pair.image], "mask": pair.mask and files[pair.mask]}
        for pair in pairs
    ]


def _with_splits(pairs: Sequence[Pair]) -> list[Pair]:
    """As for whole images, a val split is the test split unless there is one. A scene without a mask is unlabeled."""
    if not any(pair.mask for pair in pairs):
        raise CnnpipeError(f"no scene has a mask, not even {pairs[0].image}; name each mask like its image")
    if any(pair.split == "test" for pair in pairs) and (n_val := sum(pair.split == "val" for pair in pairs)):
        log.warning(f"there is a test split, so the {n_val:,} val scenes are left out")
        pairs = [pair for pair in pairs if pair.split != "val"]
    counts = collections.Counter(pair.image.resolve() for pair in pairs)
    if repeated := next((pair.image for pair in pairs if counts[pair.image.resolve()] > 1 and not pair.mask), None):
        raise CnnpipeError(f"{repeated} is in two of the sources; keep each scene in one split")

    def split_of(pair: Pair) -> str:
        if pair.split in ("test", "val"):
            return "test"
        return (pair.split or "train") if pair.mask else "unlabeled"

    return [pair._replace(split=split_of(pair)) for pair in pairs]
