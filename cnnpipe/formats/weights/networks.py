"""Makes the network step from a pretrained model: picks its layers, drops the rest, and settles its input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.networks.graph import Graph
from cnnpipe.core.networks.outputs import Output
from cnnpipe.core.regions import Size, describe
from cnnpipe.core.settings import NetworkSettings
from cnnpipe.core.steps.network import Network
from cnnpipe.errors import CnnpipeError, SettingError
from cnnpipe.formats.weights.graph import Architecture, weight_bytes, with_only_layers
from cnnpipe.formats.weights.int8 import quantize
from cnnpipe.formats.weights.model_folders import Pretrained

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIZE = 224, 224
_MOST_GRAPH_BYTES = 2**31 - 2**20  # The most that ONNX's format holds in one piece.
_MOST_NAMED = 40


def make_network(pretrained: Pretrained, settings: NetworkSettings) -> Network:
    """With its bands still to be fitted."""
    architecture = pretrained.architecture
    if architecture.size and settings.size not in (None, architecture.size):
        raise SettingError(f"the graph takes images of {describe(architecture.size)} only; drop `size`")
    size = settings.size or architecture.size
    layers = settings.layer or architecture.habits.layer_sets["usual"]
    graph = _graph(architecture, layers, settings.precision, size)
    mean, deviation = _usual_normalization(architecture)
    return Network(
        graph,
        _for_each_band(settings.mean or pretrained.mean or mean, graph.n_bands, "mean"),
        _for_each_band(settings.deviation or pretrained.deviation or deviation, graph.n_bands, "deviation"),
        size,
        tuple(band - 1 for band in settings.bands or ()),
    )


def _graph(architecture: Architecture, names: Sequence[str], precision: str, size: Size | None) -> Graph:
    _require_layers(architecture, names)
    model = with_only_layers(architecture.model, names)
    if precision == "int8":
        if not quantize(model.graph):
            raise SettingError(
                "`precision` int8 is for the matrix products of transformers, and these layers have none; drop it"
            )
        model = with_only_layers(model, names)
    if weight_bytes(model) > _MOST_GRAPH_BYTES:
        raise SettingError("these layers need over 2 GB of weights, which is the limit; pick an earlier `layer`")
    content = model.SerializeToString(deterministic=True)
    known = [architecture.layers.get(name) for name in names]
    graph = Graph(
        name=architecture.name,
        digest=hash_of(content),
        n_bytes=len(content),
        precision=precision,
        n_bands=architecture.n_bands,
        channels_last=architecture.channels_last,
        outputs=tuple(output or Output(name, 0, "unknown") for name, output in zip(names, known, strict=True)),
        pixel_bytes=architecture.pixel_bytes,
        pair_bytes=architecture.pair_bytes,
        read=lambda: content,
    )
    return graph if all(known) else _with_channels_counted(graph, size or _USUAL_SIZE)


def _require_layers(architecture: Architecture, names: Sequence[str]) -> None:
    """Any result in an ONNX file will do, listed or not."""
    results = {name for node in architecture.model.graph.node for name in node.output}
    if unknown := [name for name in names if name not in results]:
        listed = list(architecture.layers)
        more = f" and {len(listed) - _MOST_NAMED} earlier ones" if len(listed) > _MOST_NAMED else ""
        raise CnnpipeError(f"it has no layer '{unknown[0]}'; pick from {', '.join(listed[-_MOST_NAMED:])}{more}")


def _with_channels_counted(graph: Graph, size: Size) -> Graph:
    results = graph.run_blank(size)
    counted = (output._replace(channels=maps.shape[1]) for output, maps in zip(graph.outputs, results, strict=True))
    return replace(graph, outputs=tuple(counted))


def _usual_normalization(architecture: Architecture) -> tuple[Sequence[float], Sequence[float]]:
    if architecture.takes_bytes:
        return [0], [1 / 255]
    return (_IMAGENET_MEAN, _IMAGENET_DEVIATION) if architecture.n_bands == 3 else ([0], [1])


def _for_each_band(values: Sequence[float], n_bands: int, name: str) -> tuple[float, ...]:
    if np.size(values) not in (1, n_bands):
        raise SettingError(
            f"the network takes {n_bands} bands, so give one `{name}` or {n_bands}, not {np.size(values)}"
        )
    return tuple(np.resize(values, n_bands).astype(float).tolist())
