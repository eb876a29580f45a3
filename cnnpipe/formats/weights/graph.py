"""Writes an ONNX graph, one operation a call, and cuts a graph down to some of its layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnnpipe.core.networks.outputs import Output
from cnnpipe.core.regions import Array, Size
from cnnpipe.core.settings import Precision

_OPERATOR_SET = 23
_FILE_VERSION = 11  # The oldest that has this operator set.


class Habits(NamedTuple):
    """How an architecture is best used."""

    layer_sets: dict[str, list[str]]  # Those worth trying. "usual" comes first, and "last" suits photographs.
    side: int = 224  # A size that balances accuracy and time.
    cell_side: int = 32  # Other sizes should be multiples of this.
    precision: Precision = "float32"  # The cheapest that loses no accuracy.


@dataclass(frozen=True)
class Architecture:
    """A whole network, before any layers are picked."""

    name: str
    model: onnx.ModelProto
    layers: dict[str, Output | None]  # None where only running the graph tells what the layer gives.
    habits: Habits
    pixel_bytes: int  # The most memory that a run takes, for each pixel,
    pair_bytes: float = 0  # and for each pair of pixels.
    n_bands: int = 3
    size: Size | None = None  # The only size that it takes, if it is fixed.
    channels_last: bool = False
    takes_bytes: bool = False


class GraphWriter:
    """A graph from (image, band, row, column) pixels of any size to (image, channel, row, column) maps."""

    input = "images"

    def __init__(self, n_bands: int) -> None:
        self.layers: dict[str, Output | None] = {}
        self.n_bands = n_bands
        images = helper.make_tensor_value_info(self.input, onnx.TensorProto.FLOAT, ["image", n_bands, "row", "column"])
        self.model = helper.make_model(
            helper.make_graph([], "network", [images], []),
            opset_imports=[helper.make_opsetid("", _OPERATOR_SET)],
            ir_version=_FILE_VERSION,
        )

    def add(self, operator: str, *inputs: str | Array | list[int], **attributes: Any) -> str:
        """Apply an operator to earlier results, given by name, and to constants. Returns its result's name."""
        result = f"{operator}_{len(self.model.graph.node)}"
        names = [value if isinstance(value, str) else self._constant(np.asarray(value)) for value in inputs]
        self.model.graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def name_layer(self, maps: str, layer: Output) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [maps], [layer.name]))
        self.layers[layer.name] = layer

    def finished(self, name: str, habits: Habits, pixel_bytes: int, pair_bytes: float = 0) -> Architecture:
        return Architecture(name, self.model, self.layers, habits, pixel_bytes, pair_bytes, self.n_bands)

    def _constant(self, values: Array) -> str:
        name = f"constant_{len(self.model.graph.initializer)}"
        dtype = np.float32 if values.dtype.kind == "f" else np.int64
        self.model.graph.initializer.append(numpy_helper.from_array(values.astype(dtype, copy=False), name))
        return name


def with_only_layers(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """A copy whose outputs are these results, without the operations and weights that they do not need."""
    needed, nodes = set(names), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(inputs_of(node))
            nodes.append(node)
    weights = [values for values in model.graph.initializer if values.name in needed]
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph = helper.make_graph(nodes[::-1], "network", model.graph.input, outputs, weights)
    return helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )


def weight_bytes(model: onnx.ModelProto) -> int:
    weights = model.graph.initializer
    return sum(math.prod(x.dims) * helper.tensor_dtype_to_np_dtype(x.data_type).itemsize for x in weights)


def first_filters(content: bytes) -> Array | None:
    """(filter, row, column, band), from a stored graph's first convolution."""
    graph = onnx.load_from_string(content).graph
    weights = {values.name: values for values in graph.initializer if len(values.dims) == 4}
    names = (node.input[1] for node in graph.node if node.op_type == "Conv" and node.input[1] in weights)
    return next((numpy_helper.to_array(weights[name]).transpose(0, 2, 3, 1) for name in names), None)


def inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    """What an operation reads, including through the branches of an If or the body of a Loop."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)
