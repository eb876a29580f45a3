"""The training matrix, seen a block of rows at a time, whether it is held in memory or streamed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cnnpipe.core.regions import Array, spans

Blocks: TypeAlias = Callable[[], Iterable[Array]]

_BLOCK_VALUES = 2**21
# A column that barely moves in training would blow up on an image where it does.
_LEAST_RELATIVE_SPREAD = 1e-4


@dataclass(frozen=True)
class Scaling:
    """A column x is fitted as (x − shift) · factor."""

    shift: Array
    factor: Array
    mean_square: float  # Of the fitted values: the scale on which decays are tried.

    @classmethod
    def measure(cls, blocks: Iterable[Array], weights: Array, standardize: bool, centre: bool) -> "Scaling":
        """`weights` has one entry a row and sums to one."""
        origin = sums = squares = np.zeros(())
        start = 0
        for block in _cut(blocks, _BLOCK_VALUES // 16):
            if start == 0:
                origin = block[0].astype(np.float64)  # Sums of offsets from a real row do not cancel.
            offsets, shares = block - origin, weights[start : start + len(block)]
            sums = sums + shares @ offsets
            squares = squares + shares @ np.square(offsets, out=offsets)
            start += len(block)
        mean, spread = origin + sums, np.sqrt(np.maximum(squares - sums**2, 0))
        factor = np.ones_like(mean)
        if standardize and spread.any():
            floor = _LEAST_RELATIVE_SPREAD * np.median(spread[spread > 0])
            factor = np.where(spread > 0, 1 / np.maximum(spread, floor), 1.0)
        shift = mean if centre else np.zeros_like(mean)
        return cls(shift, factor, float(np.mean((spread * factor) ** 2)))

    def apply(self, block: Array, out: Array) -> Array:
        np.subtract(block, self.shift.astype(block.dtype), out=out, casting="same_kind")
        out *= self.factor.astype(out.dtype)
        return out

    def fold(self, weights: Array, intercept: Array) -> tuple[Array, Array]:
        """Weights and intercept that act on the unscaled columns."""
        weights = weights * self.factor
        return weights, intercept - weights @ self.shift


@dataclass(frozen=True)
class Matrix:
    shape: tuple[int, int]
    read: Blocks
    values: Array | None = None  # All of it, when it is in memory.

    @classmethod
    def of(cls, values: Array) -> "Matrix":
        return cls((len(values), values.shape[1]), lambda: [values], values)

    def blocks(self, n_values: int = _BLOCK_VALUES) -> Iterator[tuple[slice, Array]]:
        start = 0
        for block in _cut(self.read(), n_values):
            yield slice(start, start + len(block)), block
            start += len(block)

    def scores(self, parameters: Array) -> Array:
        """(model, output, row), from parameters (model, output, column + 1) with the intercept last."""
        flat = parameters.reshape(-1, parameters.shape[-1])
        slopes = flat[:, :-1].astype(np.float32)
        scores: Array = np.concatenate([block @ slopes.T for _, block in self.blocks()]) + flat[:, -1]
        return scores.T.reshape(*parameters.shape[:2], -1)

    def sample(self, n_rows: int) -> Array:
        """At most `n_rows` rows, evenly spread."""
        step = -(-self.shape[0] // n_rows)
        if self.values is not None:
            return self.values[::step]
        return np.concatenate([block[-rows.start % step :: step].copy() for rows, block in self.blocks()])


def _cut(blocks: Iterable[Array], n_values: int) -> Iterator[Array]:
    return (block[rows] for block in blocks for rows in spans(len(block), max(16, n_values // block.shape[1])))


def scaled_matrix(
    read: Blocks, shape: tuple[int, int], weights: Array, standardize: bool, centre: bool, in_memory: bool
) -> tuple[Matrix, Scaling]:
    """The matrix to fit, in float32. `read` yields the stored rows anew each time it is called."""
    scaling = Scaling.measure(read(), weights, standardize, centre)
    if not in_memory:
        return Matrix(shape, lambda: (scaling.apply(b, np.empty(b.shape, np.float32)) for b in read())), scaling
    values = np.empty(shape, np.float32)
    for rows, block in Matrix(shape, read).blocks(_BLOCK_VALUES // 16):
        scaling.apply(block, values[rows])
    return Matrix.of(values), scaling
