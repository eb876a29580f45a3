"""Chooses a decay by its held-out loss and score, in few trials."""

import math
from collections.abc import Callable
from typing import NamedTuple

from cnnpipe.core.linear.problem import Problem

_MOST_STEPS = 12  # Of √10, each way.
_NOTICEABLE = 1e-3  # A relative change in the loss.


class Trial(NamedTuple):
    decay: float
    score: float  # Accuracy, or R² for a numeric target.
    loss: float


def search(attempt: Callable[[float], Trial], problem: Problem, total_variance: float) -> list[Trial]:
    """Step by √10 until the lowest loss has a higher one on each side. The trials, strongest decay first."""
    # Where signal and noise are equal, the best ridge decay is the total variance over the number of rows.
    likely = total_variance / len(problem.weights) / (10 if problem.loss == "softmax" else 1)
    start = round(2 * math.log10(likely))
    trials = [attempt(10 ** (start / 2))]
    for step in range(start - 1, start - _MOST_STEPS, -1):
        trials.append(attempt(10 ** (step / 2)))
        if _is_weak_enough(trials):
            break
    for step in range(start + 1, start + _MOST_STEPS):
        if trials[0].loss > (1 - _NOTICEABLE) * min(trial.loss for trial in trials[1:]):
            break
        trials.insert(0, attempt(10 ** (step / 2)))
    return trials


def _is_weak_enough(trials: list[Trial]) -> bool:
    *earlier, last = trials
    losses = [trial.loss for trial in trials]
    is_past_the_best = last.loss > (1 + _NOTICEABLE) * min(losses) and last.score <= earlier[-1].score
    has_settled = len(trials) > 2 and min(losses[-2:]) > (1 - _NOTICEABLE) * min(losses[:-2])
    is_solved = last.score == 1 and last.loss < 0.01
    return is_past_the_best or has_settled or is_solved


def choose(trials: list[Trial], problem: Problem) -> Trial:
    """The lowest loss among the trials whose accuracy is within a standard error of the best."""
    best = max(trial.score for trial in trials)
    margin = 0.0 if problem.classes is None else math.sqrt(best * (1 - best) / len(problem.weights))
    return min((trial for trial in trials if trial.score >= best - margin), key=lambda trial: trial.loss)
