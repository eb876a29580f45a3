"""Pretrained networks as features, on tiny ones. test_pretrained.py holds the real ones to PyTorch."""

import csv
import os
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import cnnpipe
from cnnpipe import CnnpipeError
from cnnpipe.core.maps import Maps
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.step import Task
from cnnpipe.store.features import FeaturesArtifact
from tests import tiny_networks as tiny
from tests.helpers import attributes, chunk_files, load_array, noise, peak_memory, read, refused, run, shell, stripes

close = np.testing.assert_allclose


@pytest.fixture
def resnet():
    tiny.save("resnet", weights := tiny.resnet_weights())
    return lambda pixels: tiny.resnet_layers(weights, (pixels - tiny.MEAN) / tiny.DEVIATION)


def convolved(source, **settings):
    cnnpipe.load_features(source, **settings)
    return read(cnnpipe.convolve())


def fitted_bands(maps):
    return attributes(maps)["recipe"]["steps"][0]["bands"]


def save_onnx(input_shape, dtype=TensorProto.FLOAT, channels_last=False):
    """Each band's square, then its mean over the image, as "squares" and "means"."""
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Pow", ["floats", "two"], ["squares"]),
        helper.make_node("ReduceMean", ["squares"], ["means"], axes=[1, 2] if channels_last else [2, 3], keepdims=0),
        helper.make_node("ArgMax", ["means"], ["label"], axis=1),
    ]
    value = helper.make_tensor_value_info
    outputs = [value("means", TensorProto.FLOAT, None), value("label", TensorProto.INT64, None)]
    two = numpy_helper.from_array(np.float32(2), "two")
    graph = helper.make_graph(nodes, "squares", [value("x", dtype, input_shape)], outputs, [two])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    return "model.onnx"


def test_a_resnets_layers_are_averaged_down_and_joined(resnet):
    load_array(images := noise(3, 37, 48, 3))
    expected = resnet(images / 255)
    close(convolved("resnet/model.safetensors", layer="stem"), expected["stem"], atol=1e-4)
    # Ten rows of layer1 make five of layer2, and so do twelve columns make six.
    halved = expected["layer1"].reshape(3, 5, 2, 6, 2, 8).mean(axis=(2, 4))
    close(convolved("resnet", layer=["layer2", "layer1"]), np.concatenate([expected["layer2"], halved], 3), atol=1e-4)


def test_dinov2s_tokens():
    weights = tiny.save_dinov2()
    load_array(images := noise(3, 16, 16, 3))
    expected = tiny.dinov2_layers(weights, tiny.normalized(images))
    close(convolved("dinov2", layer="block1"), expected["block1"], atol=1e-4)
    vectors = [expected["block2"].mean(axis=(1, 2), keepdims=True), *map(expected.get, ("spread1", "class1", "class"))]
    close(convolved("dinov2", layer="block2,spread1,class1,class"), np.concatenate(vectors, 3), atol=1e-4)


def test_layers_past_the_last_one_picked_are_dropped(resnet):
    cnnpipe.load_features("resnet", layer="layer1")
    operators = [node.op_type for node in onnx.load(cnnpipe.export("features.zarr", output="cut.onnx")).graph.node]
    assert operators.count("Conv") == 3
    assert "stem, layer1, layer2" in run("info", "features.zarr").stdout


def test_windows_of_a_large_image_match_the_whole(resnet):
    image = noise(1, 203, 250, 3)
    cnnpipe.load_features("resnet", layer=["stem", "layer2"])
    step, asked = FeaturesArtifact("features.zarr").step, []
    maps = Maps(image.shape, lambda region: asked.append(region) or image[region], 1 / 255)
    output = Chain([step], Task(image.shape[1:])).over(maps)
    everything = output.read_all()
    close(everything[..., 8:], resnet(image / 255)["layer2"], atol=1e-4)
    for rows, columns in ((slice(11, 13), slice(15, 16)), (slice(0, 2), slice(30, 32)), (slice(25, 26), slice(7, 9))):
        region = slice(0, 1), rows, columns, slice(0, 20)
        close(output.read(region), everything[region], atol=1e-5)
        assert image[asked[-1]].size < image.size / 4


def test_int8_is_near_float32_and_ignores_neighbours():
    tiny.save_dinov2()
    images = noise(4, 16, 24, 3)
    images[1:3] //= 8
    load_array(images)
    exact, rough = convolved("dinov2"), convolved("dinov2", precision="int8")
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.05
    assert cnnpipe.verify("convolved.zarr")["values"] == 1000
    load_array(images[2:0:-1])
    assert np.array_equal(read(cnnpipe.convolve()), rough[2:0:-1])
    assert np.array_equal(convolved("dinov2"), exact[2:0:-1])


def test_parts_and_threads_give_the_same_chunks(resnet):
    load_array(noise(1100, 12, 12, 3))
    cnnpipe.load_features("resnet")
    plan = cnnpipe.extract(grid=2, dry_run=True)
    assert plan["blocks"] > 1
    assert peak_memory("extract", "--grid", 2, "--memory", plan["least_memory"]) <= plan["least_memory"]
    cnnpipe.extract(grid=2, part="2/2", output="shared.zarr")
    assert 0 < cnnpipe.extract(grid=2, output="shared.zarr", dry_run=True)["blocks_to_do"] < plan["blocks"]
    cnnpipe.extract(grid=2, threads=2, output="shared.zarr")
    assert chunk_files("shared.zarr") == chunk_files("pooled.zarr")


def test_a_model_is_whole_and_maps_hold_no_weights(resnet):
    images, labels = stripes(60, side=24)
    load_array(images, labels=labels, split=np.repeat(["train", "test"], [45, 15]))
    cnnpipe.load_features("resnet", size=32)
    cnnpipe.convolve()
    cnnpipe.pool(grid=1)
    assert cnnpipe.verify("pooled.zarr", samples=50)["values"] == 50
    shutil.rmtree("convolved.zarr")
    cnnpipe.train()
    assert cnnpipe.evaluate()["accuracy"] > 0.9
    holders = [path.parts[0] for path in sorted(Path().glob("*.zarr/recipe"))]
    assert holders == ["features.zarr", "model.zarr"]
    for artifact in ("features.zarr", "pooled.zarr"):
        assert min(Image.open(cnnpipe.show(artifact, output="picture.png")).size) > 100

    cnnpipe.load_features("resnet", layer="stem")
    assert "were in" in refused("train", "-o", "other.zarr")
    assert '"inputs_gone": true' in run("verify", "pooled.zarr", "--json").stdout
    expected = read("evaluation.zarr", "prediction").tolist()
    np.save("new.npy", images[45:])
    for used in ("resnet", "features.zarr", "pooled.zarr", "images.zarr"):
        shutil.rmtree(used)
    without = "sys.modules.update(dict.fromkeys(['torch', 'onnx', 'safetensors', 'huggingface_hub']))"
    script = f"import sys; {without}; from cnnpipe.cli import main; main(['predict', 'new.npy'])"
    rows = csv.DictReader(shell(sys.executable, "-c", script).stdout.splitlines())
    assert [row["prediction"] for row in rows] == expected


def test_grey_and_full_range_16_bit_images_are_taken_as_they_are(resnet):
    grey = noise(4, 16, 16, 1)
    expected = resnet(grey.repeat(3, axis=3) / 255)["layer1"]
    for stored in (grey, grey * np.uint16(257), grey / 255):
        load_array(stored)
        close(convolved("resnet", layer="layer1"), expected, atol=1e-4)


def test_bands_and_stretch_come_from_the_training_split_alone(resnet):
    rng = np.random.default_rng(0)
    scenes = rng.uniform(1000, 3000, (12, 16, 16, 3))
    images = np.concatenate([scenes[..., :2].repeat(2, axis=3), scenes[..., 2:].repeat(2, axis=3)], axis=3)
    images = np.insert(images + rng.normal(0, 20, images.shape), 2, rng.uniform(0, 900, (12, 16, 16)), axis=3)
    images[8:] *= 1.5
    images = images.astype(np.uint16)
    load_array(images, labels=np.arange(12) % 2, split=np.repeat(["train", "test"], [8, 4]))
    found = convolved("resnet", layer="layer1")
    picks = fitted_bands("convolved.zarr")["picks"]
    # One band of each pair of near copies, and not the noise.
    assert [{0: "a", 1: "a", 3: "b", 4: "b", 5: "c", 6: "c"}.get(pick) for pick in picks] == ["c", "b", "a"]
    low, high = np.percentile(images[:8, ..., picks], [2, 98], axis=(0, 1, 2))
    close(found, resnet(((images[..., picks] - low) / (high - low)).clip(0, 1))["layer1"], atol=1e-4)

    load_array(images[8:], "test.zarr", labels=np.arange(4) % 2, split=["test"] * 4)
    assert "--images" in refused("convolve", "test.zarr", "-o", "new.zarr")
    cnnpipe.load_features("resnet", layer="layer1", images="images.zarr")
    assert np.array_equal(read(cnnpipe.convolve("test.zarr", output="new.zarr")), found[8:])
    load_array(noise(2, 16, 16, 3), "rgb.zarr")
    with pytest.raises(CnnpipeError, match="set for 7 bands"):
        cnnpipe.convolve("rgb.zarr")


def test_every_three_bands_make_a_pass(resnet):
    load_array(images := noise(2, 16, 16, 5))
    passes = [resnet(images[..., picks] / 255)["stem"] for picks in ([3, 2, 1], [4, 0, 3])]
    close(convolved("resnet", layer="stem", bands="4,3,2,5,1,4"), np.concatenate(passes, axis=3), atol=1e-4)
    with pytest.raises(CnnpipeError, match="band 6"):
        convolved("resnet", bands=[6, 1, 2])


def test_sparse_bright_objects_keep_their_contrast(resnet):
    images = np.random.default_rng(0).integers(100, 120, (6, 32, 32, 1), np.uint16)
    images[:, 4:6, 4:6] = 4000
    load_array(images)
    convolved("resnet")
    assert fitted_bands("convolved.zarr")["levels"][0][1] * 65535 == pytest.approx(2050)


@pytest.mark.parametrize("channels_last", [False, True])
def test_any_onnx_file(channels_last):
    load_array(images := noise(3, 10, 14, 3))
    model = save_onnx(["n", "h", "w", 3] if channels_last else [2, 3, "h", "w"], channels_last=channels_last)
    squares = tiny.normalized(images) ** 2
    close(convolved(model), squares.mean(axis=(1, 2), keepdims=True), rtol=1e-5)
    assert cnnpipe.info("features.zarr")["layers"] == ["floats", "squares", "means"]
    close(
        convolved(model, layer="squares", mean=0.5, deviation="1,2,4"),
        ((images / 255 - 0.5) / [1, 2, 4]) ** 2,
        atol=1e-6,
    )


def test_an_onnx_file_that_takes_bytes_at_one_size():
    levels = np.arange(24, dtype=np.uint8).reshape(8, 1, 1, 3) * 10
    load_array(levels.repeat(9, axis=1).repeat(9, axis=2))
    model = save_onnx([1, 20, 24, 3], TensorProto.UINT8, channels_last=True)
    close(convolved(model, layer="floats"), np.broadcast_to(levels, (8, 20, 24, 3)))
    with pytest.raises(CnnpipeError, match="20x24 only"):
        cnnpipe.load_features(model, size=32)


@pytest.mark.parametrize(
    ("change", "config", "cause"),
    [
        ({"layer1.0.se.fc1.weight": np.ones((2, 8))}, {}, "also has layer1.0.se"),
        ({"bn1.running_var": None}, {}, "lacks bn1.running_var"),
        ({"conv1.weight": None}, {}, "other names"),
        ({}, {"architecture": "resnetblur18"}, "resnetblur18"),
        ({}, {"model_type": "vit"}, "vit"),
    ],
)
def test_other_architectures_are_told_to_export(change, config, cause):
    weights = {name: values for name, values in (tiny.resnet_weights() | change).items() if values is not None}
    with pytest.raises(CnnpipeError, match=f"{cause}.*torch.onnx.export"):
        cnnpipe.load_features(tiny.save("other", weights, **config))


@pytest.mark.parametrize(
    ("name", "message"),
    [("cut.safetensors", "not a whole"), ("cut.onnx", "not a whole"), ("model.pth", "never opened")],
)
def test_damaged_and_pickled_files(name, message):
    Path(name).write_bytes(b"\x80\x04 not weights")
    with pytest.raises(CnnpipeError, match=message):
        cnnpipe.load_features(name)


def test_onnx_runtime_starts_with_its_telemetry_off():
    model = save_onnx([1, 3, 8, 8])
    script = f"""
import os, sys, cnnpipe
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
cnnpipe.load_features("{model}")
"""
    assert shell(sys.executable, "-c", script).stdout.split() == ["1"]


def test_settings_that_cannot_work(resnet):
    tiny.save_dinov2()
    load_array(noise(2, 3, 3, 3))
    for source, settings, message in (
        ("resnet", {"layer": "layer3"}, "pick from stem, layer1, layer2"),
        ("resnet", {"precision": "int8"}, "transformers"),
        ("resnet", {"mean": "1,2"}, "3 bands"),
        ("resnet", {"bands": "0,1,2"}, "counted from 1"),
        ("dinov2", {}, "patches of 4 pixels"),
        ("dinov2", {"size": 2000}, "2,097,152 pixels at most"),
    ):
        with pytest.raises(CnnpipeError, match=message):
            convolved(source, **settings)


def test_the_hubs_cache_serves_offline(resnet):
    offline = os.environ | {"HF_HUB_CACHE": str(Path("hub").absolute()), "HF_HUB_OFFLINE": "1"}
    message = refused("load-features", "hf:someone/tiny", env=offline)
    assert "hf download someone/tiny" in message
    assert "copy FOLDER here" in message

    cached, commit = Path("hub/models--someone--tiny"), "a" * 40
    tiny.save("resnet", tiny.resnet_weights(), architecture="resnet10", pretrained_cfg={"mean": [0.5], "std": [0.25]})
    shutil.copytree("resnet", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    run("load-features", "hf:someone/tiny", env=offline)
    step = attributes("features.zarr")["step"]
    assert (step["mean"], step["deviation"]) == ([0.5] * 3, [0.25] * 3)


def test_fit_finds_the_layer_that_holds_the_answer_and_notices_new_weights(resnet):
    images = noise(120, 12, 12, 3)
    targets = np.sqrt(resnet(images / 255)["layer2"].mean(axis=(1, 2))) @ np.arange(12.0)
    np.savez("data.npz", images=images, targets=targets)
    cnnpipe.fit("data.npz", size=12, holdout=0.25, network="resnet")
    stack = tomllib.loads(Path("model.work/stack.toml").read_text())
    assert stack["model"]["maps"] == ["network"]
    assert "layer2" in stack["network-weights"]["layer"]
    assert cnnpipe.evaluate()["r2"] > 0.99

    tiny.save("resnet", tiny.resnet_weights(seed=1))
    cnnpipe.fit("data.npz", size=12, holdout=0.25, stack="model.work/stack.toml")
    assert cnnpipe.evaluate()["r2"] < 0.9


def test_fit_finds_a_class_in_a_band_that_the_network_cannot_see():
    tiny.save_dinov2()
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    images = rng.uniform(1000, 3000, (80, 8, 8, 1)) + rng.normal(0, 200, (80, 8, 8, 9))
    images[..., 4] = 500 + 100 * labels[:, None, None] + rng.normal(0, 30, (80, 1, 1))
    cnnpipe.fit(images.astype(np.uint16), labels=labels, holdout=0.25, network="dinov2")
    shown = attributes("model.work/network-weights.zarr")["parameters"]
    assert (len(shown["bands"]), 5 in shown["bands"], shown["precision"]) == (6, False, "int8")
    assert shown["size"] in ([28, 28], [40, 40])
    assert cnnpipe.evaluate()["accuracy"] >= 0.85
