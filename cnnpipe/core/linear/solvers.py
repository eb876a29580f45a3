"""The ways to minimize a problem's objective, and to score its held-out rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from cnnpipe.core.linear.descent import Minimizer, Objective
from cnnpipe.core.linear.matrix import Matrix, Scores
from cnnpipe.core.linear.plans import AMPLE_OUTPUTS, Plan, fold_batches
from cnnpipe.core.linear.preconditioner import Preconditioner, PrincipalAxes
from cnnpipe.core.linear.problem import Problem
from cnnpipe.core.regions import Array

_TOLERANCE = 1e-6
# Shares of the objective. Ranking the decays takes far less precision than the final fit.
_VALIDATION_TOLERANCES = {"softmax": 2e-2, "ridge": 2e-3}
# A class's loss curves most at its borders, which lie about this far out from the overall mean towards its own.
_CENTRE_SHARE = 0.75
_GROWTH = {"softmax": 0.15, "ridge": 0.0}  # The scores grow about as this power of 1/decay.


class Solver(Protocol):
    def held_out_scores(self, decay: float) -> Scores: ...

    def solve(self, decay: float) -> Array:
        """(output, column + 1), with the intercept last."""


def closed_form(matrix: Matrix, problem: Problem) -> Solver:
    from cnnpipe.core.linear.ridge import TallRidge, WideRidge

    if matrix.values is not None and matrix.shape[0] <= matrix.shape[1]:
        return WideRidge(matrix.values, problem)
    return TallRidge(matrix, problem)


class Iterative:
    """Fits several folds at once, each decay starting where the last two solutions point."""

    def __init__(self, matrix: Matrix, problem: Problem, plan: Plan) -> None:
        self._matrix, self._problem, self._plan = matrix, problem, plan
        self._preconditioner = _preconditioner(matrix, plan)
        self._stand_in = _narrowed(matrix) if plan.narrowed else matrix
        self._fold_descents = list(self._prepare_folds())
        self._path: list[tuple[float, Array]] = []  # The last two decays, with the folds' parameters.
        self.converged, self.history = True, list[float]()

    def _prepare_folds(self) -> Iterator[tuple[slice, Objective, Minimizer]]:
        problem, plan = self._problem, self._plan
        preconditioner = _preconditioner(self._stand_in, plan) if plan.narrowed else self._preconditioner
        for folds in fold_batches(problem):
            weights = problem.weights * (problem.folds != np.arange(problem.n_folds)[folds, None])
            objective = self._objective(self._stand_in, weights / weights.sum(axis=1, keepdims=True))
            if problem.n_outputs >= AMPLE_OUTPUTS:  # Leaving rows out then saves more than copying the others costs.
                objective = objective.without_weightless_rows()
            yield folds, objective, self._minimizer(objective, preconditioner)

    def _objective(self, matrix: Matrix, weights: Array, decay: float = 0.0) -> Objective:
        problem = self._problem
        return Objective(matrix, problem.row_loss, problem.truth, weights, decay, problem.settings.intercept)

    def _minimizer(self, objective: Objective, preconditioner: Preconditioner) -> Minimizer:
        problem = self._problem
        if isinstance(preconditioner, PrincipalAxes) and problem.loss == "softmax" and problem.settings.intercept:
            preconditioner = replace(preconditioner, centres=_CENTRE_SHARE * objective.class_means(problem.n_outputs))
        return Minimizer(preconditioner, self._plan.n_remembered, problem.settings.max_iter)

    def _zeros(self, n_models: int, matrix: Matrix) -> Array:
        return np.zeros((n_models, self._problem.n_outputs, matrix.shape[1] + 1), np.float32)

    def _foreseen(self, decay: float) -> Array:
        """The folds' parameters change about linearly with the logarithm of the decay."""
        if not self._path:
            return self._zeros(self._problem.n_folds, self._stand_in)
        if len(self._path) == 1:
            first_decay, first = self._path[0]
            grown: Array = first * (first_decay / decay) ** _GROWTH[self._problem.loss]
            return grown
        (older_decay, older), (newer_decay, newer) = self._path
        n_steps = math.log(decay / newer_decay) / math.log(newer_decay / older_decay)
        foreseen: Array = newer + n_steps * (newer - older)
        return foreseen

    def held_out_scores(self, decay: float) -> Scores:
        problem, parameters = self._problem, self._foreseen(decay)
        others = [solution for solution in self._path if solution[0] != decay]
        self._path = [*others[-1:], (decay, parameters)]
        share = _VALIDATION_TOLERANCES[problem.loss]
        for folds, objective, minimize in self._fold_descents:
            descent = minimize(replace(objective, decay=decay), parameters[folds], lambda value: share * value)
            parameters[folds] = descent.point.parameters
        return self._stand_in.held_out_scores(parameters, problem.folds)

    def solve(self, decay: float) -> Array:
        problem = self._problem
        if problem.n_folds and not self._plan.narrowed:
            start = self._foreseen(decay).mean(axis=0, keepdims=True)
        else:
            start = self._zeros(1, self._matrix)
        objective = self._objective(self._matrix, problem.weights[None], decay)
        minimize = self._minimizer(objective, self._preconditioner)
        descent = minimize(objective, start, lambda _: _TOLERANCE * problem.loss_unit)
        self.converged, self.history = descent.converged, descent.values
        parameters: Array = descent.point.parameters[0]
        return parameters


def _preconditioner(matrix: Matrix, plan: Plan) -> Preconditioner:
    if not plan.hessian_rows:
        return PrincipalAxes.sketch(matrix, plan.rank)
    from cnnpipe.core.linear.sampled_hessian import SampledHessian

    return SampledHessian(matrix.sample(plan.hessian_rows))


def _narrowed(matrix: Matrix) -> Matrix:
    """A fit sees only the rows' inner products, so a square matrix with the same ones can stand in."""
    assert matrix.values is not None
    gram = (matrix.values @ matrix.values.T).astype(np.float64)
    gram[np.diag_indices(len(gram))] += 1e-7 * np.trace(gram) + 1e-30  # More than float32's rounding took away.
    return Matrix.of(np.linalg.cholesky(gram).astype(np.float32))
