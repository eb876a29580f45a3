"""Builds a ResNet's graph from its weights, as timm, torchvision or transformers name them."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.networks.outputs import Output
from cnnpipe.formats.weights.graph import Architecture, GraphWriter, Habits
from cnnpipe.formats.weights.tensors import Tensors, UnknownArchitectureError

FIRST_WEIGHTS = ("conv1.weight", "embedder.embedder.convolution.weight")
# timm's other variants, such as the blurred ones, can have the same weights and still compute something else.
TIMM_NAMES = re.compile(r"(wide_)?resne(t|xt)\d+(_2|_\d+x\d+d)?")

_NORM_EPSILON = 1e-5
_MOST_STAGES = 8


class _Maps(NamedTuple):
    """A result in the graph, with the spacing of its cells and how far each one sees, in pixels."""

    name: str
    channels: int
    stride: int
    reach: int

    def layer(self, name: str) -> Output:
        return Output(name, self.channels, "windows", self.stride, self.reach)

    def windowed(self, name: str, channels: int, side: int, stride: int) -> _Maps:
        return _Maps(name, channels, self.stride * stride, self.reach + self.stride * (side // 2))


def build_resnet(tensors: Tensors, config: Mapping[str, Any]) -> Architecture:
    """Its layers are `stem`, which comes before the max pooling, and each stage's result, `layer1` and so on."""
    if config.get("hidden_act", "relu") != "relu":
        raise UnknownArchitectureError(f"its activation is {config['hidden_act']}")
    _use_torchvision_names(tensors)
    builder = _Builder(tensors, strides_first=config.get("downsample_in_bottleneck", False))
    maps = builder.stem()
    for stage in itertools.takewhile(lambda n: f"layer{n}.0.conv1.weight" in tensors, itertools.count(1)):
        is_halved = stage > 1 or config.get("downsample_in_first_stage", False)
        maps = builder.stage(maps, f"layer{stage}", 2 if is_halved else 1)
    layers = list(builder.graph.layers)
    if len(layers) == 1:
        raise UnknownArchitectureError("it lacks layer1.0.conv1.weight")
    habits = Habits({"usual": layers[-3:], "last": layers[-1:], "late": layers[-2:], "middle": layers[-4:-1]})
    return builder.graph.finished("ResNet", habits, builder.pixel_bytes)


def _use_torchvision_names(tensors: Tensors) -> None:
    tensors.rename(r"^embedder\.embedder\.", "layer.0.")
    for number in range(_MOST_STAGES):
        tensors.rename(rf"^encoder\.stages\.{number}\.layers", f"layer{number + 1}")
        tensors.rename(rf"layer\.{number}\.convolution", f"conv{number + 1}")
        tensors.rename(rf"layer\.{number}\.normalization", f"bn{number + 1}")
    tensors.rename(r"shortcut\.convolution", "downsample.0")
    tensors.rename(r"shortcut\.normalization", "downsample.1")


class _Builder:
    def __init__(self, tensors: Tensors, strides_first: bool) -> None:
        self._tensors, self._strides_first = tensors, strides_first
        self.graph = GraphWriter(n_bands=tensors.shape("conv1.weight")[1])

    @property
    def pixel_bytes(self) -> int:
        """Room for about six copies of the largest float32 maps."""
        return max(24 * layer.channels // layer.stride**2 for layer in self.graph.layers.values() if layer)

    def stem(self) -> _Maps:
        images = _Maps(self.graph.input, self.graph.n_bands, stride=1, reach=0)
        maps = self._rectified(self._convolved(images, "conv1", "bn1", stride=2))
        self.graph.name_layer(maps.name, maps.layer("stem"))
        pooled = self.graph.add("MaxPool", maps.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return maps.windowed(pooled, maps.channels, side=3, stride=2)

    def stage(self, maps: _Maps, name: str, stride: int) -> _Maps:
        for block in itertools.takewhile(lambda n: f"{name}.{n}.conv1.weight" in self._tensors, itertools.count()):
            maps = self._block(maps, f"{name}.{block}.", stride if block == 0 else 1)
        self.graph.name_layer(maps.name, maps.layer(name))
        return maps

    def _block(self, source: _Maps, prefix: str, stride: int) -> _Maps:
        depth = 3 if f"{prefix}conv3.weight" in self._tensors else 2
        strided = 2 if depth == 3 and not self._strides_first else 1
        maps = source
        for n in range(1, depth + 1):
            maps = self._convolved(maps, f"{prefix}conv{n}", f"{prefix}bn{n}", stride if n == strided else 1)
            if n < depth:
                maps = self._rectified(maps)
        shortcut = source
        if f"{prefix}downsample.0.weight" in self._tensors:
            shortcut = self._convolved(source, f"{prefix}downsample.0", f"{prefix}downsample.1", stride)
        return self._rectified(maps._replace(name=self.graph.add("Add", maps.name, shortcut.name)))

    def _convolved(self, maps: _Maps, convolution: str, norm: str, stride: int) -> _Maps:
        """A convolution, with the batch normalization that follows it folded in."""
        take = self._tensors.take
        filters = take(f"{convolution}.weight")
        gain = take(f"{norm}.weight") / np.sqrt(take(f"{norm}.running_var") + _NORM_EPSILON)
        bias = take(f"{norm}.bias") - gain * take(f"{norm}.running_mean")
        n_filters, channels_seen, side, _ = filters.shape
        placing = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": maps.channels // channels_seen}
        result = self.graph.add("Conv", maps.name, filters * gain[:, None, None, None], bias, **placing)
        return maps.windowed(result, n_filters, side, stride)

    def _rectified(self, maps: _Maps) -> _Maps:
        return maps._replace(name=self.graph.add("Relu", maps.name))
