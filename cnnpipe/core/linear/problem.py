"""What is to be fitted: the settings, and the targets, weights and groups that they give the rows."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.linear.losses import RowLoss, cross_entropy, squared_error
from cnnpipe.core.linear.matrix import Scores
from cnnpipe.core.linear.metrics import score_name
from cnnpipe.core.linear.model import Loss
from cnnpipe.core.names import class_numbers, natural_order
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import assign_folds, number_in_order
from cnnpipe.core.values import as_amount, as_count, one_of
from cnnpipe.errors import CnnpipeError

N_FOLDS = 5
_AMPLE_GROUPS = 8000  # Held out, they give an accuracy to half a point, and rank decays far more finely.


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
    max_decay: float | None = None

    def __post_init__(self) -> None:
        if self.decay is not None:
            object.__setattr__(self, "decay", as_amount(self.decay, "decay", zero=True))
        if self.max_decay is not None:
            object.__setattr__(self, "max_decay", as_amount(self.max_decay, "max_decay"))
        if self.loss is not None:
            one_of(self.loss, Loss, "loss")
        object.__setattr__(self, "max_iter", as_count(self.max_iter, "max_iter"))
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))


@dataclass(frozen=True)
class Problem:
    settings: Training
    loss: Loss
    truth: Array  # Each row's class number, or its target less the `offset`.
    weights: Array  # Summing to one.
    groups: Array
    class_names: Array | None = None
    offset: float = 0.0

    @property
    def n_rows(self) -> int:
        return len(self.truth)

    @property
    def n_outputs(self) -> int:
        return 1 if self.class_names is None else len(self.class_names)

    @property
    def is_numeric(self) -> bool:
        return self.class_names is None

    @property
    def row_loss(self) -> RowLoss:
        return cross_entropy if self.loss == "softmax" else squared_error

    @property
    def loss_unit(self) -> float:
        """What a tolerance is relative to. A number's squared error has its units, and a class's loss has none."""
        return 0.01 * float(self.truth.var()) if self.is_numeric else 1.0

    @property
    def needs_temperature(self) -> bool:
        return self.settings.calibrate and self.loss == "ridge" and not self.is_numeric

    @functools.cached_property
    def n_folds(self) -> int:
        """How many of the five folds are held out in turn: only as many as give a precise score."""
        if self.settings.decay is not None and not self.needs_temperature:
            return 0
        n_groups = int(self.groups.max()) + 1
        return min(N_FOLDS, n_groups, math.ceil(N_FOLDS * _AMPLE_GROUPS / n_groups))

    @functools.cached_property
    def folds(self) -> Array:
        """Each row's fold, or `n_folds` if it is never held out."""
        strata = np.zeros_like(self.groups) if self.is_numeric else self.truth
        folds: Array = np.minimum(assign_folds(strata, self.groups, N_FOLDS, self.settings.seed), self.n_folds)
        return folds

    @property
    def score_name(self) -> str:
        return score_name(self.is_numeric, self.settings.balance)

    @property
    def baseline(self) -> float:
        """The accuracy of always answering the majority class."""
        return float(np.bincount(self.truth, self.weights).max())

    def likely_decay(self, total_variance: float) -> float:
        """Where signal and noise are equal, the best ridge decay is the columns' total variance over the rows."""
        ridge_decay = total_variance / self.n_rows
        flatness = 3 * math.sqrt(self.n_outputs) if self.loss == "softmax" else 1  # Cross-entropy curves less.
        return ridge_decay / flatness

    def assess(self, scores: Scores) -> tuple[float, float]:
        """The weighted accuracy (R² for a numeric target) and the mean loss, over the rows that are scored."""
        weights, losses, hits = np.zeros((3, self.n_rows))
        for rows, values in scores:
            weights[rows] = self.weights[rows]
            losses[rows] = self.row_loss(values, self.truth[rows]).losses
            hits[rows] = values.argmax(axis=0) == self.truth[rows]
        loss = float(np.average(losses, weights=weights))
        if not self.is_numeric:
            return min(1.0, round(float(np.average(hits, weights=weights)), 12)), loss
        return 1 - 2 * loss / float(self.truth.var()), loss


def pose(truth: Array, groups: Array, settings: Training) -> Problem:
    """`truth` has a value a row: floats are numbers to predict, and anything else names a class."""
    posing = _pose_regression if truth.dtype.kind == "f" else _pose_classification
    problem = posing(truth, number_in_order(groups), settings)
    if problem.n_folds and problem.groups.max() == 0:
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
    targets = targets.astype(np.float64)
    offset = float(targets.mean()) if settings.intercept else 0.0  # It would swamp a descent's float32 scores.
    return Problem(settings, "ridge", targets - offset, weights, groups, offset=offset)


def _pose_classification(labels: Array, groups: Array, settings: Training) -> Problem:
    texts = [str(label) for label in labels]
    names = natural_order(texts)
    if len(names) < 2:
        raise CnnpipeError(f"the training images have one class only, '{names[0]}'; training needs at least two")
    classes = class_numbers(texts, names)
    weights = 1 / np.bincount(classes)[classes] if settings.balance else np.ones(len(classes))
    loss = settings.loss or "softmax"
    return Problem(settings, loss, classes, weights / weights.sum(), groups, np.array(names, object))
