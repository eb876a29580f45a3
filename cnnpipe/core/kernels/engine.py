"""Lays filters and pixels out for the kernels, and calls them."""

import math
from collections.abc import Sequence

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.features import FilterBank
from cnnpipe.core.kernels import sinks
from cnnpipe.core.kernels.compiler import LANES
from cnnpipe.core.kernels.direct import LINE_LENGTH, convolve_directly
from cnnpipe.core.kernels.fourier import transform_address
from cnnpipe.core.kernels.levels import centre, contrast_gains
from cnnpipe.core.kernels.routes import QUAD, Route
from cnnpipe.core.kernels.simd import WIDTH
from cnnpipe.core.kernels.sinks import Response, Sink, Sinks
from cnnpipe.core.kernels.spectral import PLANES_A_BLOCK, Tiling, convolve_spectra, transform_tiles
from cnnpipe.core.regions import Array, Region, ceil_div
from cnnpipe.core.steps.totals import Cells, Totals

_ACTIVATIONS = {
    "sigmoid": sinks.SIGMOID,
    "threshold": sinks.THRESHOLD,
    "abs": sinks.ABSOLUTE,
    "relu": sinks.RELU,
}
_MODES = {"mean": sinks.SUM, "max": sinks.MAX, None: sinks.STORE}
_KERNEL_DTYPES = (np.uint8, np.float32, np.float64)
_MOST_ROUNDING = 3e-5


def _sink(totals: Totals, window: Region) -> Sink:
    """Send a window's values to the cells that it meets."""
    met_rows, rows = totals.rows.meeting(window[1])
    met_columns, columns = totals.columns.meeting(window[2])

    def cells_holding(cells: Cells, span: slice) -> Array:
        positions = np.arange(span.stop - span.start)
        return np.stack([np.searchsorted(bound, positions, "right") for bound in (cells.stops, cells.starts)], 1)

    lookups = cells_holding(rows, window[1]), cells_holding(columns, window[2]), np.stack(columns, 1)
    mode = _MODES[totals.op]
    return Sink(mode, totals.out[totals.images_of(window)], met_rows.start, met_columns.start, *lookups)


class Engine:
    """One batch of filters, ready for one route. Threads may share it."""

    def __init__(self, bank: FilterBank, route: Route) -> None:
        self._bank, self._route = bank, route
        is_sigmoid = bank.activation.name == "sigmoid"
        assert not (is_sigmoid and bank.contrast), "no method makes contrast-normalized sigmoid features"
        unit = -math.log2(math.e) if is_sigmoid else 1.0
        filters = np.pad(unit * bank.filters, [(0, -len(bank) % WIDTH), (0, 0), (0, 0), (0, 0)])
        self._bias = np.pad(unit * bank.bias, (0, -len(bank) % WIDTH))
        self._channel_sums = filters.sum(axis=(1, 2))
        self._channel_energy = np.square(filters).sum(axis=(1, 2)).max(axis=0)
        packs = filters.reshape(-1, WIDTH, *filters.shape[1:])
        self._filters = _filter_spectra(packs, route) if route.tile else _filter_taps(packs)
        if route.tile:
            self._transforms = [tuple(map(transform_address, route.tile, kept)) for kept in (route.tile, route.step)]

    def run(self, raw: Array, scale: float, totals: Sequence[Totals], window: Region) -> list[int]:
        """Convolve `raw` (image, row, column, channel), the source of a window, into `totals`.

        Returns the images left undone: those whose values span too wide a range for float32.
        """
        dtype = next(dtype for dtype in _KERNEL_DTYPES if np.can_cast(raw.dtype, dtype))
        raw = np.require(raw, dtype, ["C", "W"])
        n_images, n_rows, n_columns, n_channels = raw.shape
        pixels = _floats(*raw.shape)
        means, variances = np.zeros((2, n_images, n_channels))
        flat = n_images, n_rows, n_columns * n_channels
        centre(raw.reshape(flat), scale, np.empty((2, flat[2])), pixels.reshape(flat), means, variances)

        targets = tuple(_sink(part, window) for part in totals)
        response, gain = self._response(raw, scale, means, targets[0])
        rounding = np.finfo(np.float32).eps * gain * np.sqrt(np.vecdot(variances, self._channel_energy))
        is_safe = rounding <= _MOST_ROUNDING
        convolve = self._through_spectra if self._route.tile else self._directly
        convolve(pixels, np.flatnonzero(is_safe), response, targets)
        for part in totals:
            part.carry(window)
        return [int(image) for image in np.flatnonzero(~is_safe)]

    def _response(self, raw: Array, scale: float, means: Array, sink: Sink) -> tuple[Response, Array | float]:
        """How responses to centred pixels become values, and each image's largest gain."""
        bank, route = self._bank, self._route
        largest_gain: Array | float = 1.0
        if contrast := bank.contrast:
            gains = np.empty((len(raw), len(sink.row_cells), len(sink.column_cells)), np.float32)
            levelling = scale / contrast.channel_scale, contrast.channel_mean / contrast.channel_scale
            sums = np.empty((*raw.shape[1:3], 2))
            contrast_gains(raw, *levelling, route.patch, route.stride, contrast.variance_floor, sums, gains)
            largest_gain = gains.max(axis=(1, 2))
            offsets, biases = np.vecdot((means - contrast.channel_mean)[:, None], self._channel_sums), self._bias
        else:
            # The bias joins the offset in float64: for data far from zero the two nearly cancel.
            gains = np.ones((1, 1, len(sink.column_cells)), np.float32)
            offsets, biases = np.vecdot(means[:, None], self._channel_sums) + self._bias, 0 * self._bias
        activation = _ACTIVATIONS[bank.activation.name], float(bank.activation.alpha) * (bank.activation.sides == 2)
        response = Response(offsets.astype(np.float32), gains, biases.astype(np.float32), *activation)
        return response, largest_gain

    def _directly(self, pixels: Array, images: Array, response: Response, targets: Sinks) -> None:
        line = _floats(LINE_LENGTH * WIDTH)
        convolve_directly(pixels, images, self._filters, self._route.stride, line, response, targets)

    def _through_spectra(self, pixels: Array, images: Array, response: Response, targets: Sinks) -> None:
        route = self._route
        assert route.tile
        rows, columns = route.tile
        tops = np.arange(0, len(targets[0].row_cells), route.step[0])
        lefts = np.arange(0, len(targets[0].column_cells), route.step[1])
        origins = np.stack(np.meshgrid(images, tops, lefts, indexing="ij"), axis=-1).reshape(-1, 3)
        tiling = Tiling(origins, route.tile, route.step, route.stride, *self._transforms)
        spectra = _floats(ceil_div(len(origins), QUAD), rows * columns, ceil_div(route.n_planes, PLANES_A_BLOCK), WIDTH)
        # The spare column keeps a column's values from all falling in one cache set.
        grids = _floats(route.tiles_at_once, route.step[0], columns + 1, WIDTH)
        products = _floats(columns if rows == 1 else rows, QUAD, WIDTH)
        line = _floats(columns * WIDTH)
        transform_tiles(pixels, tiling, _floats(rows, columns + 1, WIDTH), spectra)
        convolve_spectra(spectra, tiling, self._filters, products, grids, line, response, targets)


def _floats(*shape: int) -> Array:
    return aligned_empty(shape, np.float32)


def _filter_taps(packs: Array) -> Array:
    n_packs, _, rows, columns, n_channels = packs.shape
    taps = aligned_empty((n_packs, rows, columns * n_channels, WIDTH), np.float32)
    taps[:] = np.moveaxis(packs, 1, -1).reshape(taps.shape)
    return taps


def _filter_spectra(packs: Array, route: Route) -> Array:
    """(pack, frequency, plane, lane), scaled so that the kernels' transforms need no division."""
    assert route.tile
    (rows, columns), (row_stride, column_stride) = route.tile, route.stride
    reach = [ceil_div(patch, stride) for patch, stride in zip(route.patch, route.stride, strict=True)]
    down, along = (
        (np.exp(2j * np.pi * np.outer(np.arange(length), np.arange(taps)) / length) / length).astype(np.complex64)
        for length, taps in zip(route.tile, reach, strict=True)
    )
    spectra = aligned_empty((len(packs), rows * columns, route.n_planes, WIDTH), np.float32)
    padded = np.zeros((reach[0] * row_stride, reach[1] * column_stride, route.n_channels, LANES), np.complex64)
    for pack, spectrum in zip(packs, spectra, strict=True):
        padded[: route.patch[0], : route.patch[1]] = np.moveaxis(pack[:LANES] + 1j * pack[LANES:], 0, -1)
        phases = padded.reshape(reach[0], row_stride, reach[1], -1).swapaxes(1, 2).reshape(*reach, -1)
        transformed = (down @ (along @ phases).swapaxes(0, 1)).reshape(rows * columns, -1, LANES)
        spectrum[..., :LANES], spectrum[..., LANES:] = transformed.real, transformed.imag
    return spectra
