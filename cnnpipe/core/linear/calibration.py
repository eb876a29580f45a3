"""The temperature that turns a ridge classifier's scores into probabilities."""

import math

import numpy as np

from cnnpipe.core.linear.matrix import Scores
from cnnpipe.core.linear.model import softmax
from cnnpipe.core.linear.problem import Problem
from cnnpipe.core.regions import Array

_COLDEST, _HOTTEST = 1e-4, 1e3  # For scores that aim at ±1.
_MOST_SCORES = 2**21


def fit_temperature(held_out: Scores, problem: Problem) -> float:
    """The T at which softmax(scores / T) has the least cross-entropy."""
    rows, scores = _sample(held_out, problem)
    classes, weights = problem.truth[rows], problem.weights[rows]
    # Laplace's rule of succession: a few images, all of them right, are no ground for certainty.
    doubt = 2 / (len(classes) + 2)
    own_scores = scores[np.arange(len(classes)), classes]
    wanted = np.average((1 - doubt) * own_scores + doubt * scores.mean(axis=1), weights=weights)
    # At the minimum, the probabilities expect the score that the true classes have. Colder ones expect more.
    colder, hotter = _COLDEST, _HOTTEST
    while hotter > 1.001 * colder:
        middle = math.sqrt(colder * hotter)
        expected = np.average((softmax(scores / middle) * scores).sum(axis=1), weights=weights)
        colder, hotter = (middle, hotter) if expected > wanted else (colder, middle)
    return hotter


def _sample(held_out: Scores, problem: Problem) -> tuple[Array, Array]:
    """Rows, and their scores as (row, class). One number needs no more than a few thousand of them."""
    n_held_out = np.count_nonzero(problem.folds < problem.n_folds)
    share = _MOST_SCORES / (n_held_out * problem.n_outputs)
    is_drawn = np.random.default_rng(0).random(problem.n_rows) < share
    drawn = [(rows[is_drawn[rows]], scores.T[is_drawn[rows]]) for rows, scores in held_out]
    return np.concatenate([rows for rows, _ in drawn]), np.concatenate([scores for _, scores in drawn])
