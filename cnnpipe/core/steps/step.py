"""What every step is, and the layer that runs one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cnnpipe.core.budget import Memory
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, Size, overlap, shape_of, whole
from cnnpipe.core.settings import Padding
from cnnpipe.errors import CnnpipeError, SettingError


@dataclass(frozen=True)
class Task:
    """What a step is asked to do. It follows from shapes and settings, never from values."""

    input_shape: Shape  # (row, column, channel)
    dtype: str = "float32"  # Or float64, which asks for plain NumPy.
    batch: int | Literal["auto"] | None = None  # The features, or else the channels, of a block. None is all.
    is_one_of_many: bool = False  # Other shapes will follow, so compiling a transform for this one may not pay.


class Source(NamedTuple):
    """How a layer's input is held."""

    chunks: Shape
    itemsize: int


class Step(ABC):
    """A way from maps to maps, as a frozen value. A subclass needs only the three abstract methods.

    A shape is one image's: (row, column, channel). A region is (images, rows, columns, channels).
    """

    power: float = 1.0  # What its last act raises each value's magnitude to.
    tolerance: float = 0.0  # How far its layer may be from its reference, if that is more than its dtype allows.

    @abstractmethod
    def output_shape(self, input_shape: Shape) -> Shape:
        """Raises CnnpipeError for an input that it cannot take."""

    @abstractmethod
    def reference(self, maps: Maps, region: Region) -> Array:
        """A region of the output, in plain float64 NumPy. `verify` holds the layer to it."""

    @abstractmethod
    def describe(self) -> str: ...

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        """The input that a region of the output depends on. It may reach past the edges."""
        return region[0], *whole(input_shape)

    def absorbs(self, following: Step) -> bool:
        """Whether its layer can do the next step too, so that the maps between them are never made."""
        return False

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        return Layer((self,), task)

    def require_channels(self, n_channels: int) -> None:  # noqa: B027 (most steps take any)
        """Raises CnnpipeError if these features are for other maps."""

    def fitted(self, images: Maps, training: Array, dtype: str) -> Step:
        """These features, with what they leave open settled on some `images`: those whose indices are `training`."""
        return self

    def placed(self, padding: Padding, stride: Size) -> Step:
        """These features, applied with that padding and stride."""
        if (padding, stride) != ("valid", (1, 1)):
            raise SettingError(f"`padding` and `stride` do not apply to {self.describe()}; drop them")
        return self

    def first_centre(self) -> tuple[float, float]:
        """The pixel (row, column) that its first cell is centred on, if each cell sees only a window."""
        raise CnnpipeError("it sees an image whole, so it cannot describe a scene's pixels; use filters or a ResNet")

    def digests(self) -> Iterator[str]:
        """The hashes of its weights, which say what its channels mean."""
        return iter(())


class Layer:
    """Steps made ready for one task. Threads may share it. This one runs a step's reference."""

    library_bytes = 0  # What the library that it computes with takes, once in a process.
    chunks: Shape | None = None  # The least regions of its output that are worth computing.

    def __init__(self, steps: tuple[Step, ...], task: Task) -> None:
        self.steps, self.task = steps, task
        self.output_shape = output_shape(steps, task.input_shape)
        self.block_channels = self.output_shape[2]

    @property
    def values_an_image(self) -> float:
        """What it computes on the way to one block's channels. Blocks are sized by it."""
        return 32 * max(math.prod(self.task.input_shape), math.prod(self.output_shape))  # NumPy is that much slower.

    @property
    def kept_values(self) -> int:
        """What it leaves in shared maps, for an image."""
        return math.prod(self.output_shape)

    @property
    def plain_products(self) -> float:
        """The multiplications that an image costs in plain NumPy."""
        return self.values_an_image

    def compute(self, maps: Maps, region: Region) -> Array:
        """The output in a region that spans one block's channels, in the task's dtype."""
        return self.steps[0].reference(maps, region).astype(self.task.dtype, copy=False)

    def largest_read(self, block: Shape, source: Source) -> Shape:
        """The most input that it asks for at once."""
        needed = self.steps[0].source_region(whole(block), self.task.input_shape)
        return shape_of(overlap(whole(shape_of(needed)), whole((block[0], *self.task.input_shape))))

    def memory(self, block: Shape, source: Source) -> Memory:
        """An upper bound, beyond its library and the chunks being read."""
        return Memory(0, 32 * (math.prod(self.largest_read(block, source)) + math.prod(block)))


def output_shape(steps: tuple[Step, ...], shape: Shape) -> Shape:
    for step in steps:
        shape = step.output_shape(shape)
    return shape


def raised(values: Array, power: float) -> Array:
    """Each value's magnitude to a power, in place."""
    if power == 1:
        return values
    if values.min() >= 0:
        values **= power
        return values
    return np.copysign(np.abs(values) ** power, values, out=values)
