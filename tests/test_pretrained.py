"""The built-in architectures against PyTorch. `make test-pretrained` runs these, and downloads three models."""

import re

import numpy as np
import pytest

import cnnpipe
from tests.helpers import load_array, read, stripes
from tests.tiny_networks import normalized

pytestmark = pytest.mark.pretrained
SIZES = [(224, 224), (100, 157)]


@pytest.fixture(autouse=True)
def libraries():
    """Imported only if these tests are chosen, since `make test` installs neither."""
    global torch, transformers
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.no_grad():
        yield


def resnet_layers(model, pixels):
    _, *stages = model(pixels, output_hidden_states=True).hidden_states
    return {"stem": model.embedder.embedder(pixels)} | {f"layer{n}": maps for n, maps in enumerate(stages, start=1)}


def dinov2_layers(model, pixels):
    _, *blocks = model(pixels, output_hidden_states=True).hidden_states
    grid = [length // model.config.patch_size for length in pixels.shape[2:]]
    layers = {}
    for number, tokens in enumerate(map(model.layernorm, blocks), start=1):
        layers[f"block{number}"] = tokens[:, 1:].mT.unflatten(2, grid)
        layers[f"spread{number}"] = tokens[:, 1:].std(1, correction=0)[..., None, None]
        layers["class" if number == len(blocks) else f"class{number}"] = tokens[:, 0, :, None, None]
    return layers


def assert_matches(source, model, layers_of, size):
    """Layers with the same grid are loaded together, so that none is averaged."""
    images = stripes(2, max(size))[0][:, : size[0], : size[1]]
    load_array(images)
    pixels = torch.from_numpy(normalized(images)).permute(0, 3, 1, 2).float()
    expected = {name: maps.permute(0, 2, 3, 1).numpy() for name, maps in layers_of(model.eval(), pixels).items()}
    for grid in {maps.shape[1:3] for maps in expected.values()}:
        names = [name for name, maps in expected.items() if maps.shape[1:3] == grid]
        cnnpipe.load_features(source, layer=names)
        ends = np.cumsum([expected[name].shape[3] for name in names])
        for name, found in zip(names, np.split(read(cnnpipe.convolve()), ends[:-1], axis=3), strict=True):
            assert found.shape == expected[name].shape
            assert np.abs(found - expected[name]).max() <= 1e-4 * np.abs(expected[name]).max(), name


def in_transformers_names(name):
    name = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", name)
    name = re.sub(r"^layer(\d)", lambda stage: f"encoder.stages.{int(stage[1]) - 1}.layers", name)
    name = re.sub(r"(conv|bn)(\d)", lambda part: f"layer.{int(part[2]) - 1}.{part[1]}", name)
    name = name.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
    return name.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")


@pytest.mark.parametrize("size", SIZES)
def test_timms_resnet18(size):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model = transformers.ResNetModel(config)
    model.load_state_dict({in_transformers_names(name): x for name, x in weights.items() if not name.startswith("fc.")})
    assert_matches("hf:timm/resnet18.a1_in1k", model, resnet_layers, size)


@pytest.mark.parametrize("size", SIZES)
def test_microsofts_resnet50(size):
    model = transformers.ResNetModel.from_pretrained("microsoft/resnet-50")
    assert_matches("hf:microsoft/resnet-50", model, resnet_layers, size)


@pytest.mark.parametrize("size", SIZES)
def test_dinov2(size):
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    assert_matches("hf:facebook/dinov2-small", model, dinov2_layers, size)


def test_a_saved_resnet_that_strides_early():
    strides = {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}
    config = transformers.ResNetConfig(embedding_size=8, depths=[2, 1], hidden_sizes=[16, 32], **strides)
    classifier = transformers.ResNetForImageClassification(config)
    classifier.save_pretrained("saved")
    assert_matches("saved", classifier.resnet, resnet_layers, (45, 70))


def test_a_saved_dinov2_in_bfloat16():
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=2, num_attention_heads=3, patch_size=8)
    classifier = transformers.Dinov2ForImageClassification(config).bfloat16()
    classifier.save_pretrained("saved")
    assert_matches("saved", classifier.dinov2.float(), dinov2_layers, (45, 70))


@pytest.mark.filterwarnings("ignore")
def test_another_architecture_exported_to_onnx():
    config = transformers.ViTConfig(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=3, image_size=32, patch_size=8
    )
    model = transformers.ViTModel(config).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 32, 32),), "vit.onnx", dynamo=False, output_names=["tokens", "pooled"])

    def layers(model, pixels):
        tokens, pooled = model(pixels, return_dict=False)
        return {"tokens": tokens.mT[..., None], "pooled": pooled[..., None, None]}

    assert_matches("vit.onnx", model, layers, (32, 32))


@pytest.mark.parametrize("source", ["hf:facebook/dinov2-small", "hf:timm/resnet18.a1_in1k"])
def test_an_images_maps_do_not_depend_on_its_batch(source):
    images = stripes(7, 70)[0]
    cnnpipe.load_features(source)
    load_array(images)
    together = read(cnnpipe.convolve())
    load_array(images[5:6])
    assert np.array_equal(read(cnnpipe.convolve()), together[5:6])


def test_int8_stays_near_float32():
    load_array(stripes(4, 112)[0])
    rows = []
    for precision in ("float32", "int8"):
        cnnpipe.load_features("hf:facebook/dinov2-small", precision=precision)
        rows.append(read(cnnpipe.extract(grid=1))[:, 0, 0])
    exact, rough = (values / np.linalg.norm(values, axis=1, keepdims=True) for values in rows)
    assert (exact * rough).sum(axis=1).min() > 0.98
