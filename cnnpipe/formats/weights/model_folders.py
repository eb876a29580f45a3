"""Finds a network's files, and reads its architecture and its input's normalization from them.

Only JSON, safetensors and ONNX are read, so nothing is unpickled and no code from a model's folder runs.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.weights import dinov2, resnet
from cnnpipe.formats.weights.graph import Architecture
from cnnpipe.formats.weights.onnx_files import read_onnx
from cnnpipe.formats.weights.tensors import Tensors, UnknownArchitectureError

_HOW_TO_EXPORT = (
    "Export it to ONNX, as with torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), 'model.onnx'), "
    "and load that file"
)


class Pretrained(NamedTuple):
    architecture: Architecture
    mean: list[float]  # Of pixels in 0..1. Empty if its files do not say.
    deviation: list[float]


def read_pretrained(source: str) -> Pretrained:
    """From hf:OWNER/MODEL, a model's folder, a .safetensors file or an .onnx file."""
    try:
        path = _weights_file(_fetched(source) if source.startswith("hf:") else Path(source), source)
        config = _read_json(path.with_name("config.json"))
        architecture = read_onnx(path) if path.suffix.lower() == ".onnx" else _built(path, config)
    except UnknownArchitectureError as error:
        raise CnnpipeError(
            f"{source} is not a ResNet or a DINOv2, the architectures that are built in: {error}. {_HOW_TO_EXPORT}"
        ) from error
    return Pretrained(architecture, *_normalization(config, _read_json(path.with_name("preprocessor_config.json"))))


def _fetched(source: str) -> Path:
    """The configuration comes first, so that weights of no use are never downloaded."""
    from cnnpipe.formats.weights import hub

    name = source.removeprefix("hf:")
    _require_known(_read_json(hub.fetch(name, hub.CONFIGURATION_FILES) / "config.json"))
    return hub.fetch(name, [*hub.CONFIGURATION_FILES, hub.WEIGHTS_FILE])


def _weights_file(path: Path, source: str) -> Path:
    if not path.exists():
        raise CnnpipeError(f"{source} does not exist; check the path. A model on the Hub is hf:OWNER/MODEL")
    if not path.is_dir():
        found = [path] if path.suffix.lower() in (".safetensors", ".onnx") else []
    else:
        matches = (sorted(path.glob(pattern)) for pattern in ("model.safetensors", "*.onnx", "*.safetensors"))
        found = next(filter(None, matches), [])
    if not found:
        raise CnnpipeError(
            f"{source} is of no known kind; give a .safetensors, .onnx, .mat or .npz file, or a folder with a model "
            "or with .npy files. Pickled weights could run code, so they are never opened: save a ResNet or a DINOv2 "
            f"with safetensors.torch.save_model. Any other network: {_HOW_TO_EXPORT}"
        )
    if len(found) > 1:
        raise CnnpipeError(f"{source} holds several networks, such as {found[0].name} and {found[1].name}; name one")
    return found[0]


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise CnnpipeError(f"{path} is not a JSON object ({error}); fetch it again") from error


def _require_known(config: dict[str, Any]) -> None:
    """transformers writes a `model_type`, and timm an `architecture`."""
    if "architecture" in config and not resnet.TIMM_NAMES.fullmatch(str(config["architecture"])):
        raise UnknownArchitectureError(f"it is timm's {config['architecture']}")
    if "architecture" not in config and config.get("model_type", "resnet") not in ("resnet", "dinov2"):
        raise UnknownArchitectureError(f"its type is {config['model_type']}")


def _built(path: Path, config: dict[str, Any]) -> Architecture:
    _require_known(config)
    tensors = Tensors(path)
    if any(name in tensors for name in resnet.FIRST_WEIGHTS):
        architecture = resnet.build_resnet(tensors, config)
    elif dinov2.TELLING_WEIGHTS in tensors:
        architecture = dinov2.build_dinov2(tensors, config)
    else:
        raise UnknownArchitectureError("its weights have other names")
    tensors.require_all_taken()
    return architecture


def _normalization(config: dict[str, Any], processor: dict[str, Any]) -> tuple[list[float], list[float]]:
    if processor.get("do_normalize") is False:
        return [0.0], [1.0]
    timm = config.get("pretrained_cfg") or config
    mean = _numbers(processor.get("image_mean", timm.get("mean")))
    deviation = _numbers(processor.get("image_std", timm.get("std")))
    if not np.isfinite([*mean, *deviation]).all() or min(deviation, default=1) <= 0:
        raise ValueError(f"its configuration normalizes images by a mean of {mean} and a deviation of {deviation}")
    return mean, deviation


def _numbers(value: Any) -> list[float]:
    return [] if value is None else [float(number) for number in np.ravel(value).tolist()]
