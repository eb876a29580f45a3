"""The ways to minimize a problem's objective, and to score its held-out rows."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from cnnpipe.core.linear.descent import Objective, Preconditioner, minimize
from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.linear.problem import Problem
from cnnpipe.core.regions import Array

_TOLERANCE = 1e-6
_VALIDATION_TOLERANCE = 1e-4  # Ranking the decays takes far less precision than the final fit.


class Solver(Protocol):
    def held_out_scores(self, decay: float) -> Array: ...

    def solve(self, decay: float) -> Array: ...


def closed_form(matrix: Matrix, problem: Problem) -> Solver:
    from cnnpipe.core.linear.ridge import TallRidge, WideRidge

    if matrix.values is not None and matrix.shape[0] <= matrix.shape[1]:
        return WideRidge(matrix.values, problem.targets, problem.weights, problem.groups, problem.settings.intercept)
    return TallRidge(matrix, problem.targets, problem.weights, problem.folds(), problem.settings.intercept)


class Iterative:
    """Fits all folds at once, each decay starting from the last one's solution."""

    def __init__(self, matrix: Matrix, problem: Problem) -> None:
        folds = problem.folds()
        self._folds, self._max_iter = folds, problem.settings.max_iter
        self._whole = Objective(
            matrix, problem.row_loss, problem.targets, problem.weights[None], 0, problem.settings.intercept
        )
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
