"""The UFLDL exercise on real data, against Octave's values and the known minimum."""

import json

import hdf5storage
import numpy as np
import pytest
import scipy.io

import cnnpipe
from tests.helpers import DATA, ROOT, attributes, column, needs_data, read, run, save_class_folders, shell

pytestmark = needs_data


def first_images(n):
    stored = np.load(DATA / "stl10-reduced/train.npz")
    return stored["images"][:n], stored["labels"][:n]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-9)])
def test_values_match_octave(dtype, tolerance):
    expected = np.load(DATA / "octave-expected.npz")
    run("load-features", DATA / "STL10Features.mat")
    run("load-images", DATA / "stl10-reduced/train.npz", "--limit", 8)
    run("convolve", "--dtype", dtype)
    run("pool", "--size", 19)
    run("extract", "--dtype", dtype, "--pool-size", 19, "-o", "extracted.zarr")
    assert np.abs(read("convolved.zarr")[*expected["points"].T] - expected["convolved"]).max() < tolerance
    assert np.abs(read("pooled.zarr") - expected["pooled"]).max() < tolerance
    assert np.abs(read("extracted.zarr") - expected["pooled"]).max() < tolerance


def test_the_exact_objective_and_the_defaults():
    run("load-features", DATA / "STL10Features.mat")
    run("load-images", DATA / "stl10-reduced")
    plan = json.loads(run("convolve", "--dry-run", "--json").stdout)
    assert plan["files"] < 5000
    assert plan["bytes"] == pytest.approx(27.03e9, rel=0.01)
    run("extract")
    run("train", "--decay", "1e-4", "--no-standardize", "--no-intercept")
    weights, rows = read("model.zarr", "weights"), read("pooled.zarr")[:2000].reshape(2000, -1)
    scores = rows @ weights.T
    loss = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(2000), first_images(2000)[1]]
    assert loss.mean() + 0.5e-4 * np.sum(weights**2) == pytest.approx(0.468272, abs=1e-5)
    assert json.loads(run("evaluate", "--json").stdout)["accuracy"] == pytest.approx(0.804, abs=0.002)
    run("train")
    assert json.loads(run("evaluate", "--json").stdout)["accuracy"] >= 0.8


def test_a_python_ports_row_major_weights():
    run("load-features", DATA / "features-row-major")
    theta, whitening = (np.load(DATA / f"features-row-major/{name}.npy") for name in ("opt_param", "zca_white"))
    expected = (theta[: 400 * 192].reshape(400, 192) @ whitening).reshape(400, 3, 8, 8).transpose(0, 3, 2, 1)
    np.testing.assert_allclose(read("features.zarr", "filters"), expected, atol=1e-12)


def test_every_container_gives_the_same_pooled_values():
    images, labels = first_images(24)
    paths = save_class_folders("folders", images, labels)
    with open("manifest.csv", "w") as file:  # noqa: PTH123
        file.writelines(["path,label\n", *(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True))])
    variables = {"trainImages": images.transpose(1, 2, 3, 0) / 255, "trainLabels": labels[:, None] + 1.0}
    scipy.io.savemat("v5.mat", variables)
    hdf5storage.savemat("v73.mat", variables, store_python_metadata=False)
    cnnpipe.load_features(DATA / "STL10Features.mat")
    expected = read(cnnpipe.extract(cnnpipe.load_images(DATA / "stl10-reduced/train.npz", limit=24)))
    for source in ("folders", "manifest.csv", "v5.mat", "v73.mat"):
        pooled = read(cnnpipe.extract(cnnpipe.load_images(source)))
        order = [paths.index(name) for name in column("pooled.zarr", "id")] if source == "folders" else slice(None)
        np.testing.assert_allclose(pooled, expected[order], atol=1e-6)


def test_stl10_binary_files_resize_to_the_reduced_set():
    run("load-images", DATA / "stl10-binary-sample", "--classes", "airplane,car,cat,dog", "--size", 64)
    n_train = column("images.zarr", "split").count("train")
    images, labels = first_images(n_train)
    assert n_train > 8
    np.testing.assert_array_equal(read("images.zarr")[:n_train], images)
    assert column("images.zarr", "label")[:n_train] == [("airplane", "car", "cat", "dog")[n] for n in labels]


@pytest.mark.parametrize(
    "features", ["LEARN=--iterations 10", f"FEATURES={DATA / 'STL10Features.mat'}"], ids=["learned", "loaded"]
)
def test_make_stl10_on_the_sample(features):
    done = shell("make", "-f", ROOT / "examples/stl10.mk", f"STL10={DATA / 'stl10-binary-sample'}", features)
    assert "Accuracy" in done.stdout
    assert attributes("work/stl10/pooled.zarr")["recipe"]["steps"][1]["size"] == [19, 19]


def test_cifar10_and_mnist_files():
    run("load-images", DATA / "cifar10-binary-sample")
    records = np.fromfile(DATA / "cifar10-binary-sample/data_batch_1.bin", np.uint8).reshape(100, -1)
    np.testing.assert_array_equal(
        read("images.zarr")[:100], records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    )
    assert column("images.zarr", "split") == ["train"] * 100 + ["test"] * 50
    run("load-images", DATA / "mnist", "--holdout", 0.2)
    assert column("images.zarr", "label")[:5] == list("72104")
    assert column("images.zarr", "split").count("test") == pytest.approx(2000, abs=5)
