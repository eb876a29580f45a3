"""Each row's loss. Scores are (…, output, row), and the truth is a class number a row, or a float to predict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cnnpipe.core.regions import Array

# Smaller probabilities would turn subnormal in float32, which slows a matrix product a hundredfold.
_LEAST_LOG_ODDS = -40


class RowLosses(NamedTuple):
    losses: Array  # (…, row)
    gradients: Array  # With respect to the scores, and shaped like them.
    curvatures: Array  # (…, row): a typical second derivative.


type RowLoss = Callable[[Array, Array], RowLosses]


def cross_entropy(scores: Array, classes: Array) -> RowLosses:
    own = ..., classes, np.arange(len(classes))
    log_odds = scores - scores.max(axis=-2, keepdims=True)
    own_log_odds = log_odds[own]
    odds = np.exp(np.clip(log_odds, _LEAST_LOG_ODDS, 0, out=log_odds), out=log_odds)
    totals = odds.sum(axis=-2)
    probabilities = np.divide(odds, totals[..., None, :], out=odds)
    curvatures = (1 - _sums_of_squares(probabilities)) / (scores.shape[-2] - 1)
    probabilities[own] -= 1
    return RowLosses(np.log(totals) - own_log_odds, probabilities, curvatures)


def squared_error(scores: Array, truth: Array) -> RowLosses:
    errors = scores - ridge_targets(truth, scores.shape[-2])
    losses = 0.5 * _sums_of_squares(errors)
    return RowLosses(losses, errors, np.ones_like(losses))


def ridge_targets(truth: Array, n_outputs: int) -> Array:
    """(output, row): the numbers themselves, or 1 for a row's class and −1 for the others."""
    if truth.dtype.kind == "f":
        return truth[None]
    targets = np.full((n_outputs, len(truth)), -1, np.float32)
    targets[truth, np.arange(len(truth))] = 1
    return targets


def _sums_of_squares(values: Array) -> Array:
    sums: Array = np.einsum("...or,...or->...r", values, values)
    return sums
