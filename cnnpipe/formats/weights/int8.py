"""Rewrites a graph's products with weight matrices in 8-bit integers."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# AVX2 adds pairs of products in 16 bits, and saturates. Weights within ±64 cannot reach that: 2 × 255 × 64 < 2¹⁵.
_LARGEST_WEIGHT = 64


def quantize(graph: onnx.GraphProto) -> int:
    """Weights get a scale for each column, and values get theirs as the graph runs. Returns the products changed.

    The float32 weights stay in the graph, unused.
    """
    matrices = {x.name: x for x in graph.initializer if len(x.dims) == 2 and x.data_type == TensorProto.FLOAT}
    nodes, n_changed = [], 0
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            nodes += _integer_product(graph, node, matrices[node.input[1]])
            n_changed += 1
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return n_changed


def _integer_product(graph: onnx.GraphProto, product: onnx.NodeProto, matrix: TensorProto) -> list[onnx.NodeProto]:
    def own(*parts: str) -> list[str]:
        return [f"{product.output[0]}:{part}" for part in parts]

    weights = numpy_helper.to_array(matrix)
    scales = np.abs(weights).max(axis=0).clip(np.finfo(np.float32).eps) / _LARGEST_WEIGHT
    integers = np.rint(weights / scales).astype(np.int8)
    graph.initializer.extend(
        map(numpy_helper.from_array, (integers, scales), own("weights", "weight_scales"), strict=True)
    )
    return [
        helper.make_node("DynamicQuantizeLinear", product.input[:1], own("values", "value_scale", "zero")),
        helper.make_node("MatMulInteger", own("values", "weights", "zero"), own("integer_sums")),
        helper.make_node("Cast", own("integer_sums"), own("sums"), to=TensorProto.FLOAT),
        helper.make_node("Mul", own("value_scale", "weight_scales"), own("scales")),
        helper.make_node("Mul", own("sums", "scales"), product.output),
    ]
