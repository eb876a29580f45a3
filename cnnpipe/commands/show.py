import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cnnpipe.core.regions import Array, ceil_div, overlap, whole
from cnnpipe.core.steps.network import Network
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.scene_pictures import draw_map, draw_scene
from cnnpipe.plots import charts, sheets
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.destination import plain_file
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import input_role
from cnnpipe.store.scenes import ScenesArtifact

_MOST_FILTERS = 4096
_MOST_IMAGES = 60
_MOST_CHANNELS = 64
_MOST_MISTAKES = 16
_MOST_SIDE = 512  # Larger maps are shown by every nth value.


@public
def show(artifact: PathLike, *, output: PathLike, image: int = 0) -> Path:
    """Draw the picture that suits an artifact.

    Parameters
    ----------
    artifact : path
        Maps, scenes, features, a model, an evaluation, or a map that `segment` wrote.
    output : path
        The .png file to write.
    image : int
        Whose convolved or pooled maps to draw, or which scene, counted from 0.

    Returns
    -------
    Path
        The picture's path.

    Examples
    --------
    >>> cnnpipe.show("features.zarr", output="filters.png")
    PosixPath('filters.png')
    """
    source, path = Path(artifact), Path(output)
    if path.suffix.lower() != ".png":
        raise CnnpipeError(f"show writes PNG files, and {path} is not named so; use -o {path.stem}.png")
    with plain_file(path, [source], 2**22) as temporary, quiet_decoders():
        picture = draw_map(source) if source.is_file() else _draw(Artifact.as_input(source), image)
        picture.save(temporary, "PNG")
    return path


def _draw(opened: Artifact, image: int) -> Image.Image:
    match opened.kind:
        case "features":
            return sheets.filter_grid(_filters(FeaturesArtifact(opened.path))[:_MOST_FILTERS])
        case "scenes":
            return draw_scene(ScenesArtifact(opened.path), image)
        case "segmentation":
            return draw_map(opened.path)
        case "maps":
            maps = MapsArtifact(opened.path)
            return _responses(maps, image) if maps.recipe.steps else _contact_sheet(maps)
        case "model":
            attributes = opened.attributes
            return charts.training_curves(attributes["training"], attributes["parameters"]["decay"], opened["weights"])
    return _evaluation(opened)


def _filters(features: FeaturesArtifact) -> Array:
    if not isinstance(features.step, Network):
        return features["filters"]
    try:
        from cnnpipe.formats.weights.graph import first_filters
    except ImportError as error:
        raise missing_extra("networks", "A picture of a network") from error
    if (filters := first_filters(features.step.graph.read())) is None:
        raise CnnpipeError(f"the network in {features.path} has no filters to draw; convolve, and show its maps")
    return filters


def _preview(maps: MapsArtifact, index: int, n_channels: int) -> Array:
    """The first channels of one image, thinned chunk by chunk so that a huge one never sits in memory."""
    rows, columns, _ = maps.image_shape
    step = ceil_div(max(rows, columns), _MOST_SIDE) if rows > 1 else 1
    wanted = overlap((slice(index, index + 1), *whole((rows, columns, n_channels))), whole(maps.chunking.shape))
    preview = np.zeros((ceil_div(rows, step), ceil_div(columns, step), wanted[3].stop))
    for number in maps.chunking.chunks_meeting(wanted):
        _, down, across, channels = region = overlap(maps.chunking.region(number), wanted)
        thinned = maps.read_scaled(region)[0, -down.start % step :: step, -across.start % step :: step]
        top, left = ceil_div(down.start, step), ceil_div(across.start, step)
        preview[top : top + thinned.shape[0], left : left + thinned.shape[1], channels] = thinned
    return preview


def _image_tiles(maps: MapsArtifact, indices: Sequence[int] | Array, side: int) -> list[Image.Image]:
    """8-bit images as they are. Others share one stretch, since their units could be anything."""
    previews = np.array([_preview(maps, int(index), 3) for index in indices])
    low, high = (0, 1) if maps.chunking.dtype == "uint8" else np.percentile(previews, [0.1, 99.9])
    return [sheets.tile(sheets.stretched(preview, low, high), side) for preview in previews]


def _contact_sheet(maps: MapsArtifact) -> Image.Image:
    """Some images of every class."""
    labels = maps["label"]
    members = [np.flatnonzero(labels == label) for label in list(dict.fromkeys(labels))[:_MOST_IMAGES]]
    each = _MOST_IMAGES // len(members)
    indices = np.concatenate([indices[:each] for indices in members])
    targets = maps["target"] if "target" in maps else np.full(len(labels), np.nan)
    captions = [labels[i] or ("unlabeled" if math.isnan(targets[i]) else f"{targets[i]:.4g}") for i in indices]
    return sheets.sheet(_image_tiles(maps, indices, 128), captions, 10 if each >= 10 else each * (12 // each))


def _responses(maps: MapsArtifact, index: int) -> Image.Image:
    if not 0 <= index < len(maps):
        raise CnnpipeError(f"{maps.path} has images 0 to {len(maps) - 1}; --image {index} is not one of them")
    channels = np.moveaxis(_preview(maps, index, _MOST_CHANNELS), 2, 0)[..., None]
    grid = sheets.sheet(
        [sheets.tile(sheets.stretched(c), 114) for c in channels], list(map(str, range(len(channels)))), 8
    )
    if (images := maps.origin()) is None:
        return grid
    return sheets.beside(
        sheets.sheet(_image_tiles(images, [index], 320), [maps["label"][index] or maps["id"][index]]), grid
    )


def _evaluation(evaluation: Artifact) -> Image.Image:
    report, predictions = evaluation.attributes["report"], evaluation["prediction"]
    if "target" in evaluation:
        return charts.regression_chart(report, evaluation["target"], predictions)
    chart, labels = charts.confusion_chart(report), evaluation["label"]
    confidence = evaluation["probability" if "probability" in evaluation else "score"].max(axis=1)
    mistakes = [i for i in np.argsort(-confidence) if predictions[i] != labels[i]][:_MOST_MISTAKES]
    role = input_role(0)
    images = MapsArtifact(evaluation.input_path(role)).origin() if evaluation.has_input(role) else None
    if images is None or not mistakes:
        return chart
    positions = {name: index for index, name in enumerate(images["id"])}
    tiles = _image_tiles(images, [positions[name] for name in evaluation["id"][mistakes]], 128)
    captions = [f"{labels[i]} as {predictions[i]} {confidence[i]:.2f}" for i in mistakes]
    return sheets.beside(chart, sheets.sheet(tiles, captions, 4))
