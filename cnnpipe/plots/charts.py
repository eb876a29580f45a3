"""Charts of models and evaluations. They need the `plot` extra."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cnnpipe.core.regions import Array
from cnnpipe.errors import missing_extra

_MOST_NAMED_CLASSES = 40


def _figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("plot", "A picture of a model or an evaluation") from error
    return Figure((width, height), dpi=110, layout="constrained")


def _rendered(figure: Any) -> Image.Image:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A label in a script that the font lacks.
        figure.savefig(content, format="png", bbox_inches="tight")
    return Image.open(content).convert("RGB")


def training_curves(training: dict[str, Any], decay: float, weights: Array) -> Image.Image:
    """The descent and the cross-validation, where there were any; otherwise the weights."""
    history, trials = training["objective_history"], training["cross_validation"]
    n_panels = max(1, bool(history) + bool(trials))
    figure = _figure(5.2 * n_panels, 4)
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    if trials:
        axes, decays = panels.pop(), [trial["decay"] for trial in trials]
        axes.semilogx(decays, [trial["score"] for trial in trials], "o-", color="C0")
        axes.axvline(decay, color="grey", linestyle=":")
        axes.set(xlabel="decay", title=f"Cross-validation chose {decay:.3g}")
        axes.set_ylabel(training["score_name"], color="C0")
        losses = axes.twinx()
        losses.semilogx(decays, [trial["loss"] for trial in trials], "s--", color="C1")
        losses.set_ylabel("held-out loss", color="C1")
    if history:
        panels[0].plot(range(1, len(history) + 1), history)
        panels[0].set(xlabel="iteration", ylabel="objective", title=f"Training ended at {history[-1]:.6g}")
    elif panels:
        panels[0].hist(weights.ravel(), 60)
        panels[0].set(xlabel="weight", ylabel="count", title=f"Solved directly at decay {decay:.3g}")
    return _rendered(figure)


def _shortened(name: str) -> str:
    """Long names often differ only at their ends."""
    return name if len(name) <= 25 else f"{name[:12]}…{name[-12:]}"


def confusion_chart(report: dict[str, Any]) -> Image.Image:
    confusion, classes = np.array(report["confusion"]), [_shortened(name) for name in report["classes"]]
    side = min(11.0, 4.2 + 0.3 * len(classes))
    figure = _figure(side, side)
    axes = figure.subplots()
    shares = confusion / np.maximum(1, confusion.sum(axis=1, keepdims=True))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    unit = "pixels" if "mean_iou" in report else "images"
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_title(f"Accuracy {report['accuracy']:.1%} on {report['images']:,} {unit}")
    if len(classes) <= _MOST_NAMED_CLASSES:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, classes)) > 2 else {}
        axes.set_xticks(range(len(classes)), classes, parse_math=False, **slant)
        axes.set_yticks(range(len(classes)), classes, parse_math=False)
        for row, column in np.argwhere(confusion):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, confusion[row, column], ha="center", va="center", color=colour, size=8)
    return _rendered(figure)


def regression_chart(report: dict[str, Any], targets: Sequence[float] | Array, predictions: Array) -> Image.Image:
    figure = _figure(5, 5)
    axes = figure.subplots()
    axes.scatter(targets, predictions, s=10, alpha=0.6)
    axes.axline((targets[0], targets[0]), slope=1, color="grey", linestyle=":")
    r2 = "" if report["r2"] is None else f"R² {report['r2']:.3f}, "
    axes.set(xlabel="true", ylabel="predicted", title=f"{r2}RMSE {report['rmse']:.4g} on {report['images']:,} images")
    return _rendered(figure)
