"""A preconditioner for large ridge problems, whose Hessian a sample of the rows tells well.

A Cholesky factor costs a thirtieth of what principal axes do, so it can afford several times the rows.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cnnpipe.core.regions import Array

# Of the total variance. It stands for what the sample has missed, and keeps float32's rounding below the result.
_LEAST_SHIFT = 4e-6


class SampledHessian:
    """Inverts SᵀS/m + shift for m rows S, as (I − Sᵀ(SSᵀ + m·shift)⁻¹S) / shift."""

    def __init__(self, rows: Array) -> None:
        self._rows, self._gram = rows, rows @ rows.T
        self._least_shift = _LEAST_SHIFT * float(self._gram.diagonal().mean())
        self._shift, self._factor = 0.0, np.empty_like(self._gram, order="F")

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        self._factorize(decay)
        slopes = gradient[..., :-1]
        shares = solve_triangular(self._factor, self._explained(slopes), trans="T", lower=True, check_finite=False)
        step = gradient.copy()
        step[..., :-1] = (slopes - (shares.T @ self._rows).reshape(slopes.shape)) / self._shift
        return step

    def squared_norm(self, gradient: Array, curvature: float, decay: float) -> float:
        self._factorize(decay)
        parts = gradient[..., :-1], self._explained(gradient[..., :-1]), gradient[..., -1]
        slopes, explained, intercepts = (float(np.square(part, dtype=np.float64).sum()) for part in parts)
        return (slopes - explained) / self._shift + intercepts

    def _factorize(self, decay: float) -> None:
        if (shift := decay + self._least_shift) != self._shift:
            self._factor[:] = self._gram.T
            self._factor[np.diag_indices(len(self._rows))] += len(self._rows) * shift
            self._shift, self._factor = shift, cholesky(self._factor, lower=True, overwrite_a=True, check_finite=False)

    def _explained(self, slopes: Array) -> Array:
        """L⁻¹S times the slopes, as (sampled row, model and output), where L is the factor."""
        products = self._rows @ slopes.reshape(-1, slopes.shape[-1]).T
        explained: Array = solve_triangular(self._factor, products, lower=True, check_finite=False)
        return explained
