"""Builds DINOv2's graph from its weights, as transformers names them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from cnnpipe.core.networks.outputs import Output
from cnnpipe.formats.weights.graph import Architecture, GraphWriter, Habits
from cnnpipe.formats.weights.tensors import Tensors, UnknownArchitectureError

_PATCH_WEIGHTS = "embeddings.patch_embeddings.projection.weight"
TELLING_WEIGHTS = "encoder.layer.0.layer_scale1.lambda1"
_HEAD_WIDTH = 64  # In every published size.
_USUAL_PATCHES = 10  # Along a side. The published 16 take nearly three times as long, and gain under a point.


def build_dinov2(tensors: Tensors, config: Mapping[str, Any]) -> Architecture:
    """Its layers are each block's patch tokens, `block1`, their standard deviation, `spread1`, and its class token.

    The class tokens are `class1` and so on, and the last is `class`. All go through the final normalization, as in
    transformers' backbone.
    """
    if config.get("hidden_act", "gelu") != "gelu":
        raise UnknownArchitectureError(f"its activation is {config['hidden_act']}")
    builder = _Builder(tensors, config)
    prefixes = (f"encoder.layer.{index}." for index in itertools.count())
    blocks = list(itertools.takewhile(lambda prefix: f"{prefix}norm1.weight" in tensors, prefixes))
    tokens = builder.embedded()
    for number, prefix in enumerate(blocks, start=1):
        tokens = builder.block(tokens, prefix)
        builder.name_layers(tokens, number, "class" if number == len(blocks) else f"class{number}")
    return builder.graph.finished(
        "DINOv2",
        Habits(_layer_sets(len(blocks)), _USUAL_PATCHES * builder.patch, builder.patch, "int8"),
        pixel_bytes=160 * builder.width // builder.patch**2 + 1,
        pair_bytes=8 * builder.n_heads / builder.patch**4,
    )


def _layer_sets(depth: int) -> dict[str, list[str]]:
    def tokens_at(*twelfths: int) -> list[str]:
        numbers = sorted({math.ceil(depth * twelfth / 12) for twelfth in twelfths})
        return [f"{kind}{number}" for number in numbers for kind in ("block", "spread")]

    return {
        "usual": [*tokens_at(3, 6, 9, 12), "class"],
        "alternate": [*tokens_at(2, 4, 6, 8, 10, 12), "class"],
        "last": [*tokens_at(12), "class"],
        "middle": tokens_at(2, 4, 6, 8),
    }


class _Builder:
    def __init__(self, tensors: Tensors, config: Mapping[str, Any]) -> None:
        self._take = tensors.take
        self._filters = tensors.take(_PATCH_WEIGHTS)
        self.width, n_bands, self.patch, _ = self._filters.shape
        self.n_heads = config.get("num_attention_heads", self.width // _HEAD_WIDTH)
        if not isinstance(self.n_heads, int) or self.n_heads < 1 or self.width % self.n_heads:
            raise UnknownArchitectureError(f"its {self.width} channels do not make {self.n_heads!r} attention heads")
        self._epsilon = float(config.get("layer_norm_eps", 1e-6))
        self._final_norm = tensors.take("layernorm.weight"), tensors.take("layernorm.bias")
        self.graph = GraphWriter(n_bands)
        self._add = self.graph.add
        bias = self._take("embeddings.patch_embeddings.projection.bias")
        self._patches = self._add("Conv", self.graph.input, self._filters, bias, strides=[self.patch] * 2)
        self._maps_shape = self._add("Shape", self._patches)

    def embedded(self) -> str:
        """The class token and then the patches, (image, token, channel), with positions for any grid."""
        add, positions = self._add, self._take("embeddings.position_embeddings")[0]
        side = math.isqrt(len(positions) - 1)
        trained = positions[1:].T.reshape(1, self.width, side, side)
        wanted_shape = add("Concat", [1], add("Shape", self._patches, start=1), axis=0)
        placed = add("Add", self._patches, add("Resize", trained, "", "", wanted_shape, mode="cubic"))
        patch_tokens = add("Transpose", add("Reshape", placed, [0, self.width, -1]), perm=[0, 2, 1])
        one_an_image = add("Concat", add("Shape", self._patches, end=1), [1, 1], axis=0)
        class_tokens = add("Expand", self._take("embeddings.cls_token") + positions[0], one_an_image)
        return add("Concat", class_tokens, patch_tokens, axis=1)

    def block(self, tokens: str, prefix: str) -> str:
        add, heads = self._add, {"q_num_heads": self.n_heads, "kv_num_heads": self.n_heads}
        normalized = self._normalized(tokens, f"{prefix}norm1")
        parts = [self._dense(normalized, f"{prefix}attention.attention.{part}") for part in ("query", "key", "value")]
        attended = add("Attention", *parts, **heads)
        tokens = add("Add", tokens, self._dense(attended, f"{prefix}attention.output.dense", f"{prefix}layer_scale1"))
        hidden = add("Gelu", self._dense(self._normalized(tokens, f"{prefix}norm2"), f"{prefix}mlp.fc1"))
        return add("Add", tokens, self._dense(hidden, f"{prefix}mlp.fc2", f"{prefix}layer_scale2"))

    def name_layers(self, tokens: str, number: int, class_name: str) -> None:
        add, last = self._add, 2**31
        normalized = add("LayerNormalization", tokens, *self._final_norm, epsilon=self._epsilon)
        patches = add("Transpose", add("Slice", normalized, [1], [last], [1]), perm=[0, 2, 1])
        patch_maps = add("Reshape", patches, self._maps_shape)
        class_maps = add("Reshape", add("Slice", normalized, [0], [1], [1]), [0, self.width, 1, 1])
        self.graph.name_layer(patch_maps, Output(f"block{number}", self.width, "patches", self.patch))
        self.graph.name_layer(self._spread(patch_maps), Output(f"spread{number}", self.width, "vector", self.patch))
        self.graph.name_layer(class_maps, Output(class_name, self.width, "vector", self.patch))

    def _spread(self, maps: str) -> str:
        offsets = self._add("Sub", maps, self._add("GlobalAveragePool", maps))
        return self._add("Sqrt", self._add("GlobalAveragePool", self._add("Mul", offsets, offsets)))

    def _normalized(self, tokens: str, name: str) -> str:
        gain, bias = self._take(f"{name}.weight"), self._take(f"{name}.bias")
        return self._add("LayerNormalization", tokens, gain, bias, epsilon=self._epsilon)

    def _dense(self, tokens: str, name: str, scale: str | None = None) -> str:
        """A linear layer, with the scale that follows it folded in."""
        weights, bias = self._take(f"{name}.weight").T, self._take(f"{name}.bias")
        if scale:
            gain = self._take(f"{scale}.lambda1")
            weights, bias = weights * gain, bias * gain
        return self._add("Add", self._add("MatMul", tokens, weights), bias)
