"""Scores of predictions against the truth."""

import math
from typing import Any

import numpy as np

from cnnpipe.core.names import class_numbers
from cnnpipe.core.regions import Array

_Z95, _ONE_SIDED_Z95 = 1.959964, 1.644854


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


def score_name(is_numeric: bool, balance: bool) -> str:
    if is_numeric:
        return "R²"
    return "balanced accuracy" if balance else "accuracy"


def accuracy_of(labels: Array, predictions: Array) -> float:
    return float(np.mean(predictions == labels))


def _share(part: int, total: int) -> float | None:
    return float(part / total) if total else None


def classification_report(labels: Array, predictions: Array, classes: list[str], n_groups: int) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. The interval counts groups, not their images."""
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (class_numbers(labels, classes), class_numbers(predictions, classes)), 1)
    hits, actual, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    accuracy = accuracy_of(labels, predictions)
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
                "recall": _share(hits[i], actual[i]),
                "precision": _share(hits[i], predicted[i]),
                "f1": _share(2 * hits[i], actual[i] + predicted[i]),
            }
            for i, name in enumerate(classes)
        },
    }


def with_overlaps(report: dict[str, Any]) -> dict[str, Any]:
    """Adds each class's intersection over union, and their mean, to a classification report of pixels."""
    confusion = np.array(report["confusion"])
    hits = np.diag(confusion)
    unions = confusion.sum(axis=0) + confusion.sum(axis=1) - hits
    per_class = {
        name: report["per_class"][name] | {"iou": _share(hit, union)}
        for name, hit, union in zip(report["classes"], hits, unions, strict=True)
    }
    mean_iou = float(np.mean(hits[unions > 0] / unions[unions > 0]))
    return report | {"mean_iou": mean_iou, "per_class": per_class}


def r_squared(targets: Array, predictions: Array) -> float | None:
    """None if the targets are all the same."""
    mean_square = float(np.mean(np.square(predictions - targets)))
    return 1 - mean_square / float(targets.var()) if np.ptp(targets) else None


def regression_report(targets: Array, predictions: Array) -> dict[str, Any]:
    rmse = math.sqrt(np.mean(np.square(predictions - targets)))
    return {"r2": r_squared(targets, predictions), "rmse": rmse, "images": len(targets)}
