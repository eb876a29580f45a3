"""A pretrained network as features: images in, the maps of some of its layers out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cnnpipe.core.budget import BLOCK_VALUES, Memory, MiB
from cnnpipe.core.maps import Maps
from cnnpipe.core.networks.bands import Bands, fit_bands, plain_bands, sample_pieces
from cnnpipe.core.networks.graph import Graph
from cnnpipe.core.networks.outputs import joined
from cnnpipe.core.regions import Array, Region, Shape, Size, ceil_div, describe, overlap, shape_of, spans, whole, within
from cnnpipe.core.steps.step import Layer, Source, Step, Task
from cnnpipe.errors import SettingError

MOST_WHOLE_PIXELS = 2**21  # For a network whose every cell sees the whole image.
_RUNTIME_BYTES = 80 * MiB


@dataclass(frozen=True)
class Network(Step):
    """Picks bands, resizes them to `size` if there is one, normalizes them, and runs the graph.

    More bands than the graph takes go through it in several passes, whose maps are joined as channels.
    """

    graph: Graph
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    size: Size | None = None
    picks: tuple[int, ...] = ()  # The bands that the user asked for.
    bands: Bands | None = None  # None until it is fitted.

    tolerance = 1e-3  # Dozens of float32 layers round differently once they are fused.

    def fitted(self, images: Maps, training: Array, dtype: str) -> Network:
        """It leaves open which bands it sees, and their stretch. 8-bit pictures need none."""
        if self.bands:
            return self
        bands = plain_bands(images.shape[3], self.graph.n_bands, self.picks)
        if bands and dtype == "uint8":
            return replace(self, bands=bands)
        if not len(training):
            raise SettingError(
                "the network's bands and their stretch are fitted on training images, and there are none here; "
                "load the features with `images`, naming the training images"
            )
        return replace(self, bands=fit_bands(sample_pieces(images, training), self.graph.n_bands, self.picks))

    @property
    def slides(self) -> bool:
        """Whether each cell sees only a window, so that a large image can be done in parts."""
        return self.size is None and self.graph.has_windows

    @property
    def stride(self) -> int:
        """The pixels between cells, for a network that slides."""
        return max(output.stride for output in self.graph.outputs)

    def output_shape(self, input_shape: Shape) -> Shape:
        n_passes = len(self._bands_of(input_shape[2]).picks) // self.graph.n_bands
        size = self.size or (input_shape[0], input_shape[1])
        if not self.slides and math.prod(size) > MOST_WHOLE_PIXELS:
            raise SettingError(
                f"{self.graph.name} sees an image whole, and takes {MOST_WHOLE_PIXELS:,} pixels at most, not "
                f"{describe(size)}; load the images or the features with a smaller `size`"
            )
        if any(output.cells in ("patches", "vector") and min(size) < output.stride for output in self.graph.outputs):
            raise SettingError(
                f"{self.graph.name} cuts patches of {self.stride} pixels, which do not fit in images of "
                f"{describe(size)}; load the features with a `size`, such as {8 * self.stride}"
            )
        return *self.graph.grid(size), n_passes * sum(output.channels for output in self.graph.outputs)

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        """It starts on a cell's first pixel, so that the window's grid is the image's."""
        if not self.slides:
            return super().source_region(region, input_shape)
        stride, reach = self.stride, max(output.reach for output in self.graph.outputs)
        before = ceil_div(reach, stride)
        seen = (slice((span.start - before) * stride, span.stop * stride + reach) for span in region[1:3])
        return region[0], *seen, slice(0, input_shape[2])

    def reference(self, maps: Maps, region: Region) -> Array:
        # The least change in rounding moves an int8 graph's results by whole steps, so it is only run again.
        return self.compute(maps, region, plainly=self.graph.precision != "int8").astype(np.float64)

    def compute(self, maps: Maps, region: Region, *, plainly: bool = False) -> Array:
        # The graph pads every layer at an image's edges, which is not the same as padding the image.
        source = overlap(self.source_region(region, maps.shape[1:]), whole(maps.shape))
        first_cells = (span.start // self.stride for span in source[1:3])
        wanted = within(region[1:3], tuple(slice(first, None) for first in first_cells))
        images, out = maps.read(source), np.empty(shape_of(region), np.float32)
        for batch in spans(len(images), self.graph.batch_size(self.size or images.shape[1:3])):
            out[batch] = self._maps_of(images[batch], maps.scale, plainly)[:, *wanted, region[3]]
        if not np.isfinite(out).all():
            raise SettingError(f"{self.graph.name} gives NaN or infinite values; check its `mean` and `deviation`")
        return out

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        return _NetworkLayer(self, task)

    def require_channels(self, n_channels: int) -> None:
        if self.bands:
            self._bands_of(n_channels)

    def first_centre(self) -> tuple[float, float]:
        return (0, 0) if self.slides else super().first_centre()

    def digests(self) -> Iterator[str]:
        yield self.graph.digest

    def describe(self) -> str:
        graph = self.graph
        layers = f"{graph.name} ({graph.digest[:8]}) in {graph.precision}: {', '.join(x.name for x in graph.outputs)}"
        size = f" at {describe(self.size)}" if self.size else ""
        if self.bands and self.bands != plain_bands(self.bands.n_bands, graph.n_bands):
            return f"{layers}{size}, on {self.bands.describe()}"
        return layers + size

    def _bands_of(self, n_bands: int) -> Bands:
        bands = self.bands or plain_bands(n_bands, self.graph.n_bands, self.picks)
        if bands is None or bands.n_bands != n_bands:
            expected = self.bands.n_bands if self.bands else self.graph.n_bands
            raise SettingError(
                f"the network is set for {expected} bands, and the images have {n_bands}; "
                "load the features again, with these `images`"
            )
        return bands

    def _maps_of(self, images: Array, scale: float, plainly: bool) -> Array:
        planes = self._bands_of(images.shape[3]).planes(images, scale)
        if self.size and self.size != planes.shape[2:]:
            planes = np.array([[_resized(plane, self.size) for plane in image] for image in planes])
        mean, deviation = np.array([self.mean, self.deviation], np.float32)[..., None, None]
        passes = np.split(planes, planes.shape[1] // self.graph.n_bands, axis=1)
        results = (self.graph.run((bands - mean) / deviation, plainly=plainly) for bands in passes)
        return np.concatenate([joined(self.graph.outputs, layers) for layers in results], axis=3)


class _NetworkLayer(Layer):
    library_bytes = _RUNTIME_BYTES

    def __init__(self, network: Network, task: Task) -> None:
        super().__init__((network,), task)
        self._network, self._graph = network, network.graph
        self._n_passes = self.output_shape[2] // sum(output.channels for output in network.graph.outputs)
        self._size = network.size or (task.input_shape[0], task.input_shape[1])
        self._n_pixels = math.prod(self._size)
        if not network.slides:
            self.chunks = self._graph.batch_size(self._size), *self.output_shape

    @property
    def values_an_image(self) -> float:
        """Scaled so that a block takes a few tenths of a second, and threads finish together."""
        n_bytes = self._n_passes * self._n_pixels * self._graph.pixel_bytes
        # Half a block at most, or each part of an image would run the network on all of it.
        return n_bytes / 2 if self._network.slides else min(2 * n_bytes, BLOCK_VALUES / 2)

    @property
    def plain_products(self) -> float:
        """As though each cell were an image, since a cell costs a whole run or a wide window."""
        one_cell = self.largest_read((1, 1, 1, 1), Source((), 0))
        n_pixels = math.prod(one_cell[1:3]) if self._network.slides else self._n_pixels
        return 30 * self._graph.pixel_bytes * self._n_passes * n_pixels * math.prod(self.output_shape[:2])

    def compute(self, maps: Maps, region: Region) -> Array:
        return self._network.compute(maps, region).astype(self.task.dtype, copy=False)

    def memory(self, block: Shape, source: Source) -> Memory:
        """The graph is held as it was read, as it was parsed, and packed for the kernels."""
        graph, read = self._graph, self.largest_read(block, source)
        size = (read[1], read[2]) if self._network.slides else self._size
        n_pixels = math.prod(size)
        in_the_graph = graph.pixel_bytes * n_pixels + int(graph.pair_bytes * n_pixels**2)
        planes = 32 * self._n_passes * graph.n_bands * max(n_pixels, math.prod(read[1:3]))
        a_batch = graph.batch_size(size) * (in_the_graph + planes)
        return Memory(4 * graph.n_bytes, a_batch + 2 * source.itemsize * math.prod(read) + 16 * math.prod(block))


def _resized(plane: Array, size: Size) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BICUBIC))
