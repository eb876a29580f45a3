"""Preconditioned L-BFGS for linear models, several at once.

Each model minimizes  Σᵢ weightᵢ · loss(W·xᵢ + b, targetᵢ) + decay/2 · ‖W‖².  The folds of a
cross-validation differ only in their weights, so one pass over the matrix serves them all.
Parameters are (model, output, column + 1), with the intercept last.
"""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.regions import Array

# (scores, targets), both (…, output, row), to each row's loss, its gradient, and a typical curvature.
RowLoss: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]

HISTORY = 10
RANK = 64
SKETCH_VALUES = 2**22


def cross_entropy(scores: Array, targets: Array) -> tuple[Array, Array, Array]:
    shifted = scores - scores.max(axis=-2, keepdims=True)
    odds = np.exp(shifted)
    total = odds.sum(axis=-2, keepdims=True)
    probabilities = odds / total
    losses = np.log(total[..., 0, :]) - (shifted * targets).sum(axis=-2)
    curvature = (1 - np.square(probabilities).sum(axis=-2)) / (scores.shape[-2] - 1)
    return losses, probabilities - targets, curvature


def squared_error(scores: Array, targets: Array) -> tuple[Array, Array, Array]:
    errors = scores - targets
    losses = 0.5 * np.square(errors).sum(axis=-2)
    return losses, errors, np.ones_like(losses)


class Point(NamedTuple):
    parameters: Array
    value: float
    gradient: Array
    curvature: float
    scores: Array  # (model, output, row)


@dataclass(frozen=True)
class Objective:
    matrix: Matrix
    loss: RowLoss
    targets: Array  # (output, row)
    weights: Array  # (model, row), each summing to one
    decay: float
    intercept: bool

    def zeros(self) -> Array:
        return np.zeros((len(self.weights), len(self.targets), self.matrix.shape[1] + 1))

    def at(self, parameters: Array) -> Point:
        """The sum of the models' objectives."""
        n_models, n_outputs, _ = parameters.shape
        flat = parameters.reshape(n_models * n_outputs, -1)
        slopes = flat[:, :-1].astype(np.float32)
        gradient = self.decay * flat
        gradient[:, -1] = 0
        value, curvature = 0.5 * float(np.vdot(gradient, flat)), 0.0
        scores = np.empty((n_models, n_outputs, self.matrix.shape[0]))
        for rows, block in self.matrix.blocks():
            scores[..., rows] = ((block @ slopes.T).T + flat[:, -1:]).reshape(n_models, n_outputs, -1)
            weights = self.weights[:, rows]
            losses, errors, curvatures = self.loss(scores[..., rows], self.targets[:, rows])
            errors = (errors * weights[:, None]).reshape(len(flat), -1)
            value, curvature = value + float(np.vdot(losses, weights)), curvature + float(np.vdot(curvatures, weights))
            # Tiny errors would turn subnormal in float32, which slows the product a hundredfold.
            gradient[:, :-1] += (block.T @ np.where(np.abs(errors) > 1e-25, errors, 0).astype(np.float32).T).T
            gradient[:, -1] += errors.sum(axis=1) * self.intercept
        return Point(parameters, value, gradient.reshape(parameters.shape), curvature / n_models, scores)


@dataclass(frozen=True)
class Preconditioner:
    """Inverts curvature · XᵀX/n + decay along the top eigenvectors, which is where it is worst."""

    vectors: Array  # (rank, column)
    variances: Array

    @classmethod
    def sketch(cls, matrix: Matrix) -> "Preconditioner":
        rows = np.ascontiguousarray(matrix.sample(max(2 * RANK, SKETCH_VALUES // matrix.shape[1])))
        rank = min(RANK, *rows.shape)
        basis = np.random.default_rng(0).standard_normal((rank, len(rows)), np.float32) @ rows
        basis = _orthonormal((rows @ _orthonormal(basis).T).T @ rows)
        projected = (rows @ basis.T).astype(np.float64)
        variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
        return cls(rotation.T.astype(np.float32) @ basis, np.maximum(variances, 0))

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        curvature = max(curvature, 1e-8)
        gains = 1 / (curvature * self.variances + decay + 1e-12)
        rest = gains.max(initial=0) or 1.0
        slopes = gradient.reshape(-1, gradient.shape[-1])[:, :-1]
        step = gradient * np.float32(rest)
        along = (slopes @ self.vectors.T) * (gains - rest).astype(np.float32)
        step[..., :-1] += (along @ self.vectors).reshape(*gradient.shape[:-1], -1)
        step[..., -1] = gradient[..., -1] / curvature
        return step


def _orthonormal(rows: Array) -> Array:
    """Orthonormal rows with the same span, leaving out directions that are only rounding."""
    rows = rows.astype(np.float64)
    energies, rotation = np.linalg.eigh(rows @ rows.T)
    kept = energies > 1e-12 * energies.max(initial=0)
    basis: Array = (rotation[:, kept] / np.sqrt(energies[kept])).T @ rows
    return basis.astype(np.float32)


@dataclass
class Descent:
    point: Point
    converged: bool = False
    values: list[float] = field(default_factory=list)  # The objective after each iteration.


def minimize(
    objective: Objective, precondition: Preconditioner, start: Array, tolerance: float, max_iter: int
) -> Descent:
    """Stops when the decrease that is left, as the last few steps predict it, is under `tolerance`."""
    descent = Descent(objective.at(start))
    history: collections.deque[tuple[Array, Array, float]] = collections.deque(maxlen=HISTORY)
    decreases: collections.deque[float] = collections.deque(maxlen=3)
    while True:
        point = descent.point
        direction = -_solve(history, point, precondition, objective.decay)
        decreases.append(-float(np.vdot(direction, point.gradient)))
        descent.converged = decreases[-1] <= 0 or (len(decreases) == 3 and sum(decreases) < tolerance)
        if descent.converged or len(descent.values) == max_iter:
            return descent
        moved = _backtrack(objective, point, direction, decreases[-1])
        if moved is None:  # Rounding hides any further decrease.
            descent.converged = True
            return descent
        step, change = moved.parameters - point.parameters, moved.gradient - point.gradient
        if (alignment := float(np.vdot(step, change))) > 0:
            history.append((step.astype(np.float32), change.astype(np.float32), alignment))
        descent.point = moved
        descent.values.append(moved.value)


def _solve(
    history: collections.deque[tuple[Array, Array, float]], point: Point, precondition: Preconditioner, decay: float
) -> Array:
    """The two-loop recursion: the inverse Hessian's estimate times the gradient."""
    result, shares = point.gradient.astype(np.float32), []
    for step, change, alignment in reversed(history):
        shares.append(float(np.vdot(step, result)) / alignment)
        result -= shares[-1] * change
    result = precondition(result, point.curvature, decay)
    if history:
        _, change, alignment = history[-1]
        result *= alignment / float(np.vdot(change, precondition(change, point.curvature, decay)))
    for step, change, alignment in history:
        result += (shares.pop() - float(np.vdot(change, result)) / alignment) * step
    return result


def _backtrack(objective: Objective, point: Point, direction: Array, decrease: float) -> Point | None:
    length = 1.0
    while length * decrease > 1e-12 * abs(point.value):
        moved = objective.at(point.parameters + length * direction)
        if moved.value <= point.value - 1e-4 * length * decrease:
            return moved
        parabola = 0.5 * length * decrease / (moved.value - point.value + length * decrease)
        length *= min(0.5, max(0.05, parabola))
    return None
