"""Small networks with random weights, and what they compute, in plain float64 NumPy."""

import json
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from scipy.special import erf, softmax

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
WIDTH, HEADS, PATCH, DEPTH, TRAINED_GRID = 32, 2, 4, 2, 4


def normalized(images):
    return (images / 255 - MEAN) / DEVIATION


def save(folder, weights, **config):
    Path(folder).mkdir(exist_ok=True)
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, f"{folder}/model.safetensors")
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def resnet_weights(seed=0):
    """Two stages of one basic block each, in torchvision's names."""
    rng, weights = np.random.default_rng(seed), {"fc.weight": np.ones((3, 12)), "fc.bias": np.ones(3)}
    for convolution, norm, *shape in (
        ("conv1", "bn1", 8, 3, 7),
        ("layer1.0.conv1", "layer1.0.bn1", 8, 8, 3),
        ("layer1.0.conv2", "layer1.0.bn2", 8, 8, 3),
        ("layer2.0.conv1", "layer2.0.bn1", 12, 8, 3),
        ("layer2.0.conv2", "layer2.0.bn2", 12, 12, 3),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", 12, 8, 1),
    ):
        weights[f"{convolution}.weight"] = rng.normal(size=(*shape, shape[2])) / (shape[2] * shape[1] ** 0.5)
        weights |= {f"{norm}.{part}": rng.uniform(0.5, 1.5, shape[0]) for part in ("weight", "running_var")}
        weights |= {f"{norm}.{part}": rng.normal(0, 0.2, shape[0]) for part in ("bias", "running_mean")}
    return weights


def _windows(maps, side, stride):
    padded = np.pad(maps, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
    return sliding_window_view(padded, (side, side), axis=(1, 2))[:, ::stride, ::stride]


def resnet_layers(weights, pixels):
    """From normalized (image, row, column, band) pixels."""

    def convolved(maps, convolution, norm, stride=1):
        filters = weights[f"{convolution}.weight"]
        sums = np.tensordot(_windows(maps, filters.shape[2], stride), filters, [(3, 4, 5), (1, 2, 3)])
        standard = (sums - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return standard * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    def block(maps, name, stride):
        inner = convolved(maps, f"{name}.conv1", f"{name}.bn1", stride).clip(0)
        shortcut = convolved(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else maps
        return (convolved(inner, f"{name}.conv2", f"{name}.bn2") + shortcut).clip(0)

    stem = convolved(pixels, "conv1", "bn1", 2).clip(0)
    layer1 = block(_windows(stem, 3, 2).max(axis=(4, 5)), "layer1.0", 1)
    return {"stem": stem, "layer1": layer1, "layer2": block(layer1, "layer2.0", 2)}


def save_dinov2(folder="dinov2"):
    rng = np.random.default_rng(0)
    shapes = {"embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH), "layernorm": (WIDTH,)}
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, WIDTH)),
        "embeddings.mask_token": np.zeros((1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(0, 0.3, (1, 1 + TRAINED_GRID**2, WIDTH)),
    }
    for block in (f"encoder.layer.{index}" for index in range(DEPTH)):
        attention = "attention.query", "attention.key", "attention.value", "output.dense"
        shapes |= {f"{block}.attention.{part}": (WIDTH, WIDTH) for part in attention}
        shapes |= {f"{block}.mlp.fc1": (4 * WIDTH, WIDTH), f"{block}.mlp.fc2": (WIDTH, 4 * WIDTH)}
        shapes |= {f"{block}.norm{n}": (WIDTH,) for n in (1, 2)}
        weights |= {f"{block}.layer_scale{n}.lambda1": rng.uniform(0.5, 1, WIDTH) for n in (1, 2)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])
    save(folder, weights, model_type="dinov2", num_attention_heads=HEADS)
    return weights


def dinov2_layers(weights, pixels):
    """For images of the trained size, whose positions need no resizing."""

    def dense(values, name):
        return values @ weights[f"{name}.weight"].reshape(-1, values.shape[-1]).T + weights[f"{name}.bias"]

    def norm(values, name):
        standard = (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + 1e-6)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    n_images, layers = len(pixels), {}
    patches = sliding_window_view(pixels, (PATCH, PATCH), axis=(1, 2))[:, ::PATCH, ::PATCH]
    tokens = dense(patches.reshape(n_images, TRAINED_GRID**2, -1), "embeddings.patch_embeddings.projection")
    tokens = np.hstack([weights["embeddings.cls_token"].repeat(n_images, 0), tokens])
    tokens += weights["embeddings.position_embeddings"]
    for number in range(1, DEPTH + 1):
        block = f"encoder.layer.{number - 1}"
        query, key, value = (
            dense(norm(tokens, f"{block}.norm1"), f"{block}.attention.attention.{part}")
            .reshape(n_images, -1, HEADS, WIDTH // HEADS)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        attended = (softmax(query @ key.mT / np.sqrt(WIDTH // HEADS), axis=-1) @ value).swapaxes(1, 2)
        added = dense(attended.reshape(tokens.shape), f"{block}.attention.output.dense")
        tokens = tokens + added * weights[f"{block}.layer_scale1.lambda1"]
        hidden = dense(norm(tokens, f"{block}.norm2"), f"{block}.mlp.fc1")
        added = dense(hidden * (1 + erf(hidden / 2**0.5)) / 2, f"{block}.mlp.fc2")
        tokens = tokens + added * weights[f"{block}.layer_scale2.lambda1"]
        final = norm(tokens, "layernorm")
        layers[f"block{number}"] = final[:, 1:].reshape(n_images, TRAINED_GRID, TRAINED_GRID, WIDTH)
        layers[f"spread{number}"] = final[:, 1:].std(axis=1)[:, None, None]
        layers["class" if number == DEPTH else f"class{number}"] = final[:, :1, None]
    return layers
