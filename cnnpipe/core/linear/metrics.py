"""Scores of predictions against the truth."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array

_Z95, _ONE_SIDED_Z95 = 1.959964, 1.644854


def natural_order(names: Iterable[str]) -> list[str]:
    """Distinct names, sorted with 2 before 10."""

    def key(name: str) -> tuple[list[Any], str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))], name

    return sorted(set(names), key=key)


def class_numbers(labels: Iterable[str], classes: Iterable[str]) -> Array:
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[label] for label in labels], np.intp)


def wilson_interval(share: float, n_trials: int) -> list[float]:
    """The 95% interval, which stays sensible for few images and near 0 or 1."""
    spread = _Z95**2 / n_trials
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return [max(0.0, min(low, share)), min(1.0, max(high, share))]


def beats_baseline(accuracy: float, baseline: float, n_trials: int) -> bool:
    """Whether an accuracy is above the majority class's share by more than luck would put it, 19 times in 20."""
    luck = _ONE_SIDED_Z95 * math.sqrt(baseline * (1 - baseline) / n_trials)
    return accuracy == 1 or accuracy > baseline + luck


def classification_report(labels: Array, predictions: Array, classes: list[str], n_groups: int) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. The interval counts groups, not their images."""
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (class_numbers(labels, classes), class_numbers(predictions, classes)), 1)
    hits, actual, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    accuracy = float(hits.sum() / len(labels))

    def share(part: int, total: int) -> float | None:
        return float(part / total) if total else None

    return {
        "accuracy": accuracy,
        "accuracy_interval": wilson_interval(accuracy, n_groups),
        "balanced_accuracy": float(np.mean(hits[actual > 0] / actual[actual > 0])),
        "majority_baseline": float(actual.max() / len(labels)),
        "images": len(labels),
        "classes": classes,
        "confusion": confusion.tolist(),
        "per_class": {
            name: {
                "images": int(actual[i]),
                "recall": share(hits[i], actual[i]),
                "precision": share(hits[i], predicted[i]),
                "f1": share(2 * hits[i], actual[i] + predicted[i]),
            }
            for i, name in enumerate(classes)
        },
    }


def with_overlaps(report: dict[str, Any]) -> dict[str, Any]:
    """Adds each class's intersection over union, and their mean, to a classification report of pixels."""
    confusion = np.array(report["confusion"])
    hits = np.diag(confusion)
    unions = confusion.sum(axis=0) + confusion.sum(axis=1) - hits
    overlaps = [float(hit / union) if union else None for hit, union in zip(hits, unions, strict=True)]
    rows = zip(report["per_class"].items(), overlaps, strict=True)
    per_class = {name: figures | {"iou": overlap} for (name, figures), overlap in rows}
    return report | {"mean_iou": float(np.mean(hits[unions > 0] / unions[unions > 0])), "per_class": per_class}


def regression_report(targets: Array, predictions: Array) -> dict[str, Any]:
    mean_square = float(np.mean(np.square(predictions - targets)))
    r2 = 1 - mean_square / float(targets.var()) if np.ptp(targets) else None
    return {"r2": r2, "rmse": math.sqrt(mean_square), "images": len(targets)}
