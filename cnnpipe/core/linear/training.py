"""Fits a linear model to rows of features, choosing its decay by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnpipe.core.linear.calibration import fit_temperature
from cnnpipe.core.linear.matrix import Blocks, Matrix, Scaling, scaled_matrix
from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.linear.plans import Plan
from cnnpipe.core.linear.problem import Problem, Training, pose
from cnnpipe.core.linear.search import Trial, choose, search
from cnnpipe.core.linear.solvers import Iterative, Solver, closed_form
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError


@dataclass(frozen=True)
class Fit:
    model: LinearModel
    decay: float
    objective: float
    score: float
    converged: bool
    history: list[float]  # The objective after each iteration; empty for a closed form.
    trials: list[Trial]

    @property
    def validated_score(self) -> float | None:
        return next((trial.score for trial in self.trials if trial.decay == self.decay), None)

    def summary(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "converged": self.converged,
            "iterations": len(self.history),
            "training_score": self.score,
            "cross_validated_score": self.validated_score,
            "temperature": self.model.temperature,
            "objective_history": self.history,
            "cross_validation": [trial._asdict() for trial in self.trials],
        }


def fit_linear(read: Blocks, n_columns: int, problem: Problem, plan: Plan, report: Callable[[Trial], None]) -> Fit:
    """`read` yields the rows, in batches, anew each time it is called. `report` is told of each decay tried."""
    matrix, scaling = _scaled(read, n_columns, problem, plan.in_memory)
    solver = closed_form(matrix, problem) if plan.closed_form else Iterative(matrix, problem, plan)
    decay, trials, temperature = problem.settings.decay, [], None
    if decay is None:
        trials = _validate(solver, problem, scaling, report)
        decay = choose(trials, problem).decay
    if problem.needs_temperature:
        temperature = fit_temperature(solver.held_out_scores(decay), problem)
    parameters = solver.solve(decay)
    score, loss = problem.assess(matrix.scores(parameters.astype(np.float32)))
    slopes, intercept = parameters[:, :-1].astype(np.float64), parameters[:, -1].astype(np.float64) + problem.offset
    objective = loss + 0.5 * decay * float(np.square(slopes).sum())
    converged, history = (solver.converged, solver.history) if isinstance(solver, Iterative) else (True, [])
    model = LinearModel(*scaling.fold(slopes, intercept), problem.loss, problem.class_names, temperature)
    return Fit(model, decay, objective, score, converged, history, trials)


def validate_ridge(rows: Array, truth: Array, groups: Array, *, balance: bool = False, seed: int = 0) -> Trial:
    """How well ridge on these features predicts groups that it has not seen: for comparing sets of features.

    It is the validation that `train` runs for ridge, on standardized columns, without the final fit. It tries about
    four decays. A thousand rows by a few thousand columns take a few tenths of a second.

    Parameters
    ----------
    rows : (row, column) array
        The features. They are not changed.
    truth : (row,) array
        Floats are numbers to predict. Integers or strings name classes.
    groups : (row,) array
        Rows with equal values are held out together. Give ``np.arange(len(rows))`` for none.
    balance : bool
        Weight the classes equally, in the fit and in the score.
    seed : int
        Deals the groups into folds. With no more rows than columns, each group is left out in turn instead.

    Returns
    -------
    Trial
        The chosen `decay`, its held-out `score` (accuracy, or R²) and its held-out `loss` (half the squared error).
        The loss is the steadier guide when labels are few.

    Examples
    --------
    >>> best = min(candidates, key=lambda rows: validate_ridge(rows, labels, groups).loss)
    """
    problem = pose(truth, groups, Training(loss="ridge", balance=balance, seed=seed))
    matrix, scaling = _scaled(lambda: [rows], rows.shape[1], problem, in_memory=True)
    trials = _validate(closed_form(matrix, problem), problem, scaling, lambda trial: None)
    return choose(trials, problem)


def _scaled(read: Blocks, n_columns: int, problem: Problem, in_memory: bool) -> tuple[Matrix, Scaling]:
    shape, settings = (problem.n_rows, n_columns), problem.settings
    matrix, scaling = scaled_matrix(read, shape, problem.weights, settings.standardize, settings.intercept, in_memory)
    if not scaling.mean_square:
        raise CnnpipeError("every training image has the same values; check the images and features")
    return matrix, scaling


def _validate(solver: Solver, problem: Problem, scaling: Scaling, report: Callable[[Trial], None]) -> list[Trial]:
    def attempt(decay: float) -> Trial:
        trial = Trial(decay, *problem.assess(solver.held_out_scores(decay)))
        report(trial)
        return trial

    return search(attempt, problem, scaling.mean_square * len(scaling.factor))
