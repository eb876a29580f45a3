"""Labels are seldom drawn in the classes' true shares. Unlabeled rows tell those, and the intercepts can follow."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.regions import Array

# The whole of Bayes' correction gives the best accuracy, and loses rare classes. Most of it gives the best overlap.
_STRENGTH = 2 / 3
_LEAST_SHARE = 0.005


def predicted_shares(model: LinearModel, batches: Iterable[Array]) -> Array:
    predictions = np.concatenate([model.scores(rows).argmax(axis=1) for rows in batches])
    return np.bincount(predictions, minlength=len(model.intercept)) / len(predictions)


def leaning(model: LinearModel, shares: Array, training_shares: Array) -> LinearModel:
    """A softmax model that expects these shares of its classes, more than those it was trained on."""
    shift = _STRENGTH * np.log((shares + _LEAST_SHARE) / training_shares)
    return replace(model, intercept=model.intercept + shift - shift.mean())
