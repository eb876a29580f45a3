"""Computes any block of convolved or pooled maps, in windows of bounded size.

Window shapes and the route follow from the shape of one image, so an image's maps never depend on
its neighbours.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cnnpipe.core.buffers import aligned_empty, as_number, as_stored
from cnnpipe.core.features import FilterBank
from cnnpipe.core.kernels.routes import Route, choose_route
from cnnpipe.core.regions import (
    Array,
    Region,
    Shape,
    even_step,
    fit_block,
    grid_cells,
    overlap,
    pieces,
    shape_of,
    whole,
    within,
)
from cnnpipe.core.steps.convolution import Convolution, Maps
from cnnpipe.core.steps.pooling import SHORT_SUM, Cells, Pooling, Totals

if TYPE_CHECKING:
    from cnnpipe.core.kernels.engine import Engine

Step: TypeAlias = Convolution | Pooling

_WINDOW_VALUES = 2**20  # The input values of one kernel call.
_WINDOW_POSITIONS = 2**17
_WINDOWS_A_READ = 4
PLAIN_VALUES = 2**19  # The patch and feature values of one NumPy call.


class Layer:
    """A convolution, a pooling or both, on images of one shape. Threads may share it.

    `batch` is the number of features in a block, or of channels when only pooling. float64 takes
    the plain NumPy route; float32 and float16 take the kernels.
    """

    def __init__(
        self,
        input_shape: Shape,
        convolution: Convolution | None,
        pooling: Pooling | None,
        dtype: DTypeLike = np.float32,
        batch: int | None = None,
    ) -> None:
        rows, columns, n_channels = input_shape
        self.convolution, self.pooling, self.dtype = convolution, pooling, np.dtype(dtype)
        self.size = convolution.output_size((rows, columns)) if convolution else (rows, columns)
        self.cells = pooling.cells(self.size) if pooling else (Cells.each(self.size[0]), Cells.each(self.size[1]))
        self._sides = convolution.bank.activation.sides if convolution else 1
        n_outputs = convolution.n_channels if convolution else n_channels
        self.output_shape = len(self.cells[0].starts), len(self.cells[1].starts), n_outputs
        self.block_channels = min(n_outputs, batch * self._sides) if batch else n_outputs

        values_a_position = n_channels * math.prod(convolution.stride) if convolution else n_channels
        capacity = min(_WINDOW_POSITIONS, _WINDOW_VALUES // values_a_position)
        self.window = fit_block((even_step(self.size[0], SHORT_SUM), self.size[1]), capacity)
        self.route: Route | None = None
        if convolution and self.dtype != np.float64:
            direct = Route(self.window[1:], convolution.bank.patch, convolution.stride, n_channels)
            self.route = choose_route(direct, len(convolution.bank), self.block_channels // self._sides)
        self._engines: dict[int, Engine] = {}
        self._lock = threading.Lock()

    def apply(self, maps: Maps) -> Array:
        """The whole output at once, for a layer made without `batch`."""
        return self.compute(maps, whole((maps.shape[0], *self.output_shape)))

    def compute(self, maps: Maps, region: Region) -> Array:
        """The output in a region (images, rows, columns, channels) that spans one batch of channels."""
        out = aligned_empty(shape_of(region), np.result_type(self.dtype, np.float32))
        cells = self.cells[0].select(region[1]), self.cells[1].select(region[2])
        totals = Totals(self.pooling, region[0], *cells, out)
        with np.errstate(over="ignore"):
            if self.convolution:
                self._convolve(maps, region[3], totals)
                totals.finish()
            else:
                for chunk in grid_cells(totals.positions, (maps.chunks or self.window)[:3]):
                    window = overlap(chunk, totals.positions)
                    totals.add(as_number(maps.read((*window, region[3]))), window)
                totals.finish(maps.scale)
        return as_stored(out, self.dtype)

    def _convolve(self, maps: Maps, channels: slice, totals: Totals) -> None:
        assert self.convolution
        first = channels.start // self._sides
        bank = self.convolution.bank[first : channels.stop // self._sides]
        for window, raw in self._windows(maps, totals.positions):
            source = self.convolution.source_region(window)
            undone = self._engine(first, bank).run(raw, maps.scale, totals, window) if self.route else range(len(raw))
            for piece in _plain_pieces(window, undone, bank):
                pixels = raw[within(self.convolution.source_region(piece), source)]
                patches = self.convolution.cut_patches(pixels, maps.scale)
                values = bank.respond(patches.reshape(-1, patches.shape[-1]))
                totals.add(values.reshape(*patches.shape[:3], -1), piece)

    def images_a_read(self, input_chunks: Shape | None) -> int:
        """Windows that lie in one chunk share a read of it, up to a bound on memory."""
        return min(max(self.window[0], input_chunks[0] if input_chunks else 0), _WINDOWS_A_READ * self.window[0])

    def _windows(self, maps: Maps, positions: Region) -> Iterator[tuple[Region, Array]]:
        """Each window, with the input values that it depends on."""
        assert self.convolution
        for part in pieces(positions, (self.images_a_read(maps.chunks), *self.window[1:])):
            stored = maps.read_padded(self.convolution.source_region(part))
            for window in pieces(part, self.window):
                yield window, as_number(stored[within(window, part)[0]])

    def _engine(self, first_feature: int, bank: FilterBank) -> "Engine":
        from cnnpipe.core.kernels.engine import Engine

        assert self.route
        with self._lock:
            if first_feature not in self._engines:
                self._engines[first_feature] = Engine(bank, self.route)
            return self._engines[first_feature]


def layers(input_shape: Shape, steps: Sequence[Step], dtype: DTypeLike) -> list[Layer]:
    """The steps in turn, with each pooling fused into a convolution just before it."""
    if not steps:
        return []
    convolution = steps[0] if isinstance(steps[0], Convolution) else None
    rest = steps[1:] if convolution else steps
    pooling = rest[0] if rest and isinstance(rest[0], Pooling) else None
    first = Layer(input_shape, convolution, pooling, dtype)
    return [first, *layers(first.output_shape, rest[1:] if pooling else rest, dtype)]


def _plain_pieces(window: Region, images: range | list[int], bank: FilterBank) -> Iterator[Region]:
    """Pieces of one image each, since a matrix product's rounding depends on its shape."""
    _, rows, columns = shape_of(window)
    steps = fit_block((rows, columns), PLAIN_VALUES // (bank.filters[0].size + 2 * len(bank)))
    for index in images:
        image = window[0].start + index
        yield from pieces((slice(image, image + 1), *window[1:]), steps)
