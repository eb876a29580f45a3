"""Scores a model's predictions a batch at a time, into an evaluation's arrays and its report."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cnnpipe.core.budget import COLUMN_BYTES, PYTHON_BYTES, MiB
from cnnpipe.core.linear.metrics import (
    accuracy_of,
    beats_baseline,
    classification_report,
    r_squared,
    regression_report,
    with_overlaps,
)
from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array, spans
from cnnpipe.pipeline.copies import compare_with_training
from cnnpipe.pipeline.rows import Rows
from cnnpipe.running.progress import log
from cnnpipe.running.text import listed
from cnnpipe.store.appender import ScoreAppender
from cnnpipe.store.draft import Draft
from cnnpipe.store.models import ModelArtifact

_BATCH_SCORES = 2**19
_CONFUSION_BYTES = 90  # For each pair of classes: the report holds the matrix as Python lists, and then as JSON.


def scoring_bytes(trained: ModelArtifact, n_images: int) -> int:
    """The memory that scoring takes, apart from reading the features."""
    n_classes, n_inputs = trained.chunkings["weights"].shape
    n_compared = n_images + math.prod(trained.chunkings["trained_on"].shape)
    weights_and_batches = 8 * n_classes * n_inputs + 64 * MiB
    return PYTHON_BYTES + COLUMN_BYTES * n_compared + weights_and_batches + _CONFUSION_BYTES * n_classes**2


def score_into(draft: Draft, trained: ModelArtifact, dataset: Rows, chosen: Array) -> dict[str, Any]:
    """Store the chosen images' predictions, and return the report on them."""
    model = trained.model
    batches = _predict_into(draft, model, dataset.rows(chosen), int(np.count_nonzero(chosen)))
    predictions = np.concatenate(list(batches))
    draft.put("prediction", predictions, "image")
    for name in ("id", "label", "pixel_hash"):
        draft.put(name, dataset.columns[name][chosen], "image")
    is_copy, n_groups = compare_with_training(dataset.columns, chosen, trained)

    if model.classes is None:
        truth = dataset.columns["target"][chosen]
        report = _regression(truth, predictions, n_groups)
        report |= _near_copies(is_copy, truth, predictions, r_squared, "r2")
        draft.put("target", truth, "image")
    else:
        truth = dataset.columns["label"][chosen]
        report = _classification(truth, predictions, model.classes.tolist(), n_groups, trained.is_of_pixels)
        report |= _near_copies(is_copy, truth, predictions, accuracy_of, "accuracy")
        draft.put("confusion", np.array(report["confusion"]), "true_class", "predicted_class")
        draft.put("classes", model.classes, "class")
    if is_copy is not None:
        draft.put("near_copy", is_copy, "image")
    return report


def warn_of_no_skill(score: float, majority_share: float | None, n_groups: int) -> None:
    """`score` is an accuracy or, with no `majority_share`, an R²."""
    if majority_share is None and score <= 0:
        log.warning("the model does no better than always answering the mean; check the targets, or try other features")
    if majority_share is not None and not beats_baseline(score, majority_share, n_groups):
        log.warning(
            f"the model does no better than the majority class, within chance ({score:.1%} against "
            f"{majority_share:.1%}); check the labels, or try other features"
        )


def _predict_into(draft: Draft, model: LinearModel, batches: Iterator[Array], n_images: int) -> Iterator[Array]:
    """Each batch's predictions. With many classes the scores would not fit in memory, so they go straight to disk."""
    n_outputs = len(model.intercept)
    names = [] if model.classes is None else ["score", "probability"] if model.gives_probabilities else ["score"]
    appenders = {name: ScoreAppender(draft, name, n_images, n_outputs) for name in names}
    for batch in batches:
        for rows in spans(len(batch), _BATCH_SCORES // n_outputs):
            scores = model.scores(batch[rows])
            for name, values in (("score", scores), ("probability", model.probabilities(scores))):
                if name in appenders and values is not None:
                    appenders[name].append(values)
            yield model.predictions(scores)
    for appender in appenders.values():
        appender.finish()


def _regression(targets: Array, predictions: Array, n_groups: int) -> dict[str, Any]:
    report = regression_report(targets, predictions)
    if report["r2"] is not None:
        warn_of_no_skill(report["r2"], None, n_groups)
    return report


def _classification(
    labels: Array, predictions: Array, known: list[str], n_groups: int, of_pixels: bool
) -> dict[str, Any]:
    unseen = natural_order(set(labels) - set(known))
    if unseen:
        log.warning(f"the model never saw the labels {listed(unseen)}; those images count as mistakes")
    report = classification_report(labels, predictions, known + unseen, n_groups)
    report["unseen_classes"] = unseen
    if of_pixels:  # A background may cover nearly everything, so accuracy says little.
        warn_of_no_skill(report["balanced_accuracy"], 1 / len(report["classes"]), n_groups)
        return with_overlaps(report)
    warn_of_no_skill(report["accuracy"], report["majority_baseline"], n_groups)
    return report


def _near_copies(
    is_copy: Array | None, truth: Array, predictions: Array, score: Callable[[Array, Array], float | None], name: str
) -> dict[str, Any]:
    """How many images are near copies of training ones, and the score without them. None where that is unknown."""
    n_copies = score_without = None
    if is_copy is not None:
        n_copies = int(np.count_nonzero(is_copy))
        score_without = None if is_copy.all() else score(truth[~is_copy], predictions[~is_copy])
    return {"near_copies": n_copies, f"{name}_without_near_copies": score_without}
