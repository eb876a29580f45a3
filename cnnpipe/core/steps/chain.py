"""Steps in a row. Each layer reads from the one before as it needs to, so margins compose and nothing is stored."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cnnpipe.core import budget
from cnnpipe.core.budget import Memory
from cnnpipe.core.buffers import as_stored
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape
from cnnpipe.core.steps.step import Layer, Source, Step, Task


class Chain(Layer):
    """One step or more. Only the last layer works in batches, and only its output may be float16."""

    def __init__(self, steps: Sequence[Step], task: Task) -> None:
        super().__init__(tuple(steps), task)
        self.layers = list(_layers(list(steps), task))
        self.block_channels = self.layers[-1].block_channels
        self.library_bytes = self.libraries_for(task.dtype)

    def libraries_for(self, input_dtype: str) -> int:
        """The memory of the libraries that it loads. Numba converts float16."""
        converts = "float16" in (input_dtype, self.task.dtype)
        return sum({layer.library_bytes for layer in self.layers} | {converts * budget.NUMBA_BYTES})

    @property
    def values_an_image(self) -> float:
        return sum(layer.values_an_image for layer in self.layers)

    @property
    def plain_products(self) -> float:
        return sum(layer.plain_products for layer in self.layers)

    def compute(self, maps: Maps, region: Region) -> Array:
        *earlier, last = self.layers
        return as_stored(last.compute(functools.reduce(_output, earlier, maps), region), self.task.dtype)

    def over(self, maps: Maps) -> Maps:
        """The output, computed as it is read. For a chain without a batch."""
        return functools.reduce(_output, self.layers, maps)

    def block_shape(self, n_images: int) -> Shape:
        shape = n_images, *self.output_shape[:2], self.block_channels
        return budget.block_shape(shape, np.dtype(self.task.dtype).itemsize, self.values_an_image)

    def memory(self, block: Shape, source: Source) -> Memory:
        """What one layer reads at once is a block of the layer before."""
        total = Memory(0, 0)
        for position, layer in reversed(list(enumerate(self.layers))):
            computed = Source((block[0], *layer.task.input_shape), np.dtype(layer.task.dtype).itemsize)
            held = computed if position else source
            total, block = total.plus(layer.memory(block, held)), layer.largest_read(block, held)
        return total


def _layers(steps: list[Step], task: Task) -> Iterator[Layer]:
    task = replace(task, dtype="float64" if task.dtype == "float64" else "float32")
    while steps:
        step = steps.pop(0)
        absorbed = steps.pop(0) if steps and step.absorbs(steps[0]) else None
        layer = step.layer(replace(task, batch=None) if steps else task, absorbed)
        task = replace(task, input_shape=layer.output_shape)
        yield layer


def _output(maps: Maps, layer: Layer) -> Maps:
    def read(region: Region) -> Array:
        return layer.compute(maps, (*region[:3], slice(0, layer.output_shape[2])))[..., region[3]]

    return maps.derive(layer.steps, Maps((maps.shape[0], *layer.output_shape), read, chunks=layer.chunks))


def reference_maps(steps: Sequence[Step], maps: Maps) -> Maps:
    """The output of some steps by their references alone, computed as it is read."""
    for step in steps:
        maps = Maps((maps.shape[0], *step.output_shape(maps.shape[1:])), functools.partial(step.reference, maps))
    return maps
