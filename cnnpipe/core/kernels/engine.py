"""What every route shares: centred pixels in, and the responses on their way to cells."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cnnpipe.core.features import FilterBank
from cnnpipe.core.kernels import activations
from cnnpipe.core.kernels.activations import Response
from cnnpipe.core.kernels.levels import centre, contrast_gains
from cnnpipe.core.kernels.routes import Route
from cnnpipe.core.kernels.simd import WIDTH
from cnnpipe.core.kernels.sinks import Sink
from cnnpipe.core.kernels.ways import DirectWay, FourierWay, Way, WinogradWay, floats
from cnnpipe.core.regions import Array, Region, ceil_div
from cnnpipe.core.steps.totals import Cells, Totals

_ACTIVATIONS = {
    "sigmoid": activations.SIGMOID,
    "threshold": activations.THRESHOLD,
    "abs": activations.ABSOLUTE,
    "relu": activations.RELU,
}
_MODES = {"mean": activations.SUM, "max": activations.MAX, None: activations.STORE}
_KERNEL_DTYPES = (np.uint8, np.float32, np.float64)
_MOST_ROUNDING = 3e-5


def _by_row(values: Array) -> Array:
    return values.reshape(*values.shape[:2], -1)


@functools.lru_cache(maxsize=256)  # Each window of images asks again, and for light work this is a tenth of the time.
def _lookup(starts: bytes, stops: bytes, span: slice) -> tuple[int, Array, Array]:
    """On one axis: the first cell that a span meets, the cells that hold each position, and each cell's span."""
    met, cells = Cells(np.frombuffer(starts, int), np.frombuffer(stops, int)).meeting(span)
    positions = np.arange(span.stop - span.start)
    first, end = (np.searchsorted(bound, positions, "right") for bound in (cells.stops, cells.starts))
    holding = np.stack([first, end, np.searchsorted(first + end, first + end, "right")], 1)
    return met.start, holding, np.stack(cells, 1)


def _sink(totals: Totals, window: Region, bank: FilterBank) -> Sink:
    """Send a window's values to the cells that it meets."""
    (first_row, row_cells, _), (first_column, column_cells, spans) = (
        _lookup(cells.starts.tobytes(), cells.stops.tobytes(), span)
        for cells, span in ((totals.rows, window[1]), (totals.columns, window[2]))
    )
    weights = None if totals.weights is None else _weights_by_pack(totals.weights, bank)
    out = totals.out[totals.images_of(window)]
    return Sink(_MODES[totals.op], out, first_row, first_column, row_cells, column_cells, spans, weights)


def _weights_by_pack(weights: Array, bank: FilterBank) -> Array:
    """Every activation but the sigmoid is a sum of the two sides, and relu gives the lower one no weight."""
    by_side = np.zeros((len(weights), ceil_div(len(bank), WIDTH) * WIDTH, 2), np.float32)
    n_sides = 2 if bank.activation.name in ("threshold", "abs") else 1
    by_side[:, : len(bank), :n_sides] = weights.reshape(len(weights), len(bank), -1)
    return np.ascontiguousarray(by_side.reshape(len(weights), -1, WIDTH, 2).transpose(1, 0, 3, 2))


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
        self._total_weights = np.abs(filters).sum(axis=(1, 2, 3))
        packs = filters.reshape(-1, WIDTH, *filters.shape[1:])
        if route.is_winograd:
            self._way: Way = WinogradWay(packs, route)
        else:
            self._way = FourierWay(packs, route) if route.tile else DirectWay(packs, route)

    def run(self, raw: Array, scale: float, totals: Sequence[Totals], window: Region) -> list[int]:
        """Convolve `raw` (image, row, column, channel), the source of a window, into `totals`.

        Returns the images left undone: those whose values span too wide a range for float32.
        """
        dtype = next(dtype for dtype in _KERNEL_DTYPES if np.can_cast(raw.dtype, dtype))
        raw = np.require(raw, dtype, ["C", "W"])
        n_images, n_rows, n_columns, n_channels = raw.shape
        pixels = floats(n_images, *self._route.padded((n_rows, n_columns)), n_channels)
        pixels[:, n_rows:] = pixels[:, :, n_columns:] = 0
        levels, variances = np.empty((2, n_images, n_channels))
        scratch = np.empty(n_columns * n_channels), floats(n_columns * n_channels)
        centre(_by_row(raw), scale, *scratch, _by_row(pixels), levels, variances)

        targets = tuple(_sink(part, window, self._bank) for part in totals)
        response, gain = self._response(raw, scale, levels, targets[0])
        rounding = np.finfo(np.float32).eps * gain * np.sqrt(np.vecdot(variances, self._channel_energy))
        is_safe = self._route.rounding * rounding <= _MOST_ROUNDING
        self._way.convolve(pixels, np.flatnonzero(is_safe), response, targets)
        for part in totals:
            part.carry(window)
        return [int(image) for image in np.flatnonzero(~is_safe)]

    def _response(self, raw: Array, scale: float, levels: Array, sink: Sink) -> tuple[Response, Array | float]:
        """How responses to centred pixels become values, and each image's largest gain."""
        bank, route = self._bank, self._route
        largest_gain: Array | float = 1.0
        if contrast := bank.contrast:
            gains = np.empty((len(raw), len(sink.row_cells), len(sink.column_cells)), np.float32)
            levelling = scale / contrast.channel_scale, contrast.channel_mean / contrast.channel_scale
            sums = np.empty((3, max(2, raw.shape[1]), raw.shape[2]))
            contrast_gains(raw, *levelling, route.patch, route.stride, contrast.variance_floor, sums, gains)
            largest_gain = gains.max(axis=(1, 2))
            offsets, biases = np.vecdot((levels - contrast.channel_mean)[:, None], self._channel_sums), self._bias
        else:
            # The bias joins the offset in float64: for data far from zero the two nearly cancel.
            gains = np.ones((1, 1, len(sink.column_cells)), np.float32)
            offsets, biases = np.vecdot(levels[:, None], self._channel_sums) + self._bias, 0 * self._bias
        activation = _ACTIVATIONS[bank.activation.name], float(bank.activation.alpha) * (bank.activation.sides == 2)
        needs_clamp = activation[0] == activations.SIGMOID and not self._is_bounded(raw, scale)
        response = Response(offsets.astype(np.float32), gains, biases.astype(np.float32), *activation, needs_clamp)
        return response, largest_gain

    def _is_bounded(self, raw: Array, scale: float) -> bool:
        """Whether no patch with values in this range could be too large an exponent."""
        low, high = float(raw.min()) * scale, float(raw.max()) * scale
        at_middle = (low + high) / 2 * self._channel_sums.sum(axis=1) + self._bias
        largest = np.abs(at_middle) + abs(high - low) / 2 * self._total_weights
        return bool(largest.max() < activations.LARGEST_EXPONENT)
