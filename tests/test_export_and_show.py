import csv
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

import cnnpipe
from tests.helpers import column, load_array, load_filters, noise, read, refused, run

pytestmark = pytest.mark.usefixtures("pipeline")


def exported(artifact, name):
    assert run("export", artifact, "-o", name).stdout == f"{name}\n"
    return scipy.io.loadmat(name) if name.endswith(".mat") else name


def table(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_maps_as_csv_and_npy():
    header, *rows = table(exported("pooled.zarr", "a.csv"))
    assert header[:5] == ["id", "label", "split", "r0_c0_f0", "r0_c0_f1"]
    assert rows[46][:3] == ["test.npz:1", "bee", "test"]
    np.testing.assert_array_equal(np.float32([row[3:] for row in rows]), read("pooled.zarr").reshape(75, -1))
    np.testing.assert_array_equal(np.load(exported("convolved.zarr", "a.npy")), read("convolved.zarr"))


def test_maps_in_the_exercises_layout():
    convolved = exported("convolved.zarr", "a.mat")["convolvedFeatures"]
    np.testing.assert_array_equal(convolved, read("convolved.zarr").transpose(3, 0, 1, 2))
    pooled = exported("pooled.zarr", "a.mat")
    np.testing.assert_array_equal(pooled["pooledFeaturesTrain"], read("pooled.zarr")[:45].transpose(3, 0, 1, 2))
    np.testing.assert_array_equal(pooled["pooledFeaturesTest"], read("pooled.zarr")[45:].transpose(3, 0, 1, 2))
    assert pooled["testLabels"][:4, 0].tolist() == [1, 2, 3, 1]


def test_exported_images_and_features_load_again():
    exported("images.zarr", "images.mat")
    cnnpipe.load_images("images.mat", output="again.zarr")
    np.testing.assert_allclose(read("again.zarr"), read("images.zarr") / 255, atol=1e-15)
    assert column("again.zarr", "label") == column("images.zarr", "label")
    cnnpipe.learn_features(count=20, patch="2x8", iterations=200, output="learned.zarr")
    assert exported("learned.zarr", "features.mat")["optTheta"].shape == (2 * 20 * 48 + 20 + 48, 1)
    cnnpipe.load_features("features.mat")
    for name in ("filters", "bias"):
        np.testing.assert_allclose(read("features.zarr", name), read("learned.zarr", name), atol=1e-12)


def test_an_evaluation_as_csv():
    header, *rows = table(exported("evaluation.zarr", "a.csv"))
    assert header == ["id", "label", "prediction", "probability"]
    assert [row[2] for row in rows] == column("evaluation.zarr", "prediction")
    assert [float(row[3]) for row in rows] == read("evaluation.zarr", "probability").max(axis=1).tolist()


def test_bad_outputs():
    assert ".csv or .npy or .mat" in refused("export", "pooled.zarr", "-o", "a.xlsx")
    assert "PNG" in refused("show", "pooled.zarr", "-o", "test.npz")
    Path("folder.csv").mkdir()
    assert "not a plain file" in refused("export", "pooled.zarr", "-o", "folder.csv")
    assert "inside" in refused("export", "pooled.zarr", "-o", "pooled.zarr/a.csv")


@pytest.mark.parametrize("name", ["images", "features", "convolved", "pooled", "model", "evaluation"])
def test_every_kind_has_a_picture(name):
    run("show", f"{name}.zarr", "-o", "a.png")
    pixels = np.asarray(Image.open("a.png"))
    assert min(pixels.shape[:2]) > 100
    assert len(np.unique(pixels)) > 50


def test_the_filter_grid_shows_the_filters_upright():
    filters, _ = load_filters(1, (2, 4), 3)
    pixels = np.asarray(Image.open(cnnpipe.show("features.zarr", output="a.png")))[3:-3:10, 3:-3:10]
    np.testing.assert_allclose(pixels, 127.5 * (1 + filters[0] / np.abs(filters).max()), atol=1)


@pytest.mark.parametrize("shape", [(1, 700, 2), (600, 30, 13), (3, 3, 1)])
def test_pictures_of_signals_bands_and_awkward_labels(shape):
    load_array(noise(12, *shape) * 3.0, labels=["$\\x$", "犬"] * 6, split=["train"] * 6 + ["test"] * 6)
    cnnpipe.learn_features(method="random", count=3, patch=(1, 2), output="random.zarr")
    cnnpipe.train(cnnpipe.extract(features="random.zarr"), loss="ridge", decay=1)
    cnnpipe.evaluate()
    for name in ("images", "random", "pooled", "model", "evaluation"):
        assert np.ptp(np.asarray(Image.open(cnnpipe.show(f"{name}.zarr", output="a.png")))) > 100
