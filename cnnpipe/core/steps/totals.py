"""Cells of positions, and running totals over them."""

from typing import Literal, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Region, within

type Operation = Literal["mean", "max"]

# A float32 sum of more terms than this is carried over to float64 as it goes.
SHORT_SUM = 512


class Cells(NamedTuple):
    """Spans of positions along one axis, in order. They may overlap or leave gaps."""

    starts: Array
    stops: Array

    @classmethod
    def each(cls, length: int) -> Cells:
        return cls(np.arange(length), np.arange(1, length + 1))

    def select(self, cells: slice) -> Cells:
        return Cells(self.starts[cells], self.stops[cells])

    def spans(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), self.stops.tolist(), strict=True))

    @property
    def extent(self) -> slice:
        return slice(int(self.starts[0]), int(self.stops[-1]))

    def meeting(self, span: slice) -> tuple[slice, Cells]:
        """Which cells meet a span, and their parts inside it, counted from its start."""
        first = int(np.searchsorted(self.stops, span.start, side="right"))
        met = slice(first, max(first, int(np.searchsorted(self.starts, span.stop))))
        return met, Cells(*(np.clip(bound, span.start, span.stop) - span.start for bound in self.select(met)))


class Totals:
    """Gathers values that arrive a window at a time into `out` (image, cell row, cell column, channel).

    A window is a part of `positions`: (images, rows, columns) of the whole maps. Without an `op`,
    each position is a cell of its own.
    """

    weights: Array | None = None  # (output, channel), where `out` holds weighted sums of the channels.

    def __init__(self, op: Operation | None, images: slice, rows: Cells, columns: Cells, out: Array) -> None:
        self.op, self.rows, self.columns, self.out = op, rows, columns, out
        self.positions = images, rows.extent, columns.extent
        self._long_sums = None
        if op:
            out.fill(0 if op == "mean" else -np.inf)
            self._areas = np.outer(rows.stops - rows.starts, columns.stops - columns.starts)
            if op == "mean" and self._areas.max() > SHORT_SUM:
                self._long_sums = np.zeros(out.shape)

    def images_of(self, window: Region) -> slice:
        return within(window, self.positions)[0]

    def add(self, values: Array, window: Region) -> None:
        met_rows, rows = self.rows.meeting(window[1])
        met_columns, columns = self.columns.meeting(window[2])
        target = self.out if self._long_sums is None else self._long_sums
        totals = target[self.images_of(window), met_rows, met_columns]
        if not self.op:
            totals[:] = values
        elif totals.size:
            combine: np.ufunc = np.add if self.op == "mean" else np.maximum
            combine(totals, _reduce(combine, _reduce(combine, values, rows, 1), columns, 2), out=totals)

    def carry(self, window: Region) -> None:
        """Move what a kernel has added to `out` into the long sums."""
        if self._long_sums is not None:
            images = self.images_of(window)
            self._long_sums[images] += self.out[images]
            self.out[images] = 0

    def finish(self, scale: float = 1.0) -> None:
        if not self.op:
            return
        out = self.out
        factor = scale / self._areas[:, :, None] if self.op == "mean" else np.array(scale)
        if self._long_sums is not None:
            np.multiply(self._long_sums, factor, out=out)
        elif np.any(factor != 1):
            out *= factor.astype(out.dtype)


def _reduce(combine: np.ufunc, values: Array, cells: Cells, axis: int) -> Array:
    """Reduce each cell along one axis, looping over the cells or over their length, whichever is less."""
    lengths = cells.stops - cells.starts
    dtype = np.result_type(values, np.float32 if lengths.max() <= 64 else np.float64)
    before = (slice(None),) * axis
    if lengths.min() == lengths.max() < len(lengths):
        total: Array = values.take(cells.starts, axis).astype(dtype, copy=False)
        for offset in range(1, lengths[0]):
            combine(total, values.take(cells.starts + offset, axis), out=total)
        return total
    spans = zip(cells.starts, cells.stops, strict=True)
    return np.stack([combine.reduce(values[*before, a:b], axis, dtype) for a, b in spans], axis)
