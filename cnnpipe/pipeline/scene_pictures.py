"""What `show` draws for scenes and for their maps, reading only as much as a picture can hold."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnnpipe.core.maps import Maps
from cnnpipe.core.names import class_numbers, natural_order
from cnnpipe.core.regions import Array, Region, Shape
from cnnpipe.core.scenes import thinned
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.scenes.legend import Legend
from cnnpipe.formats.scenes.map_files import read_notes
from cnnpipe.formats.scenes.rasters import Raster, open_raster
from cnnpipe.pipeline.mask_opener import MaskOpener
from cnnpipe.pipeline.scene import decoded, first_pixel, glimpse
from cnnpipe.pipeline.stored_scenes import StoredScenes
from cnnpipe.plots import overlays, pages
from cnnpipe.plots.bands import Bands
from cnnpipe.plots.overlays import NO_CLASS, SIDE
from cnnpipe.running.progress import log
from cnnpipe.store.artifact import Artifact, recorded_path
from cnnpipe.store.metadata import peek
from cnnpipe.store.scenes import ScenesArtifact

_LABEL_OPACITY, _MAP_OPACITY = 0.6, 0.5
_N_SHADES = 8


def _thinned(read: Callable[[Region], Array], shape: Shape) -> tuple[Array, int]:
    """Windows of something (row, column, band) as one small array, with the pixels between its own."""
    step = max(1, max(shape[:2]) // SIDE)
    return thinned(Maps((1, *shape), lambda region: read(region[1:3])[None]), step).read_all()[0], step


def _scene_picture(
    path: Path, level: int, layout: str | None, asked: Sequence[int], choices: Choices | None = None
) -> tuple[Image.Image, str]:
    """From the coarsest level that fills the picture, with a note on its bands and their stretch."""
    raster = open_raster(path, level, layout)
    size = overlays.picture_size(raster.shape)
    for coarser in range(level + 1, raster.n_levels):
        if max((smaller := open_raster(path, coarser, layout)).shape[:2]) >= SIDE:
            raster = smaller
    choices = choices or Choices(band_count=glimpse(raster).band_count)
    pixel = first_pixel(raster, choices)
    n_bands, is_8_bit = pixel.shape[2], pixel.dtype == np.uint8
    bands = Bands.choose(asked, choices.bands or range(1, n_bands + 1), is_8_bit)

    def read(window: Region) -> Array:
        """With a last band that marks the missing pixels."""
        values, missing = decoded(raster.read(window), choices)
        marks = np.zeros(values.shape[:2], bool) if missing is None else missing
        return np.dstack([values[..., bands.channels], marks])

    values, _ = _thinned(read, (*raster.shape[:2], len(bands.drawn) + 1))
    picture, stretch = overlays.scene_picture(values[..., :-1], values[..., -1] > 0, is_8_bit and n_bands <= 3, size)
    return picture, f"{bands.describe(pixel.shape)} {stretch}".strip()


def draw_scene(artifact: ScenesArtifact, number: int, bands: Sequence[int]) -> Image.Image:
    """One scene with its labels laid over it."""
    if not 0 <= number < len(artifact.scenes):
        raise CnnpipeError(f"{artifact.path} has scenes 0 to {len(artifact.scenes) - 1}; --image {number} is not one")
    record, scene, labels = artifact.scenes[number], StoredScenes(artifact).scene(number), artifact["label"]
    layout, size = artifact.attributes["parameters"]["layout"], np.array(record["size"])
    picture, note = _scene_picture(artifact.path_of(record["image"]), scene.loading.level, layout, bands, scene.choices)
    legend = Legend.of(natural_order(labels[labels != ""]))

    classes = np.full(picture.size[::-1], NO_CLASS)
    if record["mask"]:
        numbers, step = _mask_numbers(artifact, artifact.path_of(record["mask"]), scene.raster)
        known = {int(value): legend.classes.index(name) for value, name in record["labels"] if name in legend.classes}
        classes = overlays.enlarged_classes(_as_classes(numbers, known), picture.size, size / step)
    if size.max() > SIDE:
        own = (artifact["scene"] == number) & (labels != "")
        classes = overlays.with_dots(classes, artifact["place"][own] / size, class_numbers(labels[own], legend.classes))
    title = f"{Path(record['id']).name} ({record['split']})"
    panel = overlays.painted(picture, classes, legend.colours, _LABEL_OPACITY)
    return pages.page(overlays.with_legend([panel], legend.classes, legend.colours), title, note)


def _mask_numbers(artifact: ScenesArtifact, path: Path, raster: Raster) -> tuple[Array, int]:
    mask = MaskOpener(artifact.attributes["parameters"]["label_column"]).open(path, raster)
    numbers, step = _thinned(lambda window: mask.read(window)[..., None], (*raster.shape[:2], 1))
    return numbers[..., 0], step


def _as_classes(numbers: Array, known: dict[int, int]) -> Array:
    found, positions = np.unique(numbers, return_inverse=True)
    return np.array([known.get(number, NO_CLASS) for number in found.tolist()])[positions]


def scene_behind(path: Path) -> list[Path]:
    """The scene that a map was made of, if this is a map and that is still there."""
    notes = read_notes(path) if path.is_file() else peek(path)
    scenes = [recorded_path(path, {"path": notes["source"]})] if notes.get("source") else []
    return [scene for scene in scenes if scene.exists()]


def draw_map(path: Path, bands: Sequence[int]) -> Image.Image:
    """A scene beside the same with its map laid over it."""
    notes, values, step = _read_map(path)
    classes, names, colours = _map_classes(values, notes)
    source = next(iter(scene_behind(path)), None)
    if source is None:
        log.warning(f"the scene of {path} is gone, or was an array, so the map is drawn alone")
        blank = Image.new("RGB", overlays.picture_size(values.shape), "white")
        panel = overlays.painted(blank, overlays.enlarged_classes(classes, blank.size, classes.shape), colours, 1)
        return pages.page(overlays.with_legend([panel], names, colours), path.name)
    picture, note = _scene_picture(source, notes["level"], notes["layout"], bands)
    extent = np.divide(notes["scene_size"], notes["step"]) / step
    panel = overlays.painted(picture, overlays.enlarged_classes(classes, picture.size, extent), colours, _MAP_OPACITY)
    return pages.page(overlays.with_legend([picture, panel], names, colours), f"{source.name} and {path.name}", note)


def _read_map(path: Path) -> tuple[dict[str, Any], Array, int]:
    if path.is_dir():
        artifact = Artifact(path)
        read = functools.partial(artifact.read, "data")
        shape = artifact.chunkings["data"].shape[1:]
        return artifact.attributes, *_thinned(lambda window: read((slice(0, 1), *window, slice(0, shape[2])))[0], shape)
    if not (notes := read_notes(path)):
        raise CnnpipeError(f"{path} is no artifact, and no map that segment wrote; give one of those")
    raster = open_raster(path)
    return notes, *_thinned(raster.select, raster.shape)


def _map_classes(values: Array, notes: dict[str, Any]) -> tuple[Array, list[str], Array]:
    """Each cell's class number, and the classes' names and colours. A numeric target is cut into shades."""
    if notes["classes"] is None:
        numbers = values[..., 0]
        bounds = np.histogram_bin_edges(numbers[~np.isnan(numbers)], _N_SHADES)[:-1]
        colours = np.linspace((255, 245, 150), (130, 0, 60), _N_SHADES).astype(np.uint8)
        shades = np.where(np.isnan(numbers), NO_CLASS, np.searchsorted(bounds, numbers, "right") - 1)
        return shades, [f"from {bound:.4g}" for bound in bounds], colours
    legend = Legend.of(notes["classes"])
    if values.dtype.kind == "f":
        classes = np.where(np.isnan(values[..., 0]), NO_CLASS, values.argmax(axis=2))
    elif values.shape[2] >= 3:  # A PNG in the masks' own colours.
        is_shown = (values[..., None, :3] == legend.colours).all(axis=3) & values[..., 3:].all(axis=2, keepdims=True)
        classes = np.where(is_shown.any(axis=2), is_shown.argmax(axis=2), NO_CLASS)
    else:
        classes = _as_classes(values[..., 0], {value: index for index, value in enumerate(legend.values.tolist())})
    return classes, legend.classes, legend.colours
