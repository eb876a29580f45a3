"""Tries a network's input sizes, layers and poolings on a sample of the training images, in memory.

One pass at each size serves every set of layers and every pooling.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.budget import reading_memory
from cnnpipe.core.linear.search import Trial
from cnnpipe.core.networks.bands import sample_pieces, telling_bands
from cnnpipe.core.regions import Array, Shape, Size, describe, whole
from cnnpipe.core.settings import NetworkSettings, Precision
from cnnpipe.core.steps.network import Network
from cnnpipe.core.steps.step import Source, Task, raised
from cnnpipe.errors import CnnpipeError
from cnnpipe.pipeline.pretrained import PretrainedNetwork
from cnnpipe.pipeline.search.judge import Judge, first_clear_best
from cnnpipe.running.progress import log
from cnnpipe.running.threads import map_on_threads
from cnnpipe.store.maps import MapsArtifact

AREAS = 0.5, 1, 2, 4  # Of the usual size. Each doubles the time.
_MOST_PASSES = 2
_LEAD = 0.07  # The share by which another size must lower the loss. On a sample, less is often noise.
_STILL_GAINING = 0.25  # After such a gain the next size is tried, even if the images hold no more detail.


class NetworkChoice(NamedTuple):
    size: Size | None  # None is the images' own.
    layer_set: str
    op: str
    power: float
    bands: tuple[int, ...] | None  # Counted from 1.
    score: float


class NetworkProbe:
    def __init__(
        self,
        pretrained: PretrainedNetwork,
        precision: Precision,
        images: MapsArtifact,
        judge: Judge,
        n_threads: int,
        memory: int,
    ) -> None:
        self._architecture, self._images, self._judge = pretrained.architecture, images, judge
        self._n_threads, self._memory = n_threads, memory
        self._bands = self._bands_to_show()
        layers = tuple(itertools.chain(*self._architecture.habits.layer_sets.values()))
        network = images.fitted(pretrained.step(NetworkSettings(layers, precision=precision, bands=self._bands)))
        assert isinstance(network, Network)
        self._network = network

    def choose(self, keeps_size: bool) -> NetworkChoice:
        """The usual size, unless the smaller one is clearly better, or each larger one in turn is."""
        if keeps_size or self._architecture.size:
            return self._try(self._architecture.size)[0]
        small, usual, *larger = map(self._size, AREAS)
        best, loss = self._try(usual)
        try:
            smaller, smaller_loss = self._try(small)
            if smaller_loss <= (1 - _LEAD) * loss:
                return smaller
            gain = 1 - loss / smaller_loss
            for size in larger:
                has_detail = math.prod(self._images.image_shape[:2]) >= 0.8 * math.prod(size)
                if best.score == 1 or not (has_detail or gain >= _STILL_GAINING):
                    break
                candidate, larger_loss = self._try(size)
                if (gain := 1 - larger_loss / loss) < _LEAD:
                    break
                best, loss = candidate, larger_loss
        except CnnpipeError as error:  # Many ONNX files declare any size, and work at one.
            log.info(f"  Keeping {describe(best.size or ())}, since {error}")
        return best

    def _bands_to_show(self) -> tuple[int, ...] | None:
        """None if they all fit in one pass."""
        n_bands, a_pass = self._images.image_shape[2], self._architecture.n_bands
        if n_bands <= _MOST_PASSES * a_pass:
            return tuple(range(1, n_bands + 1)) if n_bands > a_pass else None
        sample = sample_pieces(self._images.data, np.flatnonzero(self._judge.chosen))
        return tuple(band + 1 for band in telling_bands(sample, _MOST_PASSES * a_pass))

    def _size(self, area: float) -> Size:
        """The images' shape at a multiple of the usual area, in whole cells."""
        rows, columns, _ = self._images.image_shape
        habits = self._architecture.habits
        n_cells = area * (habits.side / habits.cell_side) ** 2
        down = round(float(np.clip(math.sqrt(n_cells * rows / columns), 1, n_cells)))
        across = round(float(np.clip(math.sqrt(n_cells * columns / rows), 1, n_cells)))
        return down * habits.cell_side, across * habits.cell_side

    def _try(self, size: Size | None) -> tuple[NetworkChoice, float]:
        """The best layers and pooling at a size, and their loss."""
        network = replace(self._network, size=size)
        shape = network.output_shape(self._images.image_shape)
        means, maxima = self._pooled(network, shape)
        # A convolutional network's rectified values are skewed, and a root evens them out.
        power = 0.5 if network.graph.has_windows else 1.0
        poolings = {"mean": [means]} | ({"mean,max": [means, maxima]} if math.prod(shape[:2]) > 1 else {})

        def attempt(candidate: tuple[str, str]) -> Trial:
            op, layer_set = candidate
            columns = np.fromiter(self._channels_of(layer_set, shape[2]), int)
            rows = raised(np.hstack([values[:, columns] for values in poolings[op]]), power)
            where = describe(size or self._images.image_shape[:2])
            return self._judge(rows, f"{where}, {layer_set} layers, {op.replace(',', ' and ')}")

        candidates = itertools.product(poolings, self._architecture.habits.layer_sets)
        (op, layer_set), trial = first_clear_best(candidates, attempt)
        return NetworkChoice(size, layer_set, op, power, self._bands, trial.score), trial.loss

    def _pooled(self, network: Network, shape: Shape) -> tuple[Array, Array]:
        """Each sampled image's mean and maximum of every channel."""

        def pool(index: int) -> tuple[Array, Array]:
            maps = network.compute(self._images.data, (slice(index, index + 1), *whole(shape)))
            return maps.mean(axis=(0, 1, 2)), maps.max(axis=(0, 1, 2))

        indices = np.flatnonzero(self._judge.chosen).tolist()
        source = Source(self._images.chunking.chunks, self._images.chunking.numpy_dtype.itemsize)
        needs = network.layer(Task(self._images.image_shape)).memory((1, *shape), source)
        n_fitting = needs.plus(reading_memory(len(self._images), *source)).most_blocks(self._memory)
        results = map_on_threads(pool, indices, max(1, min(self._n_threads, n_fitting)))
        means, maxima = zip(*results, strict=True)
        return np.array(means), np.array(maxima)

    def _channels_of(self, layer_set: str, n_channels: int) -> Iterator[int]:
        wanted = self._architecture.habits.layer_sets[layer_set]
        a_pass = [output.name for output in self._network.graph.outputs for _ in range(output.channels)]
        return (channel for channel in range(n_channels) if a_pass[channel % len(a_pass)] in wanted)
