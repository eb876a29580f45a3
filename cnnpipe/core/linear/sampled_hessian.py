"""A preconditioner for large ridge problems, whose Hessian a sample of the rows tells well.

A Cholesky factor costs far less than principal axes do, so it can afford several times the rows.
"""

import numpy as np
from scipy.linalg import cholesky, lapack

from cnnpipe.core.regions import Array

_LEAST_SHIFT = 4e-6  # Of the total variance. With less, float32's rounding would swamp the strongest axis's step.
_LAST_ROWS = 64


class SampledHessian:
    """Inverts SᵀS/m + shift for m rows S, as (I − SᵀL⁻ᵀL⁻¹S) / shift, where LLᵀ = SSᵀ + m·shift.

    The shift is the decay, plus the variance that the sample has missed. Squared error has a curvature of one.
    """

    def __init__(self, rows: Array) -> None:
        self._rows, self._gram = rows, rows @ rows.T
        self._shift, self._inverse_factor = 0.0, np.empty_like(self._gram, order="F")
        least_shift = _LEAST_SHIFT * float(self._gram.diagonal().mean()) or 1.0
        # A squared pivot is what the rows before it leave unexplained of a row, plus m·shift.
        last_pivots = self._factor(least_shift).diagonal()[-_LAST_ROWS:]
        self._missed = max(least_shift, float(np.square(last_pivots).mean()) / len(rows) - least_shift)

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        self._prepare(decay)
        slopes = gradient[..., :-1]
        within_sample = self._explained(slopes) @ self._inverse_factor @ self._rows
        step = gradient.copy()
        step[..., :-1] = (slopes - within_sample.reshape(slopes.shape)) / self._shift
        return step

    def squared_norm(self, gradient: Array, curvature: float, decay: float) -> float:
        self._prepare(decay)
        parts = gradient[..., :-1], self._explained(gradient[..., :-1]), gradient[..., -1]
        slopes, explained, intercepts = (float(np.square(part, dtype=np.float64).sum()) for part in parts)
        return (slopes - explained) / self._shift + intercepts

    def _prepare(self, decay: float) -> None:
        """An inverse leaves the steps to NumPy. Its threads and SciPy's slow each other when they take turns."""
        if self._shift != decay + self._missed:
            self._shift = decay + self._missed
            self._inverse_factor = lapack.strtri(self._factor(self._shift), lower=True, overwrite_c=True)[0]

    def _factor(self, shift: float) -> Array:
        """L, in the memory of its last inverse."""
        shifted = self._inverse_factor
        shifted[:] = self._gram.T
        shifted[np.diag_indices(len(shifted))] += len(shifted) * shift
        factor: Array = cholesky(shifted, lower=True, overwrite_a=True, check_finite=False)
        return factor

    def _explained(self, slopes: Array) -> Array:
        """L⁻¹S times each output's slopes, as rows."""
        explained: Array = slopes.reshape(-1, slopes.shape[-1]) @ self._rows.T @ self._inverse_factor.T
        return explained
