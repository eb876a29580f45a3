"""Preconditioned L-BFGS for linear models, several at once.

Each model minimizes  Σᵢ weightᵢ · loss(W·xᵢ + b, truthᵢ) + decay/2 · ‖W‖².  The folds of a
cross-validation differ only in their weights, so one pass over the matrix serves them all.
Parameters are (model, output, column + 1), with the intercept last.
"""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cnnpipe.core.linear.losses import RowLoss
from cnnpipe.core.linear.matrix import Matrix, rows_a_block
from cnnpipe.core.linear.preconditioner import Preconditioner
from cnnpipe.core.regions import Array

# Recent steps, each with the change in the gradient over it, and the product of the two.
type _History = collections.deque[tuple[Array, Array, float]]
# Near a minimum, a preconditioner's own step overshoots. Later steps take their scale from the history.
_FIRST_LENGTH = 0.35


class Point(NamedTuple):
    parameters: Array
    value: float
    gradient: Array
    curvature: float


@dataclass(frozen=True)
class Objective:
    matrix: Matrix
    loss: RowLoss
    truth: Array
    weights: Array  # (model, row), each summing to one
    decay: float
    intercept: bool

    def without_weightless_rows(self) -> Objective:
        kept = self.weights.sum(axis=0) > 0
        return replace(self, matrix=self.matrix.only(kept), truth=self.truth[kept], weights=self.weights[:, kept])

    def class_means(self, n_classes: int) -> Array:
        """(model, class, column), over each model's own rows."""
        sums = np.zeros((len(self.weights), n_classes, self.matrix.shape[1]), np.float32)
        totals = np.array([np.bincount(self.truth, weights, n_classes) for weights in self.weights])
        shares = (self.weights / np.maximum(totals[:, self.truth], 1e-30)).astype(np.float32)
        for rows, block in self.matrix.blocks(rows_a_block(self.matrix.shape[1], sums[..., 0].size)):
            is_member = self.truth[rows] == np.arange(n_classes)[:, None]
            sums += ((is_member * shares[:, None, rows]).reshape(-1, len(block)) @ block).reshape(sums.shape)
        return sums

    def at(self, parameters: Array) -> Point:
        """The sum of the models' objectives."""
        gradient = self.decay * parameters
        gradient[..., -1] = 0
        flat_gradient = gradient.reshape(-1, gradient.shape[-1])
        value, curvature = 0.5 * float(np.einsum("moc,moc", gradient, parameters, dtype=np.float64)), 0.0
        for rows, block, scores in self.matrix.scored(parameters):
            weights = self.weights[:, rows]
            losses, errors, curvatures = self.loss(scores, self.truth[rows])
            value += float(np.vdot(losses, weights))
            curvature += float(np.vdot(curvatures, weights))
            errors *= weights[:, None].astype(errors.dtype)
            errors = errors.reshape(len(flat_gradient), -1).astype(block.dtype, copy=False)
            flat_gradient[:, :-1] += errors @ block
            flat_gradient[:, -1] += errors.sum(axis=1) * self.intercept
        return Point(parameters, value, gradient, curvature / len(parameters))


@dataclass
class Descent:
    point: Point
    converged: bool = False
    values: list[float] = field(default_factory=list)  # The objective after each iteration.


@dataclass(frozen=True)
class Minimizer:
    precondition: Preconditioner
    n_remembered: int
    max_iter: int

    def __call__(self, objective: Objective, start: Array, tolerance: Callable[[float], float]) -> Descent:
        """Stops when the decrease that is left, as the last few steps predict it, is under `tolerance(value)`."""
        descent = Descent(objective.at(start))
        history: _History = collections.deque(maxlen=self.n_remembered)
        decreases: collections.deque[float] = collections.deque(maxlen=3)
        while True:
            point = descent.point
            uphill = self._solve(history, point, objective.decay)
            decreases.append(float(np.vdot(uphill, point.gradient)))
            is_level = len(decreases) == 3 and sum(decreases) < tolerance(point.value)
            descent.converged = decreases[-1] <= 0 or is_level
            if descent.converged or len(descent.values) == self.max_iter:
                return descent
            length = _FIRST_LENGTH if start.any() and not history else 1.0
            moved = _backtrack(objective, point, uphill, decreases[-1], length)
            if moved is None:  # Rounding hides any further decrease.
                descent.converged = True
                return descent
            _remember(history, moved.parameters - point.parameters, moved.gradient - point.gradient)
            descent.point = moved
            descent.values.append(moved.value)

    def _solve(self, history: _History, point: Point, decay: float) -> Array:
        """The two-loop recursion: the inverse Hessian's estimate times the gradient."""
        result, shares = point.gradient.copy(), []
        for step, change, alignment in reversed(history):
            shares.append(float(np.vdot(step, result)) / alignment)
            result -= shares[-1] * change
        result = self.precondition(result, point.curvature, decay)
        if history:
            _, change, alignment = history[-1]
            result *= alignment / self.precondition.squared_norm(change, point.curvature, decay)
        for step, change, alignment in history:
            result += (shares.pop() - float(np.vdot(change, result)) / alignment) * step
        return result


def _remember(history: _History, step: Array, change: Array) -> None:
    if (alignment := float(np.vdot(step, change))) > 0:
        history.append((step, change, alignment))


def _backtrack(objective: Objective, point: Point, uphill: Array, decrease: float, length: float) -> Point | None:
    while length * decrease > 1e-12 * abs(point.value):
        moved = objective.at(point.parameters - length * uphill)
        if moved.value <= point.value - 1e-4 * length * decrease:
            return moved
        parabola = 0.5 * length * decrease / (moved.value - point.value + length * decrease)
        length *= min(0.5, max(0.05, parabola))
    return None
