"""Learning from unlabeled rows too.

A few strokes show neither the classes' true shares nor their variety. A model's own answers on unlabeled rows give
both: its intercepts follow the shares, and it is fitted again with those rows as it has labelled them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from cnnpipe.core.linear.matrix import Blocks
from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.regions import Array

_ROUNDS = 2
# The whole of Bayes' correction gives the best accuracy, and loses rare classes. Most of it gives the best overlap.
_STRENGTH = 2 / 3
_LEAST_SHARE = 0.005


def self_trained(model: LinearModel, unlabeled: Blocks, refit: Callable[[Array], LinearModel]) -> LinearModel:
    """Both `model` and `refit`, which adds the unlabeled rows with these labels, weight the classes equally."""
    for _ in range(_ROUNDS):
        assert model.classes is not None
        model = refit(model.classes[_class_numbers(_leaning(model, unlabeled), unlabeled())])
    return _leaning(model, unlabeled)


def _class_numbers(model: LinearModel, batches: Iterable[Array]) -> Array:
    return np.concatenate([model.scores(rows).argmax(axis=1) for rows in batches])


def _leaning(model: LinearModel, unlabeled: Blocks) -> LinearModel:
    numbers = _class_numbers(model, unlabeled())
    shares = np.bincount(numbers, minlength=len(model.intercept)) / len(numbers)
    shift = _STRENGTH * np.log(shares + _LEAST_SHARE)
    return replace(model, intercept=model.intercept + shift - shift.mean())
