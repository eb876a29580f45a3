"""Computes any block of convolved or pooled maps, in windows of bounded size.

Three block functions share it: convolve, pool, and both in one pass. Window shapes and the route
follow from the shape of one image, so an image's maps never depend on its neighbours.
"""

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.convolution import Convolution, Maps
from cnnpipe.core.features import FilterBank
from cnnpipe.core.kernels.routes import GROUP, Route, choose_route
from cnnpipe.core.pooling import Cells, Pooling, Totals
from cnnpipe.core.regions import Array, Region, Shape, ceil_div, fit_block, shape_of, split, whole, within
from cnnpipe.errors import CnnpipeError

if TYPE_CHECKING:
    from cnnpipe.core.kernels.engine import Engine

_WINDOW_VALUES = 2**20  # The input values of one kernel call.
_WINDOW_POSITIONS = 2**17
_PLAIN_VALUES = 2**19  # The patch and feature values of one NumPy call.


class Layer:
    """A convolution, a pooling or both, on maps of one shape. Threads may share it.

    `batch` is the number of channels in a block: features when convolving, and of the input otherwise.
    float64 takes the plain NumPy route; the other types compute in float32.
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
        self.cells = pooling.cells(self.size) if pooling else tuple(_single_cells(n) for n in self.size)
        self._sides = convolution.bank.activation.sides if convolution else 1
        n_outputs = convolution.n_channels if convolution else n_channels
        self.output_shape = len(self.cells[0].starts), len(self.cells[1].starts), n_outputs
        self.block_channels = min(n_outputs, batch * self._sides) if batch else n_outputs
        self._engines: dict[int, Engine] = {}
        self._lock = threading.Lock()

        self.route: Route | None = None
        if convolution:
            bank, stride = convolution.bank, convolution.stride
            capacity = min(_WINDOW_POSITIONS, _WINDOW_VALUES // (n_channels * math.prod(stride)))
            self.window = fit_block(self.size, capacity)
            if self.dtype != np.float64:
                features = len(bank), self.block_channels // self._sides
                self.route = choose_route(self.window[1:], bank.patch, stride, n_channels, *features)
        else:
            self.window = fit_block(self.size, 4 * _WINDOW_VALUES // self.block_channels)

    def compute(self, maps: Maps, region: Region) -> Array:
        """The output in a region (images, rows, columns, channels) that spans one batch of channels."""
        out = aligned_empty(shape_of(region), np.result_type(self.dtype, np.float32))
        rows, columns = (cells.select(span) for cells, span in zip(self.cells, region[1:3], strict=True))
        totals = Totals(self.pooling, rows, columns, out) if self.pooling else None
        positions = slice(0, len(out)), rows.extent, columns.extent
        block = _images_from(maps, region[0].start)
        with np.errstate(over="ignore"):
            if self.convolution:
                self._convolve(block, positions, region[3], (rows, columns), out, totals)
            else:
                assert totals
                for window in split(positions, self.window):
                    totals.add(as_number(block.read((*window, region[3]))), window)
            if totals:
                totals.finish(1.0 if self.convolution else maps.scale)
        return _as_stored(out, self.dtype)

    def _convolve(
        self,
        maps: Maps,
        positions: Region,
        channels: slice,
        cells: tuple[Cells, Cells],
        out: Array,
        totals: Totals | None,
    ) -> None:
        assert self.convolution
        features = slice(channels.start // self._sides, channels.stop // self._sides)
        bank = self.convolution.bank[features]

        def deliver(values: Array, window: Region) -> None:
            if totals:
                totals.add(values, window)
            else:
                out[within(window, positions)] = values

        for window in split(positions, self.window):
            raw = as_number(maps.read_padded(self.convolution.source_region(window)))
            undone = range(len(raw))
            if self.route:
                from cnnpipe.core.kernels.engine import make_sink

                sink = make_sink(out, self.pooling.op if self.pooling else None, *cells, window)
                undone = self._engine(features.start, bank).run(raw, maps.scale, sink).tolist()
                if totals:
                    totals.carry(window[0])
            for index in undone:
                image = window[0].start + index
                single = slice(image, image + 1), *window[1:]
                self._convolve_plainly(raw[index : index + 1], maps.scale, single, bank, deliver)

    def _convolve_plainly(
        self, raw: Array, scale: float, window: Region, bank: FilterBank, deliver: Callable[[Array, Region], None]
    ) -> None:
        assert self.convolution
        source = self.convolution.source_region
        _, rows, columns = shape_of(window)
        capacity = _PLAIN_VALUES // (bank.filters[0].size + len(bank) * self._sides)
        for piece in split(window, fit_block((rows, columns), capacity)):
            patches = self.convolution.cut_patches(raw[within(source(piece), source(window))], scale)
            values = bank.respond(patches.reshape(-1, patches.shape[-1]))
            deliver(values.reshape(*patches.shape[:3], -1), piece)

    def _engine(self, first_feature: int, bank: FilterBank) -> "Engine":
        from cnnpipe.core.kernels.engine import Engine

        assert self.route
        with self._lock:
            if first_feature not in self._engines:
                self._engines[first_feature] = Engine(bank, self.route)
            return self._engines[first_feature]

    def apply(self, maps: Maps) -> Array:
        """The whole output at once, for a layer made without `batch`."""
        return self.compute(maps, whole((maps.shape[0], *self.output_shape)))


def _single_cells(length: int) -> Cells:
    return Cells(np.arange(length), np.arange(1, length + 1))


def _images_from(maps: Maps, first: int) -> Maps:
    def read(region: Region) -> Array:
        return maps.read((slice(region[0].start + first, region[0].stop + first), *region[1:]))

    return Maps((maps.shape[0] - first, *maps.shape[1:]), read, maps.scale)


def as_number(values: Array) -> Array:
    """float16 is for storage only."""
    if values.dtype != np.float16:
        return values
    from cnnpipe.core.kernels.halves import widen

    return widen(values)


def _as_stored(values: Array, dtype: np.dtype[np.floating]) -> Array:
    if dtype != np.float16:
        return values
    from cnnpipe.core.kernels.halves import narrow

    halves = aligned_empty(values.shape, dtype)
    if not narrow(values, halves):
        raise CnnpipeError("a value is too large for float16 (65,504); use --dtype float32")
    return halves
