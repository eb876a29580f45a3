"""What `load-images` does with scenes: fit a loading to them, and draw labelled pixels from their masks."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.linear.metrics import natural_order
from cnnpipe.core.loading import Loading
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, describe
from cnnpipe.core.scenes import patches_at, scatter
from cnnpipe.core.settings import LoadingSettings, SceneSettings
from cnnpipe.core.splits import hold_out, number_in_order
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.images.stored import usual_band_count
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.formats.scenes.classes import Tally, name_classes, tally
from cnnpipe.formats.scenes.masks import SHAPE_SUFFIXES, Mask, open_raster_mask
from cnnpipe.formats.scenes.pairs import Pair
from cnnpipe.formats.scenes.rasters import Raster, open_raster
from cnnpipe.pipeline import strokes
from cnnpipe.pipeline.scene import Scene, first_pixel, glimpse, magnitudes_of_sample
from cnnpipe.pipeline.strokes import PIXELS
from cnnpipe.running.progress import log, track
from cnnpipe.store.draft import Draft
from cnnpipe.store.scenes import file_record, publish_scenes

if TYPE_CHECKING:
    from cnnpipe.formats.scenes.shapes import Shapes

_TEST_PIXELS_A_TRAINING_PIXEL = 3
_JUDGED_FOR_ALPHA = 8


class SceneLoader:
    def __init__(
        self, pairs: Sequence[Pair], settings: SceneSettings, loading: LoadingSettings, options: Reading
    ) -> None:
        self._pairs, self._settings, self._loading_settings, self._options = (
            _with_splits(pairs),
            settings,
            loading,
            options,
        )
        self._raster = functools.lru_cache(maxsize=2)(self._open_raster)
        self._shapes: dict[Path, Shapes] = {}
        self._shapes_inside: dict[Path, Array] = {}
        self._sizes = np.zeros((len(pairs), 2), int)

    def load(self, draft: Draft, holdout: float | None, seed: int) -> Path:
        if holdout and any(pair.split == "test" for pair in self._pairs):
            raise CnnpipeError("the sources already have test scenes; drop --holdout, or load only the training ones")
        records = self._records(draft.path)
        loading, tallies = self._survey()
        names = dict(zip(tallies, name_classes(list(tallies.values()), self._settings.ignore), strict=True))
        wanted, unlabeled = self._draw(tallies, names, np.random.default_rng(seed))
        found = list(track(self._read(loading, wanted, unlabeled), len(self._pairs), "scenes"))
        pixels, values, magnitudes, means, dtypes = zip(*found, strict=True)
        loading = self._fitted(loading, np.array(magnitudes), np.array(means), np.array(dtypes))

        columns = self._columns(np.concatenate(pixels), records, holdout, seed)
        columns["peak"], columns["level"] = np.array(magnitudes)[columns["scene"]].T / loading.full_scale
        self._summarize(columns, tallies, loading)
        for scene, record in enumerate(records):
            record |= {"size": self._sizes[scene].tolist(), "labels": sorted(names.get(scene, {}).items())}
        reading = {"layout": self._options.layout, "label_column": self._options.columns.get("label")}
        parameters = dataclasses.asdict(self._settings) | {"holdout": holdout, "seed": seed} | reading
        return publish_scenes(draft, records, columns, np.concatenate(values), Recipe(loading), parameters)

    def _records(self, output: Path) -> list[dict[str, Any]]:
        @functools.cache
        def record(path: Path | None) -> dict[str, str] | None:
            return (
                None if path is None else file_record(path, fingerprints.stamp(path), fingerprints.digest(path), output)
            )

        return [
            {"id": str(pair.image), "split": pair.split, "image": record(pair.image), "mask": record(pair.mask)}
            for pair in self._pairs
        ]

    def _open_raster(self, scene: int) -> Raster:
        return open_raster(self._pairs[scene].image, self._settings.level, self._options.layout)

    def _open_mask(self, scene: int) -> Mask:
        path, raster = self._pairs[scene].mask, self._raster(scene)
        assert path
        if path.suffix.lower() not in SHAPE_SUFFIXES:
            return open_raster_mask(path, raster)
        from cnnpipe.formats.scenes.shapes import place_shapes, read_shapes

        if path not in self._shapes:
            self._shapes[path] = read_shapes(path, self._options.columns.get("label"))
        placed = place_shapes(self._shapes[path], raster)
        if not placed.is_by_place and sum(pair.mask == path for pair in self._pairs) > 1:
            raise CnnpipeError(
                f"{path} counts pixels, so it is unclear which scene it is for; give a folder of masks, named like "
                "their scenes"
            )
        self._shapes_inside[path] = placed.is_inside | self._shapes_inside.get(path, False)
        return placed.mask

    def _survey(self) -> tuple[Loading, dict[int, Tally]]:
        """The loading that holds every scene's pixels, and what each mask holds."""
        first = range(min(_JUDGED_FOR_ALPHA, len(self._pairs)))
        glimpses, bands = [glimpse(self._raster(scene)) for scene in first], self._loading_settings.bands or ()
        choices = Choices(bands, usual_band_count(glimpses), self._loading_settings.nodata)
        loading, tallies = None, {}
        for scene, pair in enumerate(track(self._pairs, len(self._pairs), "masks")):
            raster = self._raster(scene)
            self._sizes[scene] = raster.shape[:2]
            pixel = first_pixel(raster, choices)
            loading = loading or Loading.start(pixel, raster.name, self._loading_settings)
            example = f"a pixel of {self._pairs[0].image}"
            loading = loading.widened(loading.prepare(pixel, raster.name), f"one of {raster.name}", example)
            if pair.mask:
                tallies[scene] = tally(self._open_mask(scene), raster.shape[:2])
        assert loading
        self._require_shapes_inside()
        has_alpha = choices.band_count == 3 and any(part.declared.alpha_is_doubtful for part in glimpses)
        loading = dataclasses.replace(loading, bands=bands, band_count=choices.band_count if bands else None)
        return dataclasses.replace(loading, level=self._settings.level, has_alpha=has_alpha), tallies

    def _require_shapes_inside(self) -> None:
        for path, is_inside in self._shapes_inside.items():
            if not is_inside.any():
                scene = next(pair.image for pair in self._pairs if pair.mask == path)
                raise CnnpipeError(f"every shape in {path} lies outside {scene}; check that both have the right CRS")
            if not is_inside.all():
                log.warning(f"{np.count_nonzero(~is_inside):,} of the {len(is_inside):,} shapes in {path} lie outside")

    def _draw(
        self, tallies: dict[int, Tally], names: dict[int, dict[int, str]], rng: np.random.Generator
    ) -> tuple[dict[int, list[strokes.Wanted]], Array]:
        """Test pixels keep the classes' shares, so that their scores are the whole scenes'."""
        wanted, most = dict[int, list[strokes.Wanted]](), self._settings.pixels
        for split, n_pixels in (("train", most), ("test", _TEST_PIXELS_A_TRAINING_PIXEL * most)):
            own = {scene: tally for scene, tally in tallies.items() if self._pairs[scene].split == split}
            wanted |= strokes.draw(own, names, n_pixels, split == "train", rng)
        teaching = np.flatnonzero([pair.split != "test" for pair in self._pairs])
        unlabeled = np.empty((0, 3), int)
        if len(teaching):
            unlabeled = scatter(self._sizes[teaching], self._settings.unlabeled_pixels, rng)
            unlabeled[:, 0] = teaching[unlabeled[:, 0]]
        return wanted, unlabeled

    def _read(
        self, loading: Loading, wanted: dict[int, list[strokes.Wanted]], unlabeled: Array
    ) -> Iterator[tuple[Array, Array, Array, Array, str]]:
        """For each scene: its pixels that are not missing, their values, and its magnitudes, band means and type."""
        for number in range(len(self._pairs)):
            scene = Scene(self._raster(number), loading)
            parts = list(strokes.locate(self._open_mask(number), wanted[number], number)) if number in wanted else []
            spare = np.array([(number, place, "", "") for place in unlabeled[unlabeled[:, 0] == number, 1:]], PIXELS)
            pixels, values = np.concatenate([*parts, spare]), np.empty((0, *loading.shape), loading.dtype)
            if len(pixels):
                pixels = pixels[~patches_at(scene.missing, pixels["place"]).ravel()]
            if len(pixels):
                # Near pixels follow each other, so that each block of `extract` reads few windows.
                pixels = pixels[np.lexsort((*pixels["place"].T[::-1], *(pixels["place"] // 512).T[::-1]))]
                values = patches_at(scene.maps, pixels["place"]).astype(loading.dtype)
            sample = np.concatenate([scene.sample(), values[:, 0, 0]])
            mean = sample.mean(axis=0, dtype=np.float64) if len(sample) else np.full(loading.shape[2], np.nan)
            yield pixels, values, magnitudes_of_sample(sample), mean, scene.own_dtype

    def _fitted(self, loading: Loading, magnitudes: Array, means: Array, dtypes: Array) -> Loading:
        is_test, has_pixels = np.array([pair.split == "test" for pair in self._pairs]), ~np.isnan(means[:, 0])
        teaches = has_pixels & ~is_test if (has_pixels & ~is_test).any() else has_pixels
        if not teaches.any():
            raise CnnpipeError(
                f"every pixel of {self._pairs[0].image} is marked as missing in some band; check --nodata"
            )
        loading = loading.fitted(magnitudes[teaches], dtypes[teaches], 0, self._loading_settings.any_range)
        loading.check(magnitudes, dtypes, np.array([pair.image for pair in self._pairs]))
        fill = tuple(means[teaches].mean(axis=0).tolist())
        return dataclasses.replace(loading, fill=fill)

    def _columns(
        self, pixels: Array, records: list[dict[str, Any]], holdout: float | None, seed: int
    ) -> dict[str, Array]:
        scenes, is_labelled = pixels["scene"], pixels["label"] != ""
        splits = np.array([pair.split for pair in self._pairs], object)[scenes]
        splits[~is_labelled] = "unlabeled"
        is_training = splits == "train"
        self._require_classes(
            natural_order(pixels["label"][is_training if is_training.any() else is_labelled]), is_training.any()
        )

        training = pixels[is_training]
        if cut := strokes.cut_lone_strokes(training):
            log.warning(f"one stroke alone shows {', '.join(cut)}, so validation will be too kind; draw a few more")
        pixels[is_training] = training
        names = np.array([record["id"] for record in records], object)[scenes]
        given_groups = np.array([pair.group for pair in self._pairs], object)[scenes]
        groups = np.where(given_groups != "", given_groups, names + ": " + pixels["group"])
        if holdout:
            is_held = hold_out(number_in_order(training["label"]), number_in_order(groups[is_training]), holdout, seed)
            splits[np.flatnonzero(is_training)[is_held]] = "test"

        ids = np.array(
            [f"{name}:{row},{column}" for name, (row, column) in zip(names, pixels["place"].tolist(), strict=True)],
            object,
        )
        # A pixel is known by its scene's content and its place, so that evaluate can tell one that was trained on.
        scene_hashes = np.array(
            [int(hash_of([record["image"]["content_hash"], self._settings.level])[:16], 16) for record in records],
            np.uint64,
        )
        hashes = scene_hashes[scenes] ^ np.ravel_multi_index(pixels["place"].T, (2**21, 2**21)).astype(np.uint64)
        columns = {"id": ids, "label": pixels["label"], "split": splits, "group": groups, "pixel_hash": hashes}
        return columns | {"scene": scenes, "place": pixels["place"]}

    def _require_classes(self, classes: list[str], are_for_training: bool) -> None:
        example = next(pair.mask for pair in self._pairs if pair.mask)
        if not classes:
            raise CnnpipeError(f"the masks, such as {example}, label no pixel that the scenes have; check --ignore")
        if len(classes) == 1 and are_for_training:
            raise CnnpipeError(
                f"the masks, such as {example}, show one class only, '{classes[0]}'; label the background too, or give "
                "--ignore none if the rest of each mask is background"
            )

    def _summarize(self, columns: dict[str, Array], tallies: dict[int, Tally], loading: Loading) -> None:
        largest = describe(self._sizes[self._sizes.prod(axis=1).argmax()].tolist())
        log.info(
            f"Loaded {len(self._pairs):,} scenes of up to {largest}x{loading.shape[2]} {loading.dtype}, "
            f"{len(tallies):,} with masks."
        )
        for split in ("train", "test"):
            is_own = columns["split"] == split
            if counts := collections.Counter(columns["label"][is_own]):
                classes = ", ".join(f"{label}: {counts[label]:,}" for label in natural_order(counts))
                log.info(
                    f"  {split}: {counts.total():,} pixels in {len(set(columns['group'][is_own])):,} groups ({classes})"
                )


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
        return "test" if pair.split in ("test", "val") else (pair.split or "train") if pair.mask else "unlabeled"

    return [pair._replace(split=split_of(pair)) for pair in pairs]
