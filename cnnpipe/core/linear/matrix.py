"""The training matrix, seen a block of rows at a time, whether it is held in memory or streamed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.regions import Array, spans

type Blocks = Callable[[], Iterable[Array]]
# Some rows' indices with their scores, as (output, row). With many classes, all the scores would not fit in memory.
type Scores = Iterable[tuple[Array, Array]]

_BLOCK_VALUES = 2**21
_BLOCK_SCORES = 2**18
_LEAST_BLOCK_ROWS = 256  # With fewer, adding up the blocks' gradients takes as long as making them.
# A column that barely moves in training would blow up on an image where it does.
_LEAST_RELATIVE_SPREAD = 1e-4


@dataclass(frozen=True)
class Scaling:
    """A column x is fitted as (x − shift) · factor."""

    shift: Array
    factor: Array
    mean_square: float  # Of the fitted values: the scale on which decays are tried.

    @classmethod
    def measure(cls, blocks: Iterable[Array], weights: Array, standardize: bool, centre: bool) -> Scaling:
        """`weights` has one entry a row and sums to one."""
        origin = sums = squares = np.zeros(())
        start = 0
        for block in blocks:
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
    def of(cls, values: Array) -> Matrix:
        return cls((len(values), values.shape[1]), lambda: [values], values)

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        start = 0
        for block in _cut(self.read(), n_rows):
            yield slice(start, start + len(block)), block
            start += len(block)

    def scored(self, parameters: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Each block, with its scores (model, output, row) under parameters (model, output, column + 1)."""
        flat = parameters.reshape(-1, parameters.shape[-1])
        for rows, block in self.blocks(rows_a_block(self.shape[1], len(flat))):
            scores = flat[:, :-1].astype(block.dtype, copy=False) @ block.T
            scores += flat[:, -1:]
            yield rows, block, scores.reshape(*parameters.shape[:2], -1)

    def scores(self, parameters: Array) -> Scores:
        """Every row's, under one model."""
        indices = np.arange(self.shape[0])
        return ((indices[rows], scores[0]) for rows, _, scores in self.scored(parameters[None]))

    def held_out_scores(self, parameters: Array, folds: Array) -> Scores:
        """Each row's under the model of its own fold, if it has one."""
        parameters = parameters.astype(np.float32, copy=False)
        for rows, block in self.blocks(rows_a_block(self.shape[1], parameters.shape[1])):
            for fold, model in enumerate(parameters):
                members = np.flatnonzero(folds[rows] == fold)
                yield rows.start + members, model[:, :-1] @ block[members].T + model[:, -1:]

    def only(self, kept: Array) -> Matrix:
        """The rows that a mask keeps, copied out a block at a time as they are read."""
        n_rows = rows_a_block(self.shape[1], 1)
        shape = int(np.count_nonzero(kept)), self.shape[1]
        return Matrix(shape, lambda: (block[kept[rows]] for rows, block in self.blocks(n_rows)))

    def sample(self, n_rows: int) -> Array:
        """At most `n_rows` rows, drawn at random, since a regular step may keep to one class."""
        is_sampled = np.zeros(self.shape[0], bool)
        is_sampled[np.random.default_rng(0).permutation(self.shape[0])[:n_rows]] = True
        return np.concatenate(list(self.only(is_sampled).read()))


def rows_a_block(n_columns: int, n_outputs: int) -> int:
    """A block and its scores stay in cache from the product that makes the scores to the one that uses them."""
    return max(_LEAST_BLOCK_ROWS, min(_BLOCK_VALUES // n_columns, _BLOCK_SCORES // n_outputs))


def _cut(blocks: Iterable[Array], n_rows: int) -> Iterator[Array]:
    return (block[rows] for block in blocks for rows in spans(len(block), n_rows))


def scaled_matrix(
    read: Blocks, shape: tuple[int, int], weights: Array, standardize: bool, centre: bool, in_memory: bool
) -> tuple[Matrix, Scaling]:
    """The matrix to fit, in float32. `read` yields the stored rows anew each time it is called."""
    n_cached_rows = max(16, _BLOCK_VALUES // 16 // shape[1])
    scaling = Scaling.measure(_cut(read(), n_cached_rows), weights, standardize, centre)
    if not in_memory:
        return Matrix(shape, lambda: (scaling.apply(b, np.empty(b.shape, np.float32)) for b in read())), scaling
    values = np.empty(shape, np.float32)
    for rows, block in Matrix(shape, read).blocks(n_cached_rows):
        scaling.apply(block, values[rows])
    return Matrix.of(values), scaling
