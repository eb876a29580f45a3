import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import cnnpipe
from cnnpipe.core.steps.convolution import ConvolutionLayer
from tests import reference
from tests.helpers import attributes, chunk_files, load_array, load_filters, noise, read, refused, run


@pytest.mark.parametrize(("padding", "stride"), [("valid", (1, 1)), ("same", (2, 3)), ("full", (1, 2))])
def test_convolve_with_a_batch_that_does_not_divide(padding, stride):
    images = noise(3, 14, 19, 2)
    load_array(images)
    filters, bias = load_filters(7, (4, 3), 2)
    done = run("convolve", "--batch", 3, "--padding", padding, "--stride", "{}x{}".format(*stride))
    assert done.stdout == "convolved.zarr\n"
    assert "Writing" in done.stderr
    assert zarr.open_array("convolved.zarr/data").chunks[3] == 3
    expected = reference.convolve(images / 255, filters, bias, padding, stride)
    np.testing.assert_allclose(read("convolved.zarr"), expected, atol=1e-5)


def test_the_exercises_pooling_check():
    load_array(np.arange(1.0, 65).reshape(1, 8, 8, 1, order="F"))
    run("pool", "images.zarr", "--size", 4)
    np.testing.assert_array_equal(read("pooled.zarr")[0, ..., 0], [[14.5, 46.5], [18.5, 50.5]])


@pytest.mark.parametrize("op", ["mean", "max"])
@pytest.mark.parametrize("where", [{"size": (3, 4)}, {"size": (4, 4), "stride": (3, 2)}, {"grid": (2, 5)}], ids=str)
def test_pool_and_extract_agree_with_loops(pipeline, op, where):
    expected = reference.pool(read("convolved.zarr").astype(float), op, **where) ** 0.5
    cnnpipe.pool(op=op, power=0.5, **where)
    renamed = {key if key == "grid" else f"pool_{key}": value for key, value in where.items()}
    cnnpipe.extract(op=op, power=0.5, output="extracted.zarr", **renamed)
    for path in ("pooled.zarr", "extracted.zarr"):
        np.testing.assert_allclose(read(path), expected, atol=1e-5)
    assert attributes("pooled.zarr")["recipe_hash"] == attributes("extracted.zarr")["recipe_hash"]


def test_pooling_negative_values_and_integer_pixels():
    values = -np.random.default_rng(0).random((2, 6, 6, 2))
    np.testing.assert_array_equal(
        read(cnnpipe.pool(load_array(values), op="max")), reference.pool(values, "max", grid=(3, 3))
    )
    pixels = noise(2, 6, 6, 3)
    np.testing.assert_allclose(
        read(cnnpipe.pool(load_array(pixels))), reference.pool(pixels / 255, grid=(3, 3)), atol=1e-6
    )


def test_pool_says_what_it_drops(pipeline):
    assert "last 3 rows and 3 columns" in run("pool", "--size", 5).stderr


def test_float16_storage(pipeline):
    run("convolve", "--dtype", "float16", "-o", "half.zarr")
    assert read("half.zarr").dtype == np.float16
    np.testing.assert_allclose(read("half.zarr"), read("convolved.zarr"), atol=5e-4)
    run("pool", "half.zarr", "--op", "max", "-o", "from-half.zarr")
    np.testing.assert_allclose(read("from-half.zarr"), read("pooled.zarr"), atol=5e-4)
    assert cnnpipe.verify("from-half.zarr")["values"] == 1000


def test_a_large_image_is_chunked_along_rows():
    image = noise(1, 900, 1100, 3)
    load_array(image)
    filters, bias = load_filters(9, (3, 5), 3)
    expected = reference.convolve(image / 255, filters, bias)
    np.testing.assert_allclose(read(cnnpipe.convolve()), expected, atol=1e-5)
    assert zarr.open_array("convolved.zarr/data").chunks[1] < 898
    for pooled in (cnnpipe.pool(), cnnpipe.extract(output="extracted.zarr")):
        np.testing.assert_allclose(read(pooled), reference.pool(expected, grid=(3, 3)), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_images_maps_depend_on_nothing_else(dtype):
    images = noise(70, 40, 40, 3)
    load_array(images)
    load_filters(40, (7, 7), 3)
    run("extract", "--dtype", dtype, "--threads", 1)
    run("extract", "--dtype", dtype, "--threads", 3, "--memory", "1G", "-o", "again.zarr")
    assert chunk_files("again.zarr") == chunk_files("pooled.zarr")
    some = cnnpipe.extract(load_array(images[[66, 5]], "two.zarr"), dtype=dtype, output="some.zarr")
    np.testing.assert_array_equal(read(some), read("pooled.zarr")[[66, 5]])


def test_a_second_layer_is_the_stages_again(pipeline):
    run("learn-features", "pooled.zarr", "--method", "kmeans", "--patch", 2, "--count", 6, "-o", "features2.zarr")
    run("extract", "pooled.zarr", "--features", "features2.zarr", "-o", "pooled2.zarr")
    assert read("pooled2.zarr").shape == (75, 2, 2, 12)
    assert "1,000 random values match" in run("verify", "pooled2.zarr").stdout
    load_filters(20, (4, 4), 3, "others.zarr", seed=1)
    run("extract", "--features", "others.zarr", "-o", "other.zarr")
    assert "other filters" in refused("extract", "other.zarr", "--features", "features2.zarr", "-o", "new.zarr")


def test_bad_input_is_refused(pipeline):
    load_filters(2, (17, 3), 3, "large.zarr")
    load_filters(2, (3, 3), 1, "grey.zarr")
    assert "patch is larger" in refused("convolve", "--features", "large.zarr", "-o", "new.zarr")
    assert "1 channels" in refused("convolve", "--features", "grey.zarr", "-o", "new.zarr")
    assert "kind 'model'" in refused("pool", "model.zarr")
    assert "does not fit" in refused("pool", "--size", 14)
    assert "give one of them" in run("pool", "--size", 2, "--grid", 2, code=2).stderr
    assert "does not exist" in refused("extract", "nowhere.zarr")


def test_features_for_another_value_range_are_refused(pipeline):
    cnnpipe.learn_features(method="random", count=4, patch=3, output="learned.zarr")
    load_array(read("images.zarr").astype(float), "floats.zarr")
    assert "value range" in refused("extract", "floats.zarr", "--features", "learned.zarr")
    load_array(read("images.zarr") // 40, "dark.zarr")
    run("extract", "dark.zarr", "--features", "learned.zarr")


def test_a_tensor_larger_than_the_disk_is_refused():
    load_array(np.zeros((4, 2000, 2000, 1), np.uint8))
    load_filters(shutil.disk_usage(".").free // (4 * 4 * 2000**2) + 2000, (1, 1), 1)
    message = refused("convolve", "--batch", 2000)
    assert "extract" in message
    assert "--dtype float16" in message


def test_verify_recomputes_from_whatever_is_left(pipeline):
    for path in ("convolved.zarr", "pooled.zarr"):
        report = json.loads(run("verify", path, "--json").stdout)
        assert report["values"] == 1000
        assert 0 < report["largest_error"] < 1e-5
    shutil.rmtree("convolved.zarr")
    assert cnnpipe.verify("pooled.zarr")["values"] == 1000
    Path("images.zarr").rename("moved.zarr")
    assert "only the chunks" in run("verify", "pooled.zarr").stdout


def test_verify_catches_a_wrong_kernel(pipeline, monkeypatch):
    compute = ConvolutionLayer.compute
    monkeypatch.setattr(ConvolutionLayer, "compute", lambda *arguments: compute(*arguments) + np.float32(0.001))
    cnnpipe.extract(output="wrong.zarr")
    assert "the slow way gives" in refused("verify", "wrong.zarr")
