"""Steps, alone and chained, against loops."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.steps.convolution import ConvolutionLayer
from cnnpipe.core.steps.step import Step
from cnnpipe.store import steps
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features
from tests import reference
from tests.helpers import column, load_array, load_filters, noise, read, refused, run, stripes

IMAGES = noise(5, 18, 23, 3)


@dataclasses.dataclass(frozen=True)
class Slope(Step):
    """A toy: how much each value differs from the one `distance` columns on."""

    distance: int

    def output_shape(self, input_shape):
        return input_shape[0], input_shape[1] - self.distance, input_shape[2]

    def source_region(self, region, input_shape):
        return *region[:2], slice(region[2].start, region[2].stop + self.distance), region[3]

    def reference(self, maps, region):
        values = maps.read_exact(self.source_region(region, maps.shape[1:]))
        return np.abs(values[:, :, self.distance :] - values[:, :, : -self.distance])

    def describe(self):
        return f"slopes over {self.distance} columns"


def test_a_new_step_is_one_class_and_one_row(pipeline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(steps.STEPS, "slope", steps.Row(Slope, ("distance",)))
        with Draft("slope.zarr", "load-features") as draft:
            publish_features(draft, Slope(2), {}, ValueRange())
        images = read("images.zarr") / 255
        expected = reference.pool(np.abs(images[:, :, 2:] - images[:, :, :-2]), grid=(2, 2))
        np.testing.assert_allclose(read(cnnpipe.extract(features="slope.zarr", grid=2)), expected, atol=1e-6)
        assert cnnpipe.verify("pooled.zarr", samples=50)["values"] == 50
        assert cnnpipe.evaluate(cnnpipe.train())["accuracy"] > 0.6
        assert [row.prediction for row in cnnpipe.predict("test.npz")] == column("evaluation.zarr", "prediction")
    assert "model.zarr: its recipe has a step 'slope'" in refused("predict", "test.npz")


@pytest.mark.parametrize("batch", [None, 3])
def test_several_poolings_of_one_convolution(batch):
    load_array(IMAGES)
    convolved = reference.convolve(IMAGES / 255, *load_filters(7, (3, 4), 3))
    parts = [reference.pool(convolved, op, grid=grid) for op in ("mean", "max") for grid in ((1, 1), (2, 3))]
    expected = np.concatenate([part.reshape(5, -1, 7) for part in parts], axis=1).swapaxes(1, 2).reshape(5, 1, 1, -1)
    settings = {"grid": "1,2x3", "op": "mean,max", "power": 0.5}
    cnnpipe.convolve(batch=batch or 7)
    for path in (cnnpipe.pool(**settings), cnnpipe.extract(**settings, batch=batch, dtype="float64", output="a.zarr")):
        np.testing.assert_allclose(read(path), np.sqrt(expected), atol=1e-6)
        assert cnnpipe.verify(path, samples=30)["values"] == 30


def test_band_statistics():
    run("pool", load_array(IMAGES), "--op", "statistics", "--size", "9x11")
    cell = IMAGES[:, 9:, 11:22].reshape(5, -1, 3) / 255
    expected = np.dstack([cell.mean(axis=1), cell.std(axis=1), *np.percentile(cell, [1, 10, 50, 90, 99], axis=1)])
    np.testing.assert_allclose(read("pooled.zarr")[:, 1, 1], expected.reshape(5, 21), atol=1e-6)


@pytest.mark.parametrize("symmetry", ["mirror", "all"])
def test_a_symmetry_averages_over_the_views_and_is_replayed(symmetry):
    load_array(IMAGES)
    filters, bias = load_filters(4, (3, 2), 3)
    turns = [np.rot90(IMAGES, n, (1, 2)) for n in range(4 if symmetry == "all" else 1)]
    views = turns + [view[:, :, ::-1] for view in turns]
    pooled = [reference.pool(reference.convolve(view / 255, filters, bias), "max", grid=(2, 2)) for view in views]
    cnnpipe.extract(grid=2, op="max", power=0.5, symmetry=symmetry, batch=3)
    np.testing.assert_allclose(read("pooled.zarr"), np.sqrt(np.mean(pooled, axis=0)), atol=1e-6)
    cnnpipe.verify("pooled.zarr", samples=20)
    cnnpipe.train(decay=0.1)
    upright, mirrored = ([row.probability for row in cnnpipe.predict(x)] for x in (IMAGES, IMAGES[:, :, ::-1]))
    assert mirrored == pytest.approx(upright, abs=1e-9)


def test_a_symmetry_needs_the_images(pipeline):
    assert "give the images" in refused("pool", "--symmetry", "mirror")
    assert "square" in refused("pool", load_array(IMAGES), "--size", 4, "--symmetry", "all")


def test_deferred_maps_are_the_stored_ones_without_the_disk(monkeypatch):
    load_array(*stripes(12, 30)[:1])
    cnnpipe.learn_features(method="patches", count=9, patch=4, samples=500, output="first.zarr")
    for name, defer in (("stored", False), ("deferred", True)):
        middle = cnnpipe.extract(features="first.zarr", pool_size=3, pool_stride=2, defer=defer, output=f"{name}.zarr")
        cnnpipe.learn_features(middle, method="patches", count=5, patch=2, samples=500)
        cnnpipe.extract(middle, padding="same", grid=2, output=f"after-{name}.zarr")
    assert not Path("deferred.zarr/data").exists()
    np.testing.assert_allclose(read("after-deferred.zarr"), read("after-stored.zarr"), atol=1e-5)
    np.testing.assert_array_equal(np.load(cnnpipe.export("deferred.zarr", output="a.npy")), read("stored.zarr"))
    for path in ("deferred.zarr", "after-deferred.zarr"):
        assert cnnpipe.verify(path, samples=20)["values"] == 20
        cnnpipe.show(path, output="a.png")

    # A model on both depths runs the first layer once.
    cnnpipe.train(["deferred.zarr", "after-deferred.zarr"], decay=1)
    compute, calls = ConvolutionLayer.compute, []
    monkeypatch.setattr(ConvolutionLayer, "compute", lambda *arguments: calls.append(1) or compute(*arguments))
    cnnpipe.predict(read("images.zarr")[:2])
    assert len(calls) == 2

    load_array(noise(12, 30, 30, 3))
    assert "images.zarr, which is gone or has changed" in refused("extract", "deferred.zarr")


def test_features_may_keep_level_and_contrast():
    """The classes differ in contrast alone, which normalizing removes."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    images = 5 + rng.normal(size=(120, 12, 12, 2)) * (1 + 0.3 * labels[:, None, None, None])
    cnnpipe.load_images(images, labels=labels, holdout=0.5)
    accuracies = []
    for normalize in (True, False):
        cnnpipe.learn_features(method="kmeans", count=8, patch=3, samples=2000, normalize=normalize)
        cnnpipe.verify(cnnpipe.extract(grid=1), samples=20)
        accuracies.append(cnnpipe.evaluate(cnnpipe.train(loss="ridge"))["accuracy"])
    assert accuracies[0] < 0.8 < 0.95 < accuracies[1]
