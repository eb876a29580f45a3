"""Fits a linear model, choosing its decay by cross-validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from cnnpipe.core.linear import descent
from cnnpipe.core.linear.descent import Objective, Preconditioner, minimize
from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.linear.model import Loss
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import assign_folds

N_FOLDS = 5
_TOLERANCE = 1e-6
_VALIDATION_TOLERANCE = 1e-4  # Ranking the decays takes far less precision than the final fit.


@dataclass(frozen=True)
class Problem:
    loss: Loss
    targets: Array  # (output, row): one-hot for softmax, ±1 for ridge, or one numeric row
    classes: Array | None  # Each row's class number.
    weights: Array  # Summing to one.
    groups: Array
    intercept: bool

    @property
    def row_loss(self) -> descent.RowLoss:
        return descent.cross_entropy if self.loss == "softmax" else descent.squared_error

    def folds(self, seed: int) -> Array:
        classes = np.zeros_like(self.groups) if self.classes is None else self.classes
        return assign_folds(classes, self.groups, N_FOLDS, seed)

    def assess(self, scores: Array) -> tuple[float, float]:
        """The weighted accuracy (R² for a numeric target) and the mean loss."""
        loss = float(self.row_loss(scores, self.targets)[0] @ self.weights)
        if self.classes is not None:
            return min(1.0, round(float((scores.argmax(axis=0) == self.classes) @ self.weights), 12)), loss
        deviations = self.targets[0] - self.targets[0] @ self.weights
        return 1 - 2 * loss / float(deviations**2 @ self.weights), loss


class Trial(NamedTuple):
    decay: float
    score: float
    loss: float


class Solver(Protocol):
    def held_out_scores(self, decay: float) -> Array: ...

    def solve(self, decay: float) -> Array: ...


@dataclass(frozen=True)
class Fit:
    parameters: Array  # (output, column + 1), with the intercept last
    decay: float
    objective: float
    score: float
    converged: bool
    history: list[float]  # The objective after each iteration; empty for a closed form.
    trials: list[Trial]


def fit(
    matrix: Matrix,
    problem: Problem,
    decay: float | None,
    mean_square: float,
    closed_form: bool,
    max_iter: int,
    seed: int,
    report: Callable[[Trial], None],
) -> Fit:
    """With no `decay`, choose one. `mean_square` is the columns' mean variance."""
    folds = problem.folds(seed) if decay is None else np.zeros_like(problem.groups)
    solver = _closed_form(matrix, problem, folds) if closed_form else _Iterative(matrix, problem, folds, max_iter)
    trials = []
    if decay is None:
        trials = _search(solver.held_out_scores, problem, mean_square * matrix.shape[1], report)
        decay = _choose(trials, problem).decay
    parameters = solver.solve(decay)
    score, loss = problem.assess(matrix.scores(parameters[None])[0])
    objective = loss + 0.5 * decay * float(np.square(parameters[:, :-1]).sum())
    converged, history = (solver.converged, solver.history) if isinstance(solver, _Iterative) else (True, [])
    return Fit(parameters, decay, objective, score, converged, history, trials)


def _closed_form(matrix: Matrix, problem: Problem, folds: Array) -> Solver:
    from cnnpipe.core.linear.ridge import TallRidge, WideRidge

    if matrix.values is not None and matrix.shape[0] <= matrix.shape[1]:
        return WideRidge(matrix.values, problem.targets, problem.weights, problem.groups, problem.intercept)
    return TallRidge(matrix, problem.targets, problem.weights, folds, problem.intercept)


def _search(
    held_out_scores: Callable[[float], Array], problem: Problem, total_variance: float, report: Callable[[Trial], None]
) -> list[Trial]:
    """Weaken the decay by steps of √10, until two steps in a row bring nothing."""
    strongest = round(2 * math.log10(total_variance)) - (4 if problem.loss == "softmax" else 2)
    trials: list[Trial] = []
    for half_decades in range(strongest, strongest - 16, -1):
        decay = 10 ** (half_decades / 2)
        trials.append(Trial(decay, *problem.assess(held_out_scores(decay))))
        report(trials[-1])
        losses = [trial.loss for trial in trials]
        has_settled = len(losses) > 2 and min(losses[-2:]) > 0.999 * min(losses[:-2])
        if has_settled or (trials[-1].score == 1 and losses[-1] < 0.01):
            break
    return trials


def _choose(trials: list[Trial], problem: Problem) -> Trial:
    """The lowest loss among the trials whose accuracy is within a standard error of the best."""
    best = max(trial.score for trial in trials)
    margin = 0.0 if problem.classes is None else math.sqrt(best * (1 - best) / len(problem.weights))
    return min((trial for trial in trials if trial.score >= best - margin), key=lambda trial: trial.loss)


class _Iterative:
    """Fits all folds at once, each decay starting from the last one's solution."""

    def __init__(self, matrix: Matrix, problem: Problem, folds: Array, max_iter: int) -> None:
        self._folds, self._max_iter = folds, max_iter
        self._whole = Objective(matrix, problem.row_loss, problem.targets, problem.weights[None], 0, problem.intercept)
        self._preconditioner = Preconditioner.sketch(matrix)
        self._path: dict[float, Array] = {}
        self.converged, self.history = True, list[float]()
        # A squared error has the target's units, and cross-entropy has none.
        self._unit = 1.0 if problem.loss == "softmax" else 0.01 * float(problem.targets.var())
        if folds.any():
            weights = problem.weights * (folds != np.arange(folds.max() + 1)[:, None])
            narrow = _narrowed(matrix)
            self._folded = replace(self._whole, matrix=narrow, weights=weights / weights.sum(axis=1, keepdims=True))
            self._fold_preconditioner = self._preconditioner if narrow is matrix else Preconditioner.sketch(narrow)
            self._start = self._folded.zeros()

    def held_out_scores(self, decay: float) -> Array:
        tolerance = _VALIDATION_TOLERANCE * self._unit * len(self._start)
        objective = replace(self._folded, decay=decay)
        point = minimize(objective, self._fold_preconditioner, self._start, tolerance, self._max_iter).point
        self._start = point.parameters
        if objective.matrix is self._whole.matrix:
            self._path[decay] = point.parameters.mean(axis=0, keepdims=True)
        return point.scores[self._folds, :, np.arange(len(self._folds))].T

    def solve(self, decay: float) -> Array:
        start = self._path.get(decay, self._whole.zeros())
        objective = replace(self._whole, decay=decay)
        result = minimize(objective, self._preconditioner, start, _TOLERANCE * self._unit, self._max_iter)
        self.converged, self.history = result.converged, result.values
        parameters: Array = result.point.parameters[0]
        return parameters


def _narrowed(matrix: Matrix) -> Matrix:
    """A fit sees only the rows' inner products, so a square matrix with the same ones can stand in."""
    n_rows, n_columns = matrix.shape
    if matrix.values is None or n_columns < 3 * n_rows:
        return matrix
    gram = (matrix.values @ matrix.values.T).astype(np.float64)
    gram[np.diag_indices(n_rows)] += 1e-7 * np.trace(gram) + 1e-30  # More than float32's rounding took away.
    return Matrix.of(np.linalg.cholesky(gram).astype(np.float32))
