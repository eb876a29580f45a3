"""`fit`: its choices, its work folder and its stack files."""

import contextlib
import csv
import io
import os
import shutil
import signal
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage

import cnnpipe
from tests.helpers import (
    chunk_files,
    column,
    noise,
    read,
    refused,
    run,
    save_class_folders,
    save_picture,
    start,
    stripes,
)

SMALL_STACK = """
[images]
stage = "load-images"
size = 12

[filters]
stage = "learn-features"
maps = "images"
method = "kmeans"
count = 8
patch = 4

[pooled]
stage = "extract"
maps = "images"
features = "filters"
pool-size = 4

[model]
stage = "train"
maps = ["pooled"]
"""


def dates():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*.zarr/zarr.json")}


def stack():
    return tomllib.loads(Path("model.work/stack.toml").read_text())


@pytest.fixture(scope="module")
def fitted_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    with contextlib.chdir(folder):
        save_class_folders("photos/train", *stripes(24, n_classes=4))
        save_class_folders("photos/test", *stripes(12, n_classes=4, seed=1))
        done = run("fit", "photos")
    return folder, done


@pytest.fixture
def fitted(fitted_once, in_empty_folder):
    shutil.copytree(fitted_once[0], ".", dirs_exist_ok=True)
    return fitted_once[1]


def test_from_a_folder_to_predictions(fitted):
    assert fitted.stdout == "model.zarr\n"
    assert "band statistics alone give" in fitted.stderr
    assert stack()["edges"]["symmetry"] == "none"  # A mirror turns one class of stripes into another.
    assert cnnpipe.evaluate()["accuracy"] == 1
    for path in Path("model.work").glob("*.zarr"):
        assert "inputs_gone" not in cnnpipe.verify(path, samples=2)
    shutil.rmtree("model.work")
    rows = list(csv.DictReader(io.StringIO(run("predict", "photos/test", "--probabilities").stdout)))
    assert [row["prediction"] for row in rows] == column("evaluation.zarr", "prediction")
    shares = [[float(row[f"probability_{name}"]) for name in "0123"] for row in rows]
    np.testing.assert_allclose(shares, read("evaluation.zarr", "probability"), atol=1e-4)


def test_other_test_images_and_a_kill_change_no_weight(fitted):
    weights = chunk_files("model.zarr/weights")
    shutil.rmtree("photos/test")
    save_class_folders("photos/test", noise(7, 40, 30, 3), [0] * 7)
    with start("fit", "photos") as process:
        next(line for line in process.stderr if "level2.zarr" in line)
        process.send_signal(signal.SIGKILL)
    resumed = run("fit", "photos").stderr
    assert "edges.zarr" not in resumed
    assert "symmetries" not in resumed
    assert chunk_files("model.zarr/weights") == weights
    assert cnnpipe.evaluate()["images"] == 7

    before = dates()
    cnnpipe.fit("photos")
    cnnpipe.fit("photos", stack="model.work/stack.toml")
    assert dates() == before


def test_an_edited_stack_is_not_overwritten(fitted):
    Path("model.work/stack.toml").write_text(SMALL_STACK)
    assert "--stack model.work/stack.toml" in refused("fit", "photos")
    assert Path("model.work/stack.toml").read_text() == SMALL_STACK


def test_a_stack_is_the_separate_stages_and_reruns_only_what_changed():
    paths = save_class_folders("photos", *stripes(12))
    Path("small.toml").write_text(SMALL_STACK)
    cnnpipe.fit("photos", stack="small.toml", seed=2, size=14, output="fitted.zarr")
    cnnpipe.learn_features(cnnpipe.load_images("photos", size=14), method="kmeans", count=8, patch=4, seed=2)
    cnnpipe.train(cnnpipe.extract(pool_size=4), seed=2)
    assert chunk_files("fitted.zarr") == chunk_files("model.zarr")

    def remade():
        before = dates()
        cnnpipe.fit("photos", stack="small.toml", seed=2, size=14, output="fitted.zarr")
        return {path.parent.stem for path, date in dates().items() if date != before.get(path)}

    Path("small.toml").write_text(SMALL_STACK.replace("pool-size = 4", "grid = 1"))
    assert remade() == {"pooled", "fitted"}
    next(Path("fitted.work/filters.zarr/bias").glob("c.*")).write_bytes(b"damaged")
    assert remade() == {"filters"}
    status = Path(paths[0]).stat()
    shutil.copy(paths[3], paths[0])
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert remade() == {"images", "filters", "pooled", "fitted"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("count", "amount", "[filters] sets amount"),
        ("count = 8", 'output = "../mine.zarr"', "[filters] sets output"),
        ('"learn-features"', '"learn"', "the stage 'learn'"),
        ('features = "filters"', 'features = "filter"', "no table above it"),
        ('features = "filters"', "", "which earlier table gives its features"),
        ("[filters]", '["../filters"]', "only letters"),
        ('"train"', '"pool"', "must end in"),
        ("patch = 4", "patch = ", "cannot be read as a stack"),
        ("count = 8", "count = 2026-01-01", "[filters] sets count"),
    ],
)
def test_a_mistake_in_a_stack_is_named_before_any_work(old, new, cause):
    Path("small.toml").write_text(SMALL_STACK.replace(old, new))
    with pytest.raises(cnnpipe.CnnpipeError) as error:
        cnnpipe.fit(noise(4, 8, 8, 3), labels=[0, 1] * 2, stack="small.toml")
    assert cause in str(error.value)
    assert not Path("model.work").exists()


def test_the_roughness_of_many_bands():
    rng = np.random.default_rng(0)
    roughness = rng.uniform(0.4, 2, 60)
    tiles = np.array([scipy.ndimage.gaussian_filter(rng.normal(size=(12, 12, 13)), (s, s, 0)) for s in 1 / roughness])
    cnnpipe.fit((3000 + 900 * tiles).astype(np.uint16), labels=roughness, holdout=0.3)
    assert cnnpipe.evaluate()["r2"] > 0.9


@pytest.mark.parametrize("shape", [(1, 64, 1), (3, 3, 1), (5, 2, 40)], ids=str)
def test_odd_shapes_and_classes_of_three(shape):
    labels = np.arange(6) % 2
    images = np.random.default_rng(0).random((6, *shape)) + 2 * labels[:, None, None, None]
    cnnpipe.fit(images, labels=labels, layout="nhwc")
    assert [int(row.prediction) for row in cnnpipe.predict(images, layout="nhwc")] == list(labels)


def test_the_current_folder_is_no_output():
    assert "is not a cnnpipe artifact" in refused("fit", "photos", "-o", ".")


def test_sources_that_cannot_be_fitted():
    save_class_folders("photos", noise(4, 8, 8, 3), "aaaa")
    assert "does not exist" in refused("fit", "nowhere")
    assert "one class" in refused("fit", "photos")
    assert "no labelled training images" in refused("fit", "photos/a")
    assert "--work" in refused("fit", "photos", "--work", "photos/a/0.png")
    assert "the least that would do" in refused("fit", "photos", "--memory", "100M")


def test_cropping_never_takes_what_tells_the_classes_apart():
    """Half the parts have a scratch near one end, which a square crop would lose."""
    rng = np.random.default_rng(0)
    for index in range(48):
        part = rng.integers(90, 110, (12, 40), np.uint8)
        part[2:10, 3] += np.uint8(120 * (index % 2))
        save_picture(f"parts/{index % 2}/{index}.png", part if index % 4 < 2 else part.T)
    cnnpipe.fit("parts", holdout=0.25)
    assert stack()["images"]["fit"] == "stretch"
    assert cnnpipe.evaluate()["accuracy"] == 1
