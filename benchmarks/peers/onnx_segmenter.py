"""A model of pixels as one ONNX graph, with the same filters and the same savings. Prints its best time on a scene.

It projects before it smooths and enlarges, computes one score fewer than there are classes, and takes the best of
several tile sizes and ways to use the cores. Its tiles have no margins, so it has seams and does less work.
"""

import itertools
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import cnnpipe
from cnnpipe.store.models import ModelArtifact

THREADS = len(os.sched_getaffinity(0))


class Graph:
    def __init__(self):
        self.nodes, self.constants = [], []

    def add(self, operator, *inputs, **attributes):
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"node{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), f"constant{len(self.constants)}"))
        return self.constants[-1].name


def bank_scores(graph, pixels, convolution, weights):
    bank, side = convolution.bank, convolution.bank.patch[0]
    pads = [side // 2] * 4 if convolution.stride == (1, 1) else [0, 0, side - 1, side - 1]
    placing = {"pads": pads, "strides": convolution.stride}
    filters = bank.filters.transpose(0, 3, 1, 2)
    if contrast := bank.contrast:
        centred = graph.add("Sub", pixels, contrast.channel_mean[:, None, None])
        levelled = graph.add("Div", centred, contrast.channel_scale[:, None, None])
        box = np.full(filters[:1].shape, 1 / filters[0].size)
        mean, square = (graph.add("Conv", x, box, **placing) for x in (levelled, graph.add("Mul", levelled, levelled)))
        variance = graph.add("Sub", square, graph.add("Mul", mean, mean))
        gain = graph.add("Reciprocal", graph.add("Sqrt", graph.add("Add", variance, contrast.variance_floor)))
        z = graph.add(
            "Add", graph.add("Mul", graph.add("Conv", centred, filters, **placing), gain), bank.bias[:, None, None]
        )
    else:
        z = graph.add("Conv", pixels, filters, bank.bias, **placing)
    if bank.activation.name == "sigmoid":
        return graph.add("Conv", graph.add("Sigmoid", z), weights[..., None, None])
    assert (bank.activation.name, bank.activation.alpha) == ("threshold", 0)
    above, below = weights[:, ::2, None, None], weights[:, 1::2, None, None]  # relu(−z) is relu(z) − z.
    return graph.add("Sub", graph.add("Conv", graph.add("Relu", z), above + below), graph.add("Conv", z, below))


def build(model):
    graph, linear = Graph(), model.model
    ends = np.cumsum([math.prod(recipe.output_shape) for recipe in model.recipes])
    shrunk = {
        1: graph.add(
            "Div", graph.add("Transpose", graph.add("Cast", "x", to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), 255
        )
    }
    parts = [(linear.intercept[1:] - linear.intercept[0])[:, None, None]]
    for recipe, weights in zip(
        model.recipes, np.split(linear.weights[1:] - linear.weights[0], ends[:-1], 1), strict=True
    ):
        (step,) = recipe.steps
        if step.scale not in shrunk:
            shrunk[step.scale] = graph.add(
                "AveragePool", shrunk[1], kernel_shape=[step.scale] * 2, strides=[step.scale] * 2
            )
        scores = bank_scores(graph, shrunk[step.scale], step.steps[0], weights)
        if step.smoothing > 1:
            box = np.full((len(weights), 1, step.smoothing, step.smoothing), 1 / step.smoothing**2)
            scores = graph.add("Conv", scores, box, group=len(weights), pads=[step.smoothing // 2] * 4)
        factor = step.scale * step.stride
        parts.append(graph.add("Resize", scores, "", [1, 1, factor, factor], mode="linear") if factor > 1 else scores)
    total = graph.add("Sum", *parts)
    first = graph.add("Mul", graph.add("ReduceMax", total, axes=[1]), 0)
    classes = graph.add("ArgMax", graph.add("Concat", first, total, axis=1), axis=1, keepdims=0)
    ports = [
        helper.make_tensor_value_info(name, kind, None)
        for name, kind in (("x", TensorProto.UINT8), (classes, TensorProto.INT64))
    ]
    body = helper.make_graph(graph.nodes, "segment", ports[:1], ports[1:], graph.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def timed(content, scene, tile, workers):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS // workers
    session, classes = onnxruntime.InferenceSession(content, options), np.empty(scene.shape[:2], np.uint8)

    def fill(corner):
        window = tuple(slice(start, start + tile) for start in corner)
        classes[window] = session.run(None, {"x": scene[None, *window]})[0][0]

    fill((0, 0))
    start = time.perf_counter()
    with ThreadPoolExecutor(workers) as threads:
        list(threads.map(fill, itertools.product(*(range(0, side, tile) for side in scene.shape[:2]))))
    return time.perf_counter() - start, classes


if __name__ == "__main__":
    content, scene = build(ModelArtifact("model.zarr")), np.asarray(Image.open(sys.argv[1]))
    # The classes agree away from the tiles' edges, but for where the cells of a stride are taken to lie.
    ours, theirs = cnnpipe.segment(scene[:512, :512]) - 1, timed(content, scene[:512, :512], 512, 1)[1]
    assert np.mean(ours[32:-32, 32:-32] == theirs[32:-32, 32:-32]) > 0.93
    trials = [(tile, workers) for tile in (128, 256, 512) for workers in {1, THREADS}]
    best = min(trials, key=lambda trial: timed(content, scene[:1024, :1024], *trial)[0])
    print(min(timed(content, scene, *best)[0] for _ in range(3)))
