"""Small scenes with known classes, and a pixel model's scores in SciPy, sharing no code with the product."""

from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage
from scipy.special import expit

import cnnpipe
from tests.helpers import attributes, read

UTM = {"crs": "EPSG:32615", "transform": rasterio.Affine(30, 0, 462_000, 0, -30, 1_741_000)}


def landscape(rows=90, columns=120, seed=0):
    """Diagonal bands of three classes: smooth green, rough green and blue. Returns the image and the classes 1..3."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((rows, columns))
    truth = (1 + (x + y // 2 + 11 * seed) // 30 % 3).astype(np.uint8)
    colours, roughness = np.array([(90, 150, 80), (90, 150, 80), (70, 110, 190)]), np.array([4, 35, 4])
    image = colours[truth - 1] + roughness[truth - 1, None] * rng.normal(size=(rows, columns, 3))
    return image.clip(1, 255).astype(np.uint8), truth


def strokes_of(truth, every=20):
    """Level strokes that stop short of the borders."""
    is_inner = ndimage.minimum_filter(truth, 5) == ndimage.maximum_filter(truth, 5)
    return np.where(is_inner & (np.arange(len(truth)) % every == 5)[:, None], truth, 0).astype(np.uint8)


def save_geotiff(path, values, **profile):
    values = np.atleast_3d(values)
    shape = {"height": values.shape[0], "width": values.shape[1], "count": values.shape[2], "dtype": values.dtype}
    with rasterio.open(path, "w", driver="GTiff", **shape, **UTM | profile) as file:
        file.write(np.moveaxis(values, 2, 0))


def load_scene(image, mask, **options):
    np.save("scene.npy", image)
    np.save("mask.npy", mask)
    return cnnpipe.load_images("scene.npy", masks="mask.npy", **options)


def labels_of(artifact="images.zarr", shape=None, scene=0):
    """The labels of one scene's stored pixels, as an image of text."""
    drawn = np.full(shape or attributes(artifact)["scenes"][scene]["size"], "", object)
    is_own = read(artifact, "scene") == scene
    drawn[*read(artifact, "place")[is_own].T] = read(artifact, "label")[is_own]
    return drawn


def as_labels(mask, names=None):
    return np.array(["", *(names or map(str, range(1, 256)))], object)[mask]


def reference_scores(model, image):
    """(row, column, class), from the model's stored arrays. It keeps every pixel's features, and weighs them last."""
    features = [_features(model, recipe["steps"], image) for recipe in attributes(model)["recipes"]]
    return np.concatenate(features, axis=2) @ read(model, "weights").T + read(model, "intercept")


def _features(model, steps, image):
    if not steps:
        return image
    (step,) = steps
    scale, smoothing, (bank,) = step["scale"], step["smoothing"], step["steps"]
    margin = 16 * scale
    padded = np.pad(image, [(margin, margin + -side % scale) for side in image.shape[:2]] + [(0, 0)], "symmetric")
    small = padded.reshape(len(padded) // scale, scale, -1, scale, image.shape[2]).mean(axis=(1, 3))
    stride, folder = bank["stride"][0], Path(model, "recipe", bank["filters"])
    cells = ndimage.uniform_filter(_activations(folder, bank, small)[::stride, ::stride], smoothing, axes=(0, 1))
    centres = (np.array(read(folder, "filters").shape[1:3])[:, None, None] - 1) / 2
    half = 0.5 * (smoothing % 2 == 0)  # SciPy's even windows lie half a cell early.
    places = ((np.indices(image.shape[:2]) + margin + 0.5) / scale - 0.5 - centres) / stride + half
    return np.dstack([ndimage.map_coordinates(plane, places, order=1) for plane in np.moveaxis(cells, 2, 0)])


def _activations(folder, bank, image):
    filters, bias = read(folder, "filters"), read(folder, "bias")
    patches = np.lib.stride_tricks.sliding_window_view(image, filters.shape[1:])[:, :, 0]
    if bank["variance_floor"] is not None:
        patches = patches - read(folder, "channel_mean")
        variance = (patches / read(folder, "channel_scale")).var(axis=(2, 3, 4), keepdims=True)
        patches = patches / np.sqrt(variance + bank["variance_floor"])
    z = np.tensordot(patches, filters, axes=([2, 3, 4], [1, 2, 3])) + bias
    if bank["activation"] == "threshold":
        return np.maximum(np.stack([z, -z], axis=3) - bank["alpha"], 0).reshape(*z.shape[:2], -1)
    return {"sigmoid": expit, "abs": np.abs, "relu": lambda z: np.maximum(z, 0)}[bank["activation"]](z)
