"""The temperature that turns a ridge classifier's scores into probabilities."""

import math

import numpy as np

from cnnpipe.core.linear.model import softmax
from cnnpipe.core.regions import Array

_COLDEST, _HOTTEST = 1e-4, 1e3  # For scores that aim at ±1.


def fit_temperature(scores: Array, classes: Array, weights: Array) -> float:
    """The T at which softmax(scores / T) has the least cross-entropy. `scores` are held-out, as (row, class)."""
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
