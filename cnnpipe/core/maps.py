"""Images, and everything computed from them, as values that are read a region at a time."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.regions import Array, Region, Shape, overlap, shape_of, whole, within


@dataclass(frozen=True)
class Maps:
    """Values (image, row, column, channel). They may be in memory, on disk, or computed as they are read."""

    shape: Shape
    read: Callable[[Region], Array]
    scale: float = 1.0  # What stored values are multiplied by.
    chunks: Shape | None = None  # The regions that are cheapest to read.
    derived: dict[Hashable, Maps] | None = None  # What has been made from shared maps.

    @classmethod
    def of(cls, values: Array, scale: float = 1.0) -> Maps:
        return cls(values.shape, values.__getitem__, scale)

    @classmethod
    def shared(cls, values: Array, scale: float = 1.0) -> Maps:
        """A few images that several recipes start from. The steps that those have in common run once."""
        return cls(values.shape, values.__getitem__, scale, derived={})

    def derive(self, how: Hashable, lazy: Maps) -> Maps:
        """`lazy`, which `how` makes from these maps. If these are shared, it is computed whole and kept."""
        if self.derived is None:
            return lazy
        if how not in self.derived:
            self.derived[how] = Maps.shared(lazy.read_all(), lazy.scale)
        return self.derived[how]

    def read_all(self) -> Array:
        return self.read(whole(self.shape))

    def read_exact(self, region: Region) -> Array:
        """Scaled, in float64."""
        values: Array = np.multiply(self.read_padded(region), self.scale, dtype=np.float64)
        return values

    def read_padded(self, region: Region) -> Array:
        """Read a region that may reach past the images' edges, where the values are zero."""
        inside = overlap(region, whole(self.shape))
        if inside == region:
            return self.read(region)
        values = self.read(inside)
        padded = np.zeros(shape_of(region), values.dtype)
        padded[within(inside, region)] = values
        return padded


def value_names(shape: Shape) -> Iterator[str]:
    """For the values of one image's maps, flattened."""
    return (f"r{row}_c{column}_f{channel}" for row, column, channel in np.ndindex(shape))
