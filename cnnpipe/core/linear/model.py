from dataclasses import dataclass
from typing import Literal

import numpy as np

from cnnpipe.core.regions import Array

type Loss = Literal["softmax", "ridge"]


@dataclass(frozen=True)
class LinearModel:
    weights: Array  # (class, input); one row for a numeric target
    intercept: Array
    loss: Loss
    classes: Array | None
    temperature: float | None = None  # With one, a ridge classifier gives probabilities.

    @property
    def gives_probabilities(self) -> bool:
        return self.loss == "softmax" or self.temperature is not None

    def scores(self, rows: Array) -> Array:
        """(image, class), in float64: with standardizing folded in, the terms can be large and cancel."""
        scores: Array = rows.astype(np.float64) @ self.weights.T + self.intercept
        return scores

    def predictions(self, scores: Array) -> Array:
        return scores[:, 0] if self.classes is None else self.classes[scores.argmax(axis=1)]

    def probabilities(self, scores: Array) -> Array | None:
        return softmax(scores / (self.temperature or 1)) if self.gives_probabilities else None


def softmax(scores: Array) -> Array:
    """Probabilities along the last axis."""
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    probabilities: Array = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities
