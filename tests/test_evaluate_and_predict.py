import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import tifffile
from sklearn import metrics

import cnnpipe
from tests.helpers import (
    column,
    load_array,
    load_filters,
    noise,
    read,
    refused,
    run,
    save_class_folders,
    save_picture,
    stripes,
)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_report_matches_scikit_learn(pipeline):
    images, labels = stripes(40, seed=5)
    labels[:9], labels[-2:] = 0, 3
    np.savez("test.npz", images=images, labels=labels, class_names=["ant", "bee", "cow", "dog"])
    cnnpipe.extract(cnnpipe.load_images(test="test.npz", output="new.zarr"), op="max", output="new-pooled.zarr")
    done = run("evaluate", "--data", "new-pooled.zarr", "--json")
    report, truth, predicted = json.loads(done.stdout), *(column("evaluation.zarr", n) for n in ("label", "prediction"))

    scores = read("new-pooled.zarr").reshape(40, -1) @ read("model.zarr", "weights").T + read("model.zarr", "intercept")
    np.testing.assert_allclose(read("evaluation.zarr", "probability"), scipy.special.softmax(scores, axis=1), atol=1e-9)
    assert report["accuracy"] == metrics.accuracy_score(truth, predicted) < 0.9
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert report["majority_baseline"] == np.bincount(labels).max() / 40
    assert report["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert [row["f1"] for row in report["per_class"].values()] == pytest.approx(
        metrics.f1_score(truth, predicted, average=None)
    )
    interval = scipy.stats.binomtest(round(40 * report["accuracy"]), 40).proportion_ci(method="wilson")
    assert report["accuracy_interval"] == pytest.approx(list(interval), abs=1e-6)
    assert report["unseen_classes"] == ["dog"]
    assert "never saw the labels dog" in done.stderr


def test_numeric_targets():
    images = noise(60, 3, 3, 1)
    targets, splits = images.mean(axis=(1, 2, 3)) + np.arange(60) % 2, np.repeat(["train", "test"], [45, 15])
    cnnpipe.train(load_array(images, targets=targets, split=splits))
    report, predicted = json.loads(run("evaluate", "--json").stdout), read("evaluation.zarr", "prediction")
    assert report["r2"] == pytest.approx(metrics.r2_score(targets[45:], predicted))
    assert report["rmse"] == pytest.approx(metrics.root_mean_squared_error(targets[45:], predicted))
    assert report["r2"] > 0.99
    np.save("new.npy", images[45:])
    rows = rows_of(run("predict", "new.npy").stdout)
    assert [float(row["prediction"]) for row in rows] == pytest.approx(predicted)
    assert {row["probability"] for row in rows} == {""}


def test_maps_of_the_same_shape_from_another_recipe_are_refused(pipeline):
    cnnpipe.pool(op="mean", output="mean.zarr")
    load_filters(20, (4, 4), 3, "others.zarr", seed=1)
    cnnpipe.extract(features="others.zarr", op="max", output="other.zarr")
    cnnpipe.extract(cnnpipe.load_images(test="test.npz", size=24, output="24.zarr"), op="max", output="larger.zarr")
    assert "does not fit" in refused("evaluate", "--data", "larger.zarr")
    for maps in ("mean.zarr", "other.zarr"):
        assert read(maps).shape == read("pooled.zarr").shape
        assert "does not fit" in refused("evaluate", "--data", maps)
        assert "does not fit" in refused("predict", maps)


def test_a_training_image_is_no_test_image(pipeline):
    images = np.concatenate([read("images.zarr")[:2], stripes(4, seed=9)[0]])
    load_array(images, "leaky.zarr", labels=["ant"] * 6, split=["test"] * 6)
    cnnpipe.extract("leaky.zarr", op="max", output="leaky-pooled.zarr")
    assert "trained on 2 of the test images" in refused("evaluate", "--data", "leaky-pooled.zarr")
    assert cnnpipe.evaluate(data="leaky-pooled.zarr", skip_seen=True)["images"] == 4
    assert [cnnpipe.evaluate(split=split)["images"] for split in ("train", "all")] == [45, 75]


def test_maps_resized_another_way_are_refused(pipeline):
    for fit in ("pad", "crop"):
        cnnpipe.load_images(train="train.npz", test="test.npz", size=(16, 12), fit=fit, output=f"{fit}.zarr")
    cnnpipe.train("crop.zarr")
    assert "--fit pad" in refused("evaluate", "--data", "pad.zarr")


def test_features_learned_from_test_images_are_reported(pipeline):
    cnnpipe.learn_features(cnnpipe.load_images("test.npz", output="all.zarr"), method="random", output="all-f.zarr")
    assert "learned from 30 of the test images" in run("extract", "--features", "all-f.zarr").stderr
    cnnpipe.learn_features(method="random", output="fair.zarr")
    assert "Warning" not in run("extract", "--features", "fair.zarr").stderr


def test_each_stale_input_is_reported_once(pipeline):
    cnnpipe.load_images("train.npz")
    assert run("evaluate").stderr.count("rerun convolve") == 1


def test_one_file_in_another_range_is_named(pipeline):
    image = read("images.zarr")[0]
    save_picture("good.png", image)
    tifffile.imwrite("dark.tif", image.astype(np.uint16) * 16)
    assert "dark.tif has another value range" in refused("predict", "good.png", "dark.tif")


def test_no_test_images():
    cnnpipe.train(load_array(noise(8, 2, 2, 1)))
    assert "no test images" in refused("evaluate")


def test_predict_needs_only_the_model():
    """Two image sizes, two layers and a join: everything that a recipe can hold."""
    images, labels = stripes(90, side=30)
    paths = save_class_folders("photos", images[:, :26], labels)
    for size in (24, 12):
        cnnpipe.load_images("photos", size=size, fit="pad", holdout=0.4, flip=True, output=f"i{size}.zarr")
        cnnpipe.learn_features(f"i{size}.zarr", method="kmeans", count=8, patch=4, samples=2000)
        cnnpipe.extract(f"i{size}.zarr", pool_size=3, pool_stride=2, padding="same", power=0.5, output=f"p{size}.zarr")
    cnnpipe.learn_features("p24.zarr", method="patches", count=8, patch=2, activation="abs")
    cnnpipe.pool(cnnpipe.convolve("p24.zarr", stride=2), grid=2)
    cnnpipe.train(["pooled.zarr", "p12.zarr"], decay=3)
    cnnpipe.evaluate()
    ids, predicted, probabilities = (read("evaluation.zarr", name) for name in ("id", "prediction", "probability"))
    from_maps = {row.id: row.prediction for row in cnnpipe.predict(["pooled.zarr", "p12.zarr"])}
    assert [from_maps[name] for name in ids] == predicted.tolist()

    shutil.copytree("model.zarr", "elsewhere/model.zarr")
    for path in Path().glob("*.zarr"):
        shutil.rmtree(path)
    rows = rows_of(run("-C", "elsewhere", "predict", "-", input="".join(f"../{name}\n" for name in ids)).stdout)
    assert [row["prediction"] for row in rows] == predicted.tolist()
    assert [float(row["probability"]) for row in rows] == pytest.approx(probabilities.max(axis=1), abs=1e-5)
    assert {row.id for row in cnnpipe.predict("photos", model="elsewhere/model.zarr")} == set(paths)


def test_many_images_take_the_kernels_and_agree(pipeline):
    np.save("many.npy", np.tile(read("images.zarr")[45:], (300, 1, 1, 1)))
    assert [row.prediction for row in cnnpipe.predict("many.npy")] == column("evaluation.zarr", "prediction") * 300


def test_names_stay_text_and_stay_paths():
    cnnpipe.train(load_array(images := noise(8, 4, 4, 3), labels=["=cmd()", "-1"] * 4), decay=0.01)
    for name, image in zip(("-12.5_34.tif", "=1+1.png", 'a,"b".png'), images, strict=False):
        save_picture(name, image)
    run("predict", ".", "-o", "out.csv")
    rows = rows_of(Path("out.csv").read_text())
    assert [row["id"] for row in rows] == ["./-12.5_34.tif", "./=1+1.png", 'a,"b".png']
    assert [row["prediction"] for row in rows] == ["'=cmd()", "-1", "'=cmd()"]


def test_any_script_in_any_locale():
    cnnpipe.train(load_array(images := noise(8, 4, 4, 3), labels=["犬", "猫"] * 4), decay=0.01)
    np.save("new.npy", images)
    assert "new.npy:0,犬," in run("predict", "new.npy", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_floats_in_another_range_are_refused():
    cnnpipe.train(load_array(noise(8, 4, 4, 3) * 1.0), decay=1)
    np.save("dim.npy", noise(2, 4, 4, 3) / 20)
    assert len(cnnpipe.predict("dim.npy")) == 2
    np.save("unit.npy", noise(2, 4, 4, 3) / 255)
    assert "value range" in refused("predict", "unit.npy")


def test_images_unlike_the_training_ones(pipeline):
    save_picture("new/grey.png", noise(40, 50))
    save_picture("new/night.png", noise(16, 16, 3) // 100)
    done = run("predict", "new")
    assert len(rows_of(done.stdout)) == 2
    assert "grey.png is resized" in done.stderr
    np.save("bands.npy", noise(2, 16, 16, 5))
    assert "5 channels" in refused("predict", "bands.npy")
    np.save("floats.npy", noise(2, 16, 16, 3) * 1.0)
    assert "value range" in refused("predict", "floats.npy")
    Path("new/broken.png").write_text("no")
    Path("out.csv").write_text("earlier")
    assert "broken.png" in refused("predict", "new", "-o", "out.csv")
    assert Path("out.csv").read_text() == "earlier"
    assert len(rows_of(run("predict", "new", "--skip-bad").stdout)) == 2
    assert "is an input" in refused("predict", "new", "--skip-bad", "-o", "new/grey.png")
