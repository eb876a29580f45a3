"""What `show` draws for images, maps and features, reading only as much as a picture can hold."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array, describe, whole
from cnnpipe.core.scenes import thinned
from cnnpipe.core.sizes import fitted
from cnnpipe.core.steps.network import Network
from cnnpipe.core.steps.statistics import N_STATISTICS, Statistics
from cnnpipe.errors import CnnpipeError, SettingError, missing_extra
from cnnpipe.plots import filters, pages, responses, sheets
from cnnpipe.plots.bands import Bands, exposed
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact

_MOST_ACROSS, _SHEET_WIDTH, _LEAST_SIDE, _MOST_ZOOM = 10, 1280, 128, 5
_MOST_ROWS, _MOST_CELL_CHANNELS = 12, 312
_LARGE_MAP_SIDE = 256
_MOST_REFERENCE_IMAGES, _REFERENCE_VALUES = 32, 2**24


def preview(maps: Maps, index: int, channels: Sequence[int], side: int) -> Array:
    """Some channels of one image, at most `side` long. A huge one is thinned as it is read, to save memory."""
    longest = 1 if sheets.is_signal(maps.shape[1:]) else max(maps.shape[1:3])
    thin, first = thinned(maps, max(1, longest // (2 * side))), min(channels)
    region = slice(index, index + 1), *whole(thin.shape[1:3]), slice(first, max(channels) + 1)
    values: Array = thin.read(region)[0][..., np.subtract(channels, first)] * np.float32(maps.scale)
    if longest <= side:
        return values
    rows, columns = (max(1, round(length * side / longest)) for length in maps.shape[1:3])
    return fitted(values, (rows, columns), "stretch")[0]


def _scaled(maps: MapsArtifact) -> Maps:
    return Maps(maps.chunking.shape, maps.read_scaled, chunks=maps.chunking.chunks)


def bands_of(loading: Loading, asked: Sequence[int]) -> Bands:
    return Bands.choose(asked, loading.bands or range(1, loading.shape[2] + 1), loading.dtype == "uint8")


def _is_photograph(loading: Loading) -> bool:
    return loading.dtype == "uint8" and loading.shape[2] <= 3


def image_tiles(previews: Sequence[Array], loading: Loading, bands: Bands, side: int) -> tuple[list[Image.Image], str]:
    """With a note on their bands and their stretch."""
    values, stretch = exposed(np.array(previews), _is_photograph(loading))
    return [sheets.tile(image, side) for image in values], f"{bands.describe(loading.shape)} {stretch}".strip()


def stored_tiles(
    images: MapsArtifact, indices: Sequence[int], asked: Sequence[int], side: int
) -> tuple[list[Image.Image], str]:
    """Other images help to set the stretch, so that a forest or a lake alone keeps its colour."""
    loading = images.recipe.loading
    bands = bands_of(loading, asked)
    n_wanted = min(len(images), _MOST_REFERENCE_IMAGES, _REFERENCE_VALUES // math.prod(loading.shape))
    n_others = 0 if _is_photograph(loading) else max(0, n_wanted - len(indices))
    others = np.linspace(0, len(images) - 1, n_others).astype(int).tolist()
    previews = [preview(_scaled(images), index, bands.channels, side) for index in (*indices, *others)]
    tiles, note = image_tiles(previews, loading, bands, side)
    return tiles[: len(indices)], note


def _sample(labels: Array, n_each: int, most_classes: int, seed: int) -> list[int]:
    """Random images of each class, or of a random few classes, in order of class."""
    rng, classes = np.random.default_rng(seed), natural_order(labels)
    indices: list[int] = []
    for number in np.sort(rng.permutation(len(classes))[:most_classes]):
        indices += rng.permutation(np.flatnonzero(labels == classes[number]))[:n_each].tolist()
    return indices


def _captions(maps: MapsArtifact, indices: list[int]) -> list[str]:
    """Each image's class, or else its target, or else its file's name."""
    targets = maps["target"][indices] if "target" in maps else np.full(len(indices), np.nan)
    captions = []
    for label, target, name in zip(maps["label"][indices], targets, maps["id"][indices], strict=True):
        captions.append(label or (name.rpartition("/")[2] if math.isnan(target) else f"{target:.4g}"))
    return captions


def draw_images(images: MapsArtifact, asked: Sequence[int], seed: int) -> Image.Image:
    """A contact sheet: whole rows for each of a few classes. The fewer the images, the larger they are."""
    n_classes, most_images = len(set(images["label"])), _MOST_ACROSS**2
    n_each = _MOST_ACROSS * max(1, 6 // n_classes) if n_classes <= _MOST_ROWS else max(1, most_images // n_classes)
    indices = _sample(images["label"], n_each, most_images, seed)
    n_across = _MOST_ACROSS if len(indices) >= 2 * _MOST_ACROSS else math.ceil(math.sqrt(len(indices)))
    side = min(_SHEET_WIDTH // n_across, max(_LEAST_SIDE, _MOST_ZOOM * max(images.image_shape[:2])))
    tiles, note = stored_tiles(images, indices, asked, side)
    captioned = [sheets.captioned(*pair) for pair in zip(tiles, _captions(images, indices), strict=True)]
    title = f"{len(images):,} image{'s' * (len(images) > 1)} of {describe(images.image_shape)}"
    if len(indices) < len(images):
        title = f"A random {len(indices)} of {title}"
    return pages.page(sheets.sheet(captioned, n_across), title, note)


def draw_maps(maps: MapsArtifact, index: int, asked: Sequence[int], seed: int) -> Image.Image:
    """One image beside its maps."""
    if not 0 <= index < len(maps):
        raise CnnpipeError(f"{maps.path} has images 0 to {len(maps) - 1}; --image {index} is not one of them")
    rows, columns, n_channels = maps.image_shape
    if rows == columns == 1:
        n_drawn = min(n_channels, _MOST_CELL_CHANNELS)
        body, notes = _one_cell(maps, index, n_drawn, seed)
    else:
        n_across = 4 if min(rows, columns) > _LARGE_MAP_SIDE else 8
        n_drawn = min(n_channels, n_across**2)
        values = preview(_scaled(maps), index, range(n_drawn), _LARGE_MAP_SIDE)
        body, notes = responses.map_grid(values, n_across), []
    if (images := maps.origin()) is not None:
        side = 640 if min(images.image_shape[:2]) > _LARGE_MAP_SIDE else 256
        (picture,), note = stored_tiles(images, [index], asked, side)
        body = pages.beside(sheets.captioned(picture, *_captions(maps, [index]), detail=maps["id"][index]), body)
        notes.append(note)
    which = f"the first {n_drawn} of " if n_drawn < n_channels else ""
    title = f"Image {index}: {which}{n_channels:,} maps of {rows}x{columns}"
    return pages.page(body, title, *notes, f"From {'; '.join(maps.recipe.describe())}.")


def _one_cell(maps: MapsArtifact, index: int, n_channels: int, seed: int) -> tuple[Image.Image, list[str]]:
    """A single value a channel means something only beside other images' values."""
    labels = maps["label"]
    others = _sample(labels, max(4, 48 // len(set(labels))), 2 * _MOST_ROWS, seed)
    own, *values = (preview(_scaled(maps), image, range(n_channels), 1)[0, 0] for image in (index, *others))
    classes = [label or "no class" for label in labels[others]]
    notes, period = [f"Each row under the bars is one of {len(others)} random images."], 1
    if isinstance(maps.recipe.steps[-1], Statistics):
        period = N_STATISTICS
        notes.append("Each band has seven channels: its mean, its standard deviation and five percentiles.")
    return responses.cell_chart(own, np.array(values), classes, period), notes


def draw_features(features: FeaturesArtifact, asked: Sequence[int]) -> Image.Image:
    weights = _first_filters(features, features.step) if isinstance(features.step, Network) else features["filters"]
    if not features.attributes.get("learned_after"):
        return filters.of_images(weights, _filter_bands(features, weights.shape[3], asked), _patterns(features))
    if asked:
        raise SettingError(f"{features.path} was learned on maps, which have no `bands`; drop that")
    return filters.of_maps(weights)


def _filter_bands(features: FeaturesArtifact, n_channels: int, asked: Sequence[int]) -> Bands:
    """Numbered as in the images that the filters were learned on, while those are there."""
    for role in filter(features.has_input, features.attributes["inputs"]):
        loading = MapsArtifact(features.input_path(role)).recipe.loading
        if loading.shape[2] == n_channels and not isinstance(features.step, Network):
            return bands_of(loading, asked)
    return Bands.choose(asked, range(1, n_channels + 1))


def _patterns(features: FeaturesArtifact) -> Array | None:
    """The patches that, once whitened, are the filters' weights."""
    if "whitening" not in features:
        return None
    patches = np.linalg.lstsq(features["whitening"], features["weights"].T)[0].T
    return patches.reshape(features.chunkings["filters"].shape)


def _first_filters(features: FeaturesArtifact, network: Network) -> Array:
    try:
        from cnnpipe.formats.weights.graph import first_filters
    except ImportError as error:
        raise missing_extra("networks", "A picture of a network") from error
    if (weights := first_filters(network.graph.read())) is None:
        raise CnnpipeError(f"the network in {features.path} has no filters to draw; convolve, and show its maps")
    return weights
