"""Evens out the curvature along the matrix's strongest axes, which is what slows a descent."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.regions import Array

_CHEAP_ROWS, _CHEAP_VALUES = 512, 2**21
_LEAST_CURVATURE = 1e-8
_ROUNDING = 1e-6  # Of the strongest axis's variance. In float32, weaker ones cannot be told apart.


def sample_size(n_columns: int, rank: int) -> int:
    """The rows to read for so many axes. Further rows are cheap where there are fewer columns."""
    cheap = min(_CHEAP_ROWS, _CHEAP_VALUES // n_columns)
    return max(cheap, 2 * rank) if n_columns > 2 * rank else 8 * rank


class Preconditioner(Protocol):
    """An estimate of the inverse Hessian. Gradients and steps are (model, output, column + 1)."""

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array: ...

    def squared_norm(self, gradient: Array, curvature: float, decay: float) -> float:
        """The gradient's product with its step, in half the time that the step takes."""


@dataclass(frozen=True)
class PrincipalAxes:
    """Inverts curvature · XᵀX/n + decay along some axes, and takes all others for as strong as the next.

    A class's cross-entropy curves only near the class, so its slopes and its intercept pull against each other.
    Measuring its rows from its own centre parts them, which halves the steps when there are many classes.
    """

    axes: Array  # (rank, column)
    variances: Array
    other_variance: float  # No direction beside the axes has more.
    centres: Array | None = None  # (model, class, column)

    @classmethod
    def sketch(cls, matrix: Matrix, rank: int) -> PrincipalAxes:
        """From the principal axes of a sample of the rows, through its smaller Gram matrix."""
        rows = matrix.sample(sample_size(matrix.shape[1], rank))
        is_wide = len(rows) < rows.shape[1]
        energies, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
        other_energy = max(energies[-rank:][0], _ROUNDING * energies[-1])
        is_kept = energies > other_energy
        energies, vectors = energies[is_kept], vectors[:, is_kept]
        axes = (vectors / np.sqrt(energies)).T @ rows if is_wide else np.ascontiguousarray(vectors.T)
        return cls(axes, energies.astype(np.float64) / len(rows), float(other_energy) / len(rows))

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        curvature = max(curvature, _LEAST_CURVATURE)
        slopes, (gains, rest) = self._centred_slopes(gradient), self._gains(curvature, decay)
        along = (slopes @ self.axes.T) * (gains - rest)
        step = np.empty_like(gradient)
        step[..., :-1] = (rest * slopes + along @ self.axes).reshape(*gradient.shape[:-1], -1)
        step[..., -1] = gradient[..., -1] / curvature
        if self.centres is not None:
            step[..., -1] -= np.vecdot(step[..., :-1], self.centres)
            step -= step.mean(axis=1, keepdims=True)  # What all classes share changes no probability.
        return step

    def squared_norm(self, gradient: Array, curvature: float, decay: float) -> float:
        curvature = max(curvature, _LEAST_CURVATURE)
        slopes, (gains, rest) = self._centred_slopes(gradient), self._gains(curvature, decay)
        along = np.square(slopes @ self.axes.T, dtype=np.float64).sum(axis=0)
        of_slopes = along @ (gains.astype(np.float64) - rest) + rest * np.square(slopes, dtype=np.float64).sum()
        return float(of_slopes + np.square(gradient[..., -1]).sum() / curvature)

    def _centred_slopes(self, gradient: Array) -> Array:
        slopes = gradient[..., :-1] if self.centres is None else gradient[..., :-1] - gradient[..., -1:] * self.centres
        return slopes.reshape(-1, slopes.shape[-1])

    def _gains(self, curvature: float, decay: float) -> tuple[Array, float]:
        """Along each axis, and along all other directions."""
        gains = 1 / (curvature * np.append(self.variances, self.other_variance) + decay + 1e-12)
        return gains[:-1].astype(np.float32), float(gains[-1])
