"""Features for every pixel of a scene: shrink it, apply the features, smooth them, and enlarge them again.

The scene continues past its edges as its mirror image, and the cells lie on one grid from its first pixel. So a
pixel's values are the same in whatever window they are computed.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnnpipe.core.budget import Memory
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, ceil_div, shape_of, spans, whole
from cnnpipe.core.scenes import enlarged_region, mirrored, neighbourhoods, reading_side, shrinking
from cnnpipe.core.steps.chain import Chain, reference_maps
from cnnpipe.core.steps.invariance import VIEWS
from cnnpipe.core.steps.projection import Projection
from cnnpipe.core.steps.step import Layer, Source, Step, Task, output_shape

_ONE = slice(0, 1)
_ANY_SIDE = 1024
_BATCH_VALUES = 2**20


class Taps(NamedTuple):
    """Along one axis, each pixel is a weighted sum of a run of cells."""

    firsts: Array
    fractions: Array  # How far past its first cell each run starts.
    weights: Array  # (pixel, cell of its run)

    @property
    def cells(self) -> slice:
        return slice(int(self.firsts.min()), int(self.firsts.max()) + self.weights.shape[1])

    def matrix(self) -> Array:
        """(pixel, cell), over `cells`."""
        matrix = np.zeros((len(self.firsts), self.cells.stop - self.cells.start))
        columns = self.firsts[:, None] - self.cells.start + np.arange(self.weights.shape[1])
        np.put_along_axis(matrix, columns, self.weights, axis=1)
        return matrix


@dataclass(frozen=True)
class Pixelwise(Step):
    """`steps` are features that see a window at each cell, and perhaps a projection of them."""

    steps: tuple[Step, ...]
    scale: int = 1  # The side of the squares that are averaged first.
    smoothing: int = 1  # The side of the squares of cells that are averaged after.

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return max(step.tolerance for step in self.steps)

    def projected(self, weights: Array) -> Pixelwise:
        """Smoothing and enlarging are linear, so a linear model can come before them."""
        return replace(self, steps=(*self.steps, Projection(weights)))

    def output_shape(self, input_shape: Shape) -> Shape:
        return *input_shape[:2], output_shape(self.steps, (_ANY_SIDE, _ANY_SIDE, input_shape[2]))[2]

    def shrunk_source(self, rows: slice, columns: slice, n_bands: int) -> Region:
        """The pixels of the shrunk scene that some cells depend on."""
        cells = _ONE, rows, columns, slice(0, n_bands)
        return self.steps[0].source_region(cells, (_ANY_SIDE, _ANY_SIDE, n_bands)) if self.steps else cells

    @functools.cached_property
    def stride(self) -> int:
        first, second = (self.shrunk_source(cell, cell, 1)[1] for cell in (_ONE, slice(1, 2)))
        return int(second.start - first.start)

    def in_source(self, source: Shape, size: Shape) -> Region:
        """Where the cells lie, `size` of them, in what the steps make of their source (image, row, column, band)."""
        before = (-span.start // self.stride for span in self.shrunk_source(_ONE, _ONE, 1)[1:3])
        cells = (slice(start, start + length) for start, length in zip(before, size, strict=True))
        return slice(0, source[0]), *cells, slice(0, self.output_shape(source[1:])[2])

    @property
    def centre(self) -> tuple[float, float]:
        return self.steps[0].first_centre() if self.steps else (0, 0)

    def taps(self, pixels: Array, axis: int) -> Taps:
        """A mean of `smoothing` cells, interpolated between the two nearest places."""
        in_shrunk_scene = (pixels + 0.5) / self.scale - 0.5
        starts = (in_shrunk_scene - self.centre[axis]) / self.stride - (self.smoothing - 1) / 2
        firsts = np.floor(starts).astype(np.intp)
        fractions = starts - firsts
        is_on_cells = self.scale * self.stride == 1 and all(
            (centre + (self.smoothing - 1) / 2) % 1 == 0 for centre in self.centre
        )
        weights = np.ones((len(pixels), self.smoothing + (not is_on_cells)))
        if not is_on_cells:
            weights[:, 0], weights[:, -1] = 1 - fractions, fractions
        return Taps(firsts, fractions, weights / self.smoothing)

    def taps_of(self, region: Region) -> tuple[Taps, Taps]:
        rows, columns = (self.taps(np.arange(span.start, span.stop), axis) for axis, span in enumerate(region[1:3]))
        return rows, columns

    def shrunk_region(self, region: Region, input_shape: Shape) -> Region:
        """The pixels of the shrunk scene that a region of the output depends on."""
        ends = (np.array([span.start, span.stop - 1]) for span in region[1:3])
        rows, columns = (self.taps(pixels, axis) for axis, pixels in enumerate(ends))
        return region[0], *self.shrunk_source(rows.cells, columns.cells, input_shape[2])[1:]

    def source_region(self, region: Region, input_shape: Shape) -> Region:
        return enlarged_region(self.shrunk_region(region, input_shape), self.scale)

    def reference(self, maps: Maps, region: Region) -> Array:
        rows, columns = (taps.matrix() for taps in self.taps_of(region))
        pixels = mirrored(maps).read(self.source_region(region, maps.shape[1:])) * np.float64(maps.scale)
        n_images, _, n_columns, n_bands = pixels.shape
        squares = pixels.reshape(n_images, -1, self.scale, n_columns // self.scale, self.scale, n_bands)
        source = Maps.of(squares.mean(axis=(2, 4)))
        cells = reference_maps(self.steps, source).read(self.in_source(source.shape, (rows.shape[1], columns.shape[1])))
        return np.asarray(np.einsum("yr,nrcf,xc->nyxf", rows, cells[..., region[3]], columns, optimize=True))

    def layer(self, task: Task, absorbed: Step | None = None) -> PixelwiseLayer:
        return PixelwiseLayer(self, task)

    def digests(self) -> Iterator[str]:
        return (digest for step in self.steps for digest in step.digests())

    def describe(self) -> str:
        smoothed = f", smoothed over {self.smoothing}x{self.smoothing}" if self.smoothing > 1 else ""
        return f"for every pixel, at scale {self.scale}{smoothed}: {'; '.join(step.describe() for step in self.steps)}"


class PixelwiseLayer(Layer):
    """It takes scenes of any size, in float32. Its methods other than `compute` want them mirrored."""

    def __init__(self, step: Pixelwise, task: Task) -> None:
        super().__init__((step,), task)
        self.step, self._n_bands = step, task.input_shape[2]
        steps = step.steps or (Projection(np.eye(self._n_bands)),)  # With no features, the bands themselves.
        self._chain = functools.lru_cache(maxsize=16)(lambda shape: Chain(steps, Task(shape, is_one_of_many=True)))
        self.library_bytes = self._chain((_ANY_SIDE, _ANY_SIDE, self._n_bands)).library_bytes

    def _cells(self, source: Array, scale: float, size: Shape) -> Array:
        chain: Chain = self._chain(source.shape[1:])
        return chain.compute(Maps.of(source, scale), self.step.in_source(source.shape, size))

    def compute(self, maps: Maps, region: Region) -> Array:
        out = np.zeros((*shape_of(region)[:3], self.output_shape[2]), np.float32)
        self.add(shrinking(mirrored(maps), self.step.scale), region, out)
        return out[..., region[3]]

    def add(self, small: Maps, region: Region, out: Array) -> None:
        """Add all the channels of a region's values to `out`, from the scene at this scale."""
        from cnnpipe.core.kernels.resampling import add_rows, spread_columns
        from cnnpipe.core.kernels.simd import WIDTH

        step = self.step
        rows, columns = step.taps_of(region)
        source = small.read(step.shrunk_region(region, small.shape[1:]))
        all_cells = self._cells(source, small.scale, shape_of((rows.cells, columns.cells)))
        _, n_rows, n_columns, n_channels = all_cells.shape

        box = np.full(step.smoothing, 1 / step.smoothing, np.float32)
        fractions = np.array(columns.fractions if columns.weights.shape[1] > step.smoothing else [], np.float32)
        line = np.zeros((n_columns - step.smoothing + 1) * n_channels + WIDTH, np.float32)
        wide = np.empty((n_rows, out.shape[2] * n_channels + WIDTH), np.float32)
        for cells, image in zip(np.ascontiguousarray(all_cells), out, strict=True):
            spread_columns(cells, box, columns.firsts - columns.cells.start, fractions, line, wide)
            add_rows(
                wide, rows.firsts - rows.cells.start, rows.weights.astype(np.float32), image.reshape(len(image), -1)
            )

    @functools.cached_property
    def _tile(self) -> int:
        """The side, in cells, of the squares of points that share a window. A network's wide margins are shared."""
        margin = -self.step.shrunk_source(_ONE, _ONE, 1)[1].start
        return max(1, 4 * ceil_div(margin, self.step.stride))

    @property
    def can_turn(self) -> bool:
        _, rows, columns, _ = shape_of(self.step.shrunk_source(_ONE, _ONE, 1))
        return self._tile == 1 and rows == columns

    def at(self, scene: Maps, points: Array, turns: Array) -> Array:
        """The values (point, channel) at some points (row, column), from the windows around them alone.

        `turns` says which of its eight turns and mirrors each window is seen in. The first is upright.
        """
        values = np.empty((len(points), self.output_shape[2]), np.float32)
        side = max(reading_side(self._n_bands), self._tile * self.step.stride * self.step.scale)
        for near in neighbourhoods(points, side):
            values[near] = self._at_near_points(scene, points[near], turns[near])
        return values

    def _at_near_points(self, scene: Maps, points: Array, turns: Array) -> Array:
        step = self.step
        rows, columns = step.taps(points[:, 0], 0), step.taps(points[:, 1], 1)
        tiles, in_tile = np.divmod(np.column_stack([rows.firsts, columns.firsts]), self._tile)
        wanted, window_of = np.unique(np.column_stack([tiles * self._tile, turns]), axis=0, return_inverse=True)
        corners, n_taps = wanted[:, :2], rows.weights.shape[1]
        side = self._tile + n_taps - 1

        low, high = corners.min(axis=0), corners.max(axis=0) + side
        source = step.shrunk_source(slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1])), self._n_bands)
        pixels = shrinking(scene, step.scale).read(source)[0]
        window_shape = shape_of(step.shrunk_source(slice(0, side), slice(0, side), self._n_bands))[1:]
        all_windows = sliding_window_view(pixels, window_shape)[:: step.stride, :: step.stride, 0]
        weights = _turned((rows.weights[:, :, None] * columns.weights[:, None]).astype(np.float32), turns)

        values = np.empty((len(points), self.output_shape[2]), np.float32)
        values_a_window = max(math.prod(window_shape), side * side * self.output_shape[2])
        for batch in spans(len(wanted), _BATCH_VALUES // values_a_window):
            windows = _turned(all_windows[*(corners[batch] - low).T], wanted[batch, 2])
            cells = self._cells(windows, scene.scale, (side, side))
            runs = sliding_window_view(cells, (n_taps, n_taps, cells.shape[3]), axis=(1, 2, 3))[:, :, :, 0]
            own = np.flatnonzero((batch.start <= window_of) & (window_of < batch.stop))
            own_cells = runs[window_of[own] - batch.start, *in_tile[own].T].reshape(len(own), n_taps**2, -1)
            values[own] = (weights[own].reshape(len(own), 1, -1) @ own_cells)[:, 0]
        return values

    def memory(self, block: Shape, source: Source) -> Memory:
        step = self.step
        read = shape_of(step.source_region(whole(block), self.task.input_shape))
        small = block[0], read[1] // step.scale, read[2] // step.scale, self._n_bands
        cells = block[0], ceil_div(small[1], step.stride), ceil_div(small[2], step.stride), self.output_shape[2]
        inner = self._chain(small[1:]).memory(cells, Source(small, max(4, source.itemsize)))
        own = 2 * math.prod(read) * max(4, source.itemsize) + 4 * cells[1] * block[2] * cells[3]
        return inner.plus(Memory(0, own))


def _turned(squares: Array, turns: Array) -> Array:
    """Each of some squares (square, row, column, …) in its own view, in place."""
    for turn in np.unique(turns[turns > 0]):
        view, chosen = VIEWS["all"][turn], turns == turn
        flipped = squares[chosen][:, :: -1 if view.upside_down else 1, :: -1 if view.mirrored else 1]
        squares[chosen] = flipped.swapaxes(1, 2) if view.transposed else flipped
    return squares
