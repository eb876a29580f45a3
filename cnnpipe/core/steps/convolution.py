"""Convolution: a bank of filters at every position, computed in windows of bounded size.

Window shapes and the route follow from the shape of one image, so an image's maps never depend on
its neighbours.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnnpipe.core.budget import BLOCK_VALUES, NUMBA_BYTES, PLAIN_VALUES, Memory
from cnnpipe.core.buffers import aligned_empty, as_number
from cnnpipe.core.features import Features, FilterBank
from cnnpipe.core.kernels.routes import PACK, Route, choose_route
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import (
    Array,
    Region,
    Shape,
    Size,
    ceil_div,
    describe,
    even_step,
    fit_block,
    pieces,
    shape_of,
    whole,
    within,
)
from cnnpipe.core.settings import Padding
from cnnpipe.core.steps.pooling import Reduction
from cnnpipe.core.steps.step import Layer, Source, Step, Task
from cnnpipe.core.steps.totals import SHORT_SUM, Cells, Totals
from cnnpipe.errors import CnnpipeError, SettingError

if TYPE_CHECKING:
    from cnnpipe.core.kernels.engine import Engine

_WINDOW_VALUES = 2**20  # The input values of one kernel call.
_WINDOW_POSITIONS = 2**17
_WINDOWS_A_READ = 4


@dataclass(frozen=True)
class Convolution(Step):
    bank: FilterBank
    padding: Padding = "valid"
    stride: Size = (1, 1)
    unfolded: Features | None = field(default=None, compare=False)  # If given, the reference folds nothing.

    @property
    def n_channels(self) -> int:
        return len(self.bank) * self.bank.activation.sides

    def _margin(self, patch_length: int) -> tuple[int, int]:
        total = {"valid": 0, "same": patch_length - 1, "full": 2 * (patch_length - 1)}[self.padding]
        return total // 2, total - total // 2

    def output_size(self, size: Shape) -> Size:
        rows, columns = (
            (length + sum(self._margin(patch)) - patch) // stride + 1
            for length, patch, stride in zip(size[:2], self.bank.patch, self.stride, strict=True)
        )
        if min(rows, columns) < 1:
            raise SettingError(
                f"the {describe(self.bank.patch)} patch is larger than the {describe(size[:2])} images; "
                "use larger images, smaller features or `padding` same"
            )
        return rows, columns

    def require_channels(self, n_channels: int) -> None:
        if n_channels != self.bank.n_channels:
            raise CnnpipeError(
                f"the features are for {self.bank.n_channels} channels and the maps have {n_channels}; "
                "use features learned from maps like these"
            )

    def output_shape(self, input_shape: Shape) -> Shape:
        return *self.output_size(input_shape), self.n_channels

    def source_region(self, region: Region, input_shape: Shape = ()) -> Region:
        spans = []
        for span, patch, stride in zip(region[1:3], self.bank.patch, self.stride, strict=True):
            before = self._margin(patch)[0]
            spans.append(slice(span.start * stride - before, (span.stop - 1) * stride + patch - before))
        return region[0], *spans, slice(0, self.bank.n_channels)

    def plain_patches(
        self, pixels: Array, scale: float, window: Region, images: Iterable[int]
    ) -> Iterator[tuple[Region, Array]]:
        """Pieces of a window, each with its flattened float64 patches. `pixels` holds the window's source region.

        A piece is part of one image, since a matrix product's rounding depends on its shape.
        """
        source = self.source_region(window)
        _, rows, columns = shape_of(window)
        steps = fit_block((rows, columns), PLAIN_VALUES // (self.bank.filters[0].size + 2 * len(self.bank)))
        for image in (window[0].start + index for index in images):
            for piece in pieces((slice(image, image + 1), *window[1:]), steps):
                part = pixels[within(self.source_region(piece), source)]
                views = sliding_window_view(part, self.bank.filters.shape[1:], axis=(1, 2, 3))
                patches = np.multiply(
                    views[:, :: self.stride[0], :: self.stride[1]], scale, dtype=np.float64, order="C"
                )
                yield piece, patches.reshape(math.prod(shape_of(piece)), -1)

    def reference(self, maps: Maps, region: Region) -> Array:
        respond = self.unfolded.feed_forward if self.unfolded else self.bank.respond
        out, window = np.empty(shape_of(region)), region[:3]
        pixels = maps.read_padded(self.source_region(region))
        for piece, patches in self.plain_patches(pixels, maps.scale, window, range(len(out))):
            out[within(piece, window)] = respond(patches)[:, region[3]].reshape(*shape_of(piece), -1)
        return out

    def absorbs(self, following: Step) -> bool:
        return isinstance(following, Reduction)

    def layer(self, task: Task, absorbed: Step | None = None) -> Layer:
        assert absorbed is None or isinstance(absorbed, Reduction)
        return ConvolutionLayer(self, absorbed, task)

    def placed(self, padding: Padding, stride: Size) -> Step:
        return replace(self, padding=padding, stride=stride)

    def first_centre(self) -> tuple[float, float]:
        row, column = ((length - 1) / 2 - self._margin(length)[0] for length in self.bank.patch)
        return row, column

    def digests(self) -> Iterator[str]:
        yield self.bank.digest

    def describe(self) -> str:
        bank = self.bank
        return (
            f"{len(bank)} {bank.activation.name} features of {describe(bank.patch)} ({bank.digest[:8]}), "
            f"{self.padding} padding, stride {describe(self.stride)}"
        )


class ConvolutionLayer(Layer):
    """A convolution, and any pooling of it. float64 takes the plain NumPy route, and float32 the kernels."""

    def __init__(self, convolution: Convolution, reduction: Reduction | None, task: Task) -> None:
        super().__init__((convolution, reduction) if reduction else (convolution,), task)
        self._convolution, self._reduction, bank = convolution, reduction, convolution.bank
        self._size = convolution.output_size(task.input_shape)
        self._outputs_a_feature = bank.activation.sides * (reduction.outputs_a_channel(self._size) if reduction else 1)
        batch = _automatic_batch(len(bank), math.prod(self._size)) if task.batch == "auto" else task.batch
        self._batch = min(len(bank), batch or len(bank))
        self._mixes_channels = bool(reduction and reduction.mixes_channels)
        if not self._mixes_channels:
            self.block_channels = self._batch * self._outputs_a_feature

        capacity = min(_WINDOW_POSITIONS, _WINDOW_VALUES // (bank.n_channels * math.prod(convolution.stride)))
        # Edges that no pooling region reaches are never computed, so the route need not cover them.
        rows, columns = shape_of(self._positions(whole((1, *self.output_shape))))[1:]
        self.window = fit_block((even_step(rows, SHORT_SUM), columns), capacity)
        self.route: Route | None = None
        if task.dtype != "float64":
            direct = Route(self.window[1:], bank.patch, convolution.stride, bank.n_channels)
            self.route = choose_route(direct, len(bank), self._batch, task.is_one_of_many)
            self.library_bytes = NUMBA_BYTES
        self._engines: dict[int, Engine] = {}
        self._lock = threading.Lock()

    @property
    def values_an_image(self) -> float:
        return math.prod(self._size) * self._batch * self._convolution.bank.activation.sides

    @property
    def plain_products(self) -> float:
        """An activation counts as a hundred multiplications."""
        return math.prod(self._size) * (self._convolution.bank.filters.size + 100 * self._convolution.n_channels)

    def compute(self, maps: Maps, region: Region) -> Array:
        first, last = (channel // self._outputs_a_feature for channel in (region[3].start, region[3].stop))
        bank = self._convolution.bank if self._mixes_channels else self._convolution.bank[first:last]
        totals, positions = self._start(region), self._positions(region)
        with np.errstate(over="ignore"):
            for window, raw in self._windows(maps, positions):
                undone = (
                    self._engine(first, bank).run(raw, maps.scale, totals, window) if self.route else range(len(raw))
                )
                for piece, patches in self._convolution.plain_patches(raw, maps.scale, window, undone):
                    values = bank.respond(patches).reshape(*shape_of(piece), -1)
                    for part in totals:
                        part.add(values, piece)
            return self._reduction.result(totals) if self._reduction else totals[0].out

    def _positions(self, region: Region) -> Region:
        """Those that a region's values come from."""
        convolved = *self._size, self._convolution.n_channels
        return (self._reduction.source_region(region, convolved) if self._reduction else region)[:3]

    def _start(self, region: Region) -> list[Totals]:
        """Where a region's values gather."""
        if self._reduction:
            return self._reduction.start(region, self._size, self.task.dtype)
        rows, columns = (Cells.each(length).select(span) for length, span in zip(self._size, region[1:3], strict=True))
        return [Totals(None, region[0], rows, columns, aligned_empty(shape_of(region), self.task.dtype))]

    def _images_a_read(self, chunks: Shape | None) -> int:
        """Windows that lie in one chunk share a read of it, up to a bound on memory."""
        return min(max(self.window[0], chunks[0] if chunks else 0), _WINDOWS_A_READ * self.window[0])

    def _windows(self, maps: Maps, positions: Region) -> Iterator[tuple[Region, Array]]:
        """Each window, with the input values that it depends on."""
        for part in pieces(positions, (self._images_a_read(maps.chunks), *self.window[1:])):
            stored = maps.read_padded(self._convolution.source_region(part))
            for window in pieces(part, self.window):
                yield window, as_number(stored[within(window, part)[0]])

    def _engine(self, first_feature: int, bank: FilterBank) -> Engine:
        from cnnpipe.core.kernels.engine import Engine

        assert self.route
        with self._lock:
            if first_feature not in self._engines:
                self._engines[first_feature] = Engine(bank, self.route)
            return self._engines[first_feature]

    def largest_read(self, block: Shape, source: Source) -> Shape:
        _, *read = shape_of(self._convolution.source_region(whole(self.window)))
        return min(block[0], self._images_a_read(source.chunks)), *read

    def memory(self, block: Shape, source: Source) -> Memory:
        bank, n_images = self._convolution.bank, min(self.window[0], block[0])
        n_read, *read = self.largest_read(block, source)
        fixed = 5 * bank.filters.nbytes
        # The values, their stored or padded form, and the temporaries of pooling.
        per_block = math.prod(block) * np.dtype(self.task.dtype).itemsize * (4 if self._reduction else 2)
        per_block += math.prod(read) * (3 * source.itemsize * n_read + 8 * n_images)
        per_block += 32 * max(PLAIN_VALUES, bank.filters[0].size)
        if route := self.route:
            n_packs = ceil_div(len(bank), self._batch) * ceil_div(self._batch, PACK)
            fixed += (n_packs + 4) * route.filter_values * 4 * PACK
            per_block += route.scratch_bytes(n_images)
        return Memory(fixed, per_block)


def _automatic_batch(n_features: int, n_positions: int) -> int:
    """All features at once, so that each image is transformed once; fewer for very large images."""
    return n_features if n_features * n_positions <= 4 * BLOCK_VALUES else min(n_features, 4 * PACK)
