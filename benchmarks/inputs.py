"""Makes the artifacts that the benchmarks read, in the current folder."""

import os
import shutil
from pathlib import Path

import numpy as np

import cnnpipe
from cnnpipe.store.maps import MapsArtifact

# A folder with stl10-reduced/ and STL10Features.mat. Without one, generated images stand in.
DATA = Path(os.environ.get("CNNPIPE_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()


def clear():
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def textures(n_images, shape, n_classes=4):
    """Noise that is smoothed more for each class, so that there is something to learn."""
    rng, labels = np.random.default_rng(0), np.arange(n_images) % n_classes
    images = rng.integers(0, 256, (n_images, *shape), np.uint8)
    for label in range(n_classes):
        chosen = images[label::n_classes]
        for _ in range(label + 1):
            chosen[:] = chosen // 2 + np.roll(chosen, 1, axis=2) // 2
    return images, labels


def load(images, labels=None, output="images.zarr"):
    np.savez("images.npz", images=images, labels=np.arange(len(images)) % 2 if labels is None else labels)
    cnnpipe.load_images("images.npz", layout="nhwc", output=output)
    Path("images.npz").unlink()


def sigmoid_features(count, patch, n_channels):
    weights = np.random.default_rng(0).normal(size=(count, *patch, n_channels))
    weights *= 4 / np.sqrt(weights[0].size)
    np.savez("features.npz", W=weights, b=-0.5 * weights.sum(axis=(1, 2, 3)) - 1)
    cnnpipe.load_features("features.npz")


def exercise():
    clear()
    if DATA.exists():
        cnnpipe.load_images(DATA / "stl10-reduced")
        cnnpipe.load_features(DATA / "STL10Features.mat")
    else:
        images, labels = textures(5200, (64, 64, 3))
        np.savez("images.npz", images=images, labels=labels, split=np.repeat(["train", "test"], [2000, 3200]))
        cnnpipe.load_images("images.npz")
        sigmoid_features(400, (8, 8), 3)


def many_images():
    """50,000 images of 10 classes, and their labels: shifted digits if there are any."""
    if not DATA.exists():
        return textures(50_000, (28, 28, 1), 10)
    digits = MapsArtifact(cnnpipe.load_images(DATA / "mnist", output="digits.zarr"))
    shifts = [(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)]
    images = np.concatenate([np.roll(digits["data"], shift, axis=(1, 2)) for shift in shifts])
    return images, np.tile(digits["label"].astype(int), len(shifts))


def many_rows():
    """50,000 × 3,200 pooled values."""
    clear()
    load(*many_images())
    cnnpipe.learn_features(method="kmeans", patch=6)
    cnnpipe.extract(grid=2)
