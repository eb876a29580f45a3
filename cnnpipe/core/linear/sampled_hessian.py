"""A preconditioner for large ridge problems, whose Hessian a sample of the rows tells well.

A Cholesky factor costs a thirtieth of what principal axes do, so it can afford several times the rows.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cnnpipe.core.regions import Array

_LEAST_SHIFT = 4e-6  # Of the total variance. With less, float32's rounding would swamp the strongest axis's step.
_LAST_ROWS = 64


class SampledHessian:
    """Inverts SᵀS/m + shift for m rows S, as (I − Sᵀ(SSᵀ + m·shift)⁻¹S) / shift.

    The shift is the decay, plus the variance that the sample has missed. Squared error has a curvature of one.
    """

    def __init__(self, rows: Array) -> None:
        self._rows, self._gram = rows, rows @ rows.T
        self._shift, self._factor = 0.0, np.empty_like(self._gram, order="F")
        least_shift = _LEAST_SHIFT * float(self._gram.diagonal().mean()) or 1.0
        self._factorize(least_shift)
        # A squared pivot is what the rows before it leave unexplained of a row, and the shift.
        last_pivots = self._factor.diagonal()[-_LAST_ROWS:]
        self._missed = max(least_shift, float(np.square(last_pivots).mean()) / len(rows) - least_shift)

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        self._factorize(decay + self._missed)
        slopes = gradient[..., :-1]
        shares = solve_triangular(self._factor, self._explained(slopes), trans="T", lower=True, check_finite=False)
        step = gradient.copy()
        step[..., :-1] = (slopes - (shares.T @ self._rows).reshape(slopes.shape)) / self._shift
        return step

    def squared_norm(self, gradient: Array, curvature: float, decay: float) -> float:
        self._factorize(decay + self._missed)
        parts = gradient[..., :-1], self._explained(gradient[..., :-1]), gradient[..., -1]
        slopes, explained, intercepts = (float(np.square(part, dtype=np.float64).sum()) for part in parts)
        return (slopes - explained) / self._shift + intercepts

    def _factorize(self, shift: float) -> None:
        if shift != self._shift:
            self._factor[:] = self._gram.T
            self._factor[np.diag_indices(len(self._rows))] += len(self._rows) * shift
            self._shift, self._factor = shift, cholesky(self._factor, lower=True, overwrite_a=True, check_finite=False)

    def _explained(self, slopes: Array) -> Array:
        """L⁻¹S times the slopes, as (sampled row, model and output), where L is the factor."""
        products = self._rows @ slopes.reshape(-1, slopes.shape[-1]).T
        explained: Array = solve_triangular(self._factor, products, lower=True, check_finite=False)
        return explained
