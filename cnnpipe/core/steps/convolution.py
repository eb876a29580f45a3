"""Where a filter bank is applied on an image, and the plain NumPy way to apply it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnnpipe.core.features import FilterBank
from cnnpipe.core.regions import Array, Region, Shape, Size, describe, overlap, shape_of, whole, within
from cnnpipe.errors import CnnpipeError

Padding: TypeAlias = Literal["valid", "same", "full"]


@dataclass(frozen=True)
class Maps:
    """Values (image, row, column, channel) that can be read a region at a time."""

    shape: Shape
    read: Callable[[Region], Array]
    scale: float = 1.0  # What stored values are multiplied by.
    chunks: Shape | None = None  # The regions that are cheapest to read.

    @classmethod
    def of(cls, values: Array, scale: float = 1.0) -> "Maps":
        return cls(values.shape, values.__getitem__, scale)

    def read_padded(self, region: Region) -> Array:
        """Read a region that may reach past the images' edges, where the values are zero."""
        inside = overlap(region, whole(self.shape))
        if inside == region:
            return self.read(region)
        values = self.read(inside)
        padded = np.zeros(shape_of(region), values.dtype)
        padded[within(inside, region)] = values
        return padded


@dataclass(frozen=True)
class Convolution:
    bank: FilterBank
    padding: Padding = "valid"
    stride: Size = (1, 1)

    @property
    def n_channels(self) -> int:
        return len(self.bank) * self.bank.activation.sides

    def _margin(self, patch_length: int) -> tuple[int, int]:
        total = {"valid": 0, "same": patch_length - 1, "full": 2 * (patch_length - 1)}[self.padding]
        return total // 2, total - total // 2

    def output_size(self, size: Size) -> Size:
        rows, columns = (
            (length + sum(self._margin(patch)) - patch) // stride + 1
            for length, patch, stride in zip(size, self.bank.patch, self.stride, strict=True)
        )
        if min(rows, columns) < 1:
            raise CnnpipeError(
                f"the {describe(self.bank.patch)} patch is larger than the {describe(size)} images; "
                "use larger images, smaller features or --padding same"
            )
        return rows, columns

    def source_region(self, window: Region) -> Region:
        """The values that a window (images, rows, columns) of the output depends on."""
        spans = []
        for span, patch, stride in zip(window[1:], self.bank.patch, self.stride, strict=True):
            before = self._margin(patch)[0]
            spans.append(slice(span.start * stride - before, (span.stop - 1) * stride + patch - before))
        return window[0], *spans, slice(0, self.bank.n_channels)

    def cut_patches(self, pixels: Array, scale: float) -> Array:
        """Flattened float64 patches (image, row, column, patch) from the values of a source region."""
        views = sliding_window_view(pixels, self.bank.filters.shape[1:], axis=(1, 2, 3))
        views = views[:, :: self.stride[0], :: self.stride[1]]
        patches: Array = np.multiply(views, scale, dtype=np.float64, order="C")
        return patches.reshape(*views.shape[:3], -1)
