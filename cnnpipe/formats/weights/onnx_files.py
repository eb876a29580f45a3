"""Reads any ONNX graph that takes images, and finds the places in it that can serve as layers."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from cnnpipe.core.regions import Size
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.weights.graph import Architecture, Habits, inputs_of

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_PIXEL_BYTES = 2048  # Eight copies of 64 channels at full size, which is more than VGG takes.


def read_onnx(path: Path) -> Architecture:
    """Its usual layers are its outputs. The others listed are those through which everything flows."""
    try:
        model = onnx.load(path)
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise CnnpipeError(f"{path} is not a whole ONNX model ({error}); fetch or export it again") from error
    graph = model.graph
    weights = {values.name for values in graph.initializer}
    for index in reversed(range(len(graph.input))):  # Old exporters list the weights as inputs too.
        if graph.input[index].name in weights:
            del graph.input[index]
    model.ir_version = max(model.ir_version, 4)  # From which they need not be.
    if len(graph.input) != 1 or len(graph.input[0].type.tensor_type.shape.dim) != 4:
        taken = ", ".join(value.name for value in graph.input) or "nothing"
        raise CnnpipeError(f"{path} takes {taken}; export a graph whose one input is a batch of images, with four axes")
    outputs = [value.name for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    if not outputs:
        raise CnnpipeError(f"{path} gives no floating-point values; export it without its last step")
    n_bands, size, channels_last = _input_form(graph.input[0])
    return Architecture(
        path.stem,
        model,
        dict.fromkeys([*_narrows(graph), *outputs]),
        Habits({"usual": outputs}),
        _PIXEL_BYTES,
        n_bands=n_bands,
        size=size,
        channels_last=channels_last,
        takes_bytes=graph.input[0].type.tensor_type.elem_type == TensorProto.UINT8,
    )


def _input_form(images: onnx.ValueInfoProto) -> tuple[int, Size | None, bool]:
    """The number of bands, the size if it is fixed, and whether the bands come last."""
    _, first, middle, last = (max(0, axis.dim_value) for axis in images.type.tensor_type.shape.dim)
    channels_last = 0 < last < first or (last > 0 and first == 0 and middle == 0)
    n_bands, rows, columns = (last, first, middle) if channels_last else (first, middle, last)
    return n_bands or 3, (rows, columns) if rows and columns else None, channels_last


def _narrows(graph: onnx.GraphProto) -> Iterator[str]:
    """The results that hold all that later operations use of the image, such as a residual block's."""
    last_use = {name: position for position, node in enumerate(graph.node) for name in inputs_of(node)}
    alive = {graph.input[0].name}
    for position, node in enumerate(graph.node):
        if alive.intersection(inputs_of(node)) and node.op_type != "Shape":
            alive.update(node.output)
        alive = {name for name in alive if last_use.get(name, -1) > position}
        if len(alive) == 1 and alive.issubset(node.output):
            yield from alive
