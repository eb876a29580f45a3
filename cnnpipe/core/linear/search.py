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
    start = round(2 * math.log10(problem.likely_decay(total_variance)))
    end = start + _MOST_STEPS
    if most := problem.settings.max_decay:
        end = min(end, math.floor(2 * math.log10(most)) + 1)
        start = min(start, end - 1)
    trials = [attempt(10 ** (start / 2))]
    for step in range(start - 1, start - _MOST_STEPS, -1):
        trials.append(attempt(10 ** (step / 2)))
        if _is_weak_enough(trials, problem):
            break
    for step in range(start + 1, end):
        if trials[0].loss > (1 - _NOTICEABLE) * min(trial.loss for trial in trials[1:]):
            break
        trials.insert(0, attempt(10 ** (step / 2)))
    return trials


def _is_weak_enough(trials: list[Trial], problem: Problem) -> bool:
    *earlier, last = trials
    losses = [trial.loss for trial in trials]
    scores_better = last.score > earlier[-1].score + _standard_error(last.score, problem)
    is_past_the_best = last.loss > (1 + _NOTICEABLE) * min(losses) and not scores_better
    has_settled = len(trials) > 2 and min(losses[-2:]) > (1 - _NOTICEABLE) * min(losses[:-2])
    # Far too strong a decay is a plateau too, but one on which each step gains more than the last.
    is_setting_out = len(trials) > 2 and losses[-2] - losses[-1] > abs(losses[-3] - losses[-2])
    is_solved = last.score == 1 and last.loss < 0.01
    return is_past_the_best or (has_settled and not is_setting_out) or is_solved


def choose(trials: list[Trial], problem: Problem) -> Trial:
    """The lowest loss among the trials whose accuracy is within a standard error of the best."""
    best = max(trial.score for trial in trials)
    margin = _standard_error(best, problem)
    return min((trial for trial in trials if trial.score >= best - margin), key=lambda trial: trial.loss)


def _standard_error(accuracy: float, problem: Problem) -> float:
    """The rows of a group succeed or fail together."""
    return 0.0 if problem.is_numeric else math.sqrt(accuracy * (1 - accuracy) / (problem.groups.max() + 1))
