"""What is to be fitted: the settings, and the targets, weights and groups that they give the rows."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from cnnpipe.core.linear import descent
from cnnpipe.core.linear.metrics import class_numbers, natural_order
from cnnpipe.core.linear.model import Loss
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import as_amount, as_count, one_of
from cnnpipe.core.splits import assign_folds, number_in_order
from cnnpipe.errors import CnnpipeError

N_FOLDS = 5


@dataclass(frozen=True)
class Training:
    """How to fit a linear model. `cnnpipe.train` describes each setting."""

    decay: float | None = None  # None chooses it by cross-validation.
    standardize: bool = True
    intercept: bool = True
    max_iter: int = 500
    loss: Loss | None = None  # None is softmax for classes, and ridge for numbers.
    balance: bool = False
    calibrate: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.decay is not None:
            object.__setattr__(self, "decay", as_amount(self.decay, "decay", zero=True))
        if self.loss is not None:
            one_of(self.loss, get_args(Loss), "loss")
        object.__setattr__(self, "max_iter", as_count(self.max_iter, "max_iter"))
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))


@dataclass(frozen=True)
class Problem:
    settings: Training
    loss: Loss
    targets: Array  # (output, row): one-hot for softmax, ±1 for ridge, or one numeric row
    class_names: Array | None
    classes: Array | None  # Each row's class number.
    weights: Array  # Summing to one.
    groups: Array

    @property
    def row_loss(self) -> descent.RowLoss:
        return descent.cross_entropy if self.loss == "softmax" else descent.squared_error

    @property
    def needs_temperature(self) -> bool:
        return self.settings.calibrate and self.loss == "ridge" and self.classes is not None

    @property
    def is_validated(self) -> bool:
        return self.settings.decay is None or self.needs_temperature

    @property
    def score_name(self) -> str:
        if self.classes is None:
            return "R²"
        return "balanced accuracy" if self.settings.balance else "accuracy"

    def folds(self) -> Array:
        """Each row's fold: all the same when nothing is validated."""
        nothing = np.zeros_like(self.groups)
        if not self.is_validated:
            return nothing
        return assign_folds(nothing if self.classes is None else self.classes, self.groups, N_FOLDS, self.settings.seed)

    def assess(self, scores: Array) -> tuple[float, float]:
        """The weighted accuracy (R² for a numeric target) and the mean loss."""
        loss = float(self.row_loss(scores, self.targets)[0] @ self.weights)
        if self.classes is not None:
            return min(1.0, round(float((scores.argmax(axis=0) == self.classes) @ self.weights), 12)), loss
        deviations = self.targets[0] - self.targets[0] @ self.weights
        return 1 - 2 * loss / float(deviations**2 @ self.weights), loss


def pose(truth: Array, groups: Array, settings: Training) -> Problem:
    """`truth` has a value a row: floats are numbers to predict, and anything else names a class."""
    posing = _pose_regression if truth.dtype.kind == "f" else _pose_classification
    problem = posing(truth, number_in_order(groups), settings)
    if problem.is_validated and problem.groups.max() == 0:
        raise CnnpipeError(
            "cross-validation needs training images in two groups or more; give a fixed decay, and do not calibrate"
        )
    return problem


def _pose_regression(targets: Array, groups: Array, settings: Training) -> Problem:
    if settings.loss == "softmax" or settings.balance:
        raise CnnpipeError("the targets are numbers, and the softmax loss and balancing are for classes; drop them")
    if not np.ptp(targets):
        raise CnnpipeError(f"every training target is {targets[0]:g}; there is nothing to learn")
    weights = np.full(len(targets), 1 / len(targets))
    return Problem(settings, "ridge", targets[None].astype(np.float64), None, None, weights, groups)


def _pose_classification(labels: Array, groups: Array, settings: Training) -> Problem:
    texts = [str(label) for label in labels]
    names = natural_order(texts)
    if len(names) < 2:
        raise CnnpipeError(f"the training images have one class only, '{names[0]}'; training needs at least two")
    classes = class_numbers(texts, names)
    weights = 1 / np.bincount(classes)[classes] if settings.balance else np.ones(len(classes))
    loss = settings.loss or "softmax"
    targets = np.where(classes == np.arange(len(names))[:, None], 1.0, 0.0 if loss == "softmax" else -1.0)
    return Problem(settings, loss, targets, np.array(names, object), classes, weights / weights.sum(), groups)
