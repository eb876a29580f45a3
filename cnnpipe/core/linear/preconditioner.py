"""Evens out the curvature along the matrix's strongest axes, which is what slows a descent."""

from dataclasses import dataclass

import numpy as np

from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.regions import Array

_CHEAP_ROWS, _CHEAP_VALUES = 512, 2**21


def sample_size(n_columns: int, rank: int) -> int:
    """The rows to read for so many axes. Further rows are cheap where there are fewer columns."""
    cheap = min(_CHEAP_ROWS, _CHEAP_VALUES // n_columns)
    return max(cheap, 2 * rank) if n_columns > 2 * rank else 8 * rank


@dataclass(frozen=True)
class Preconditioner:
    """Inverts curvature · XᵀX/n + decay along some axes, and takes all others for as strong as the weakest."""

    axes: Array  # (rank, column)
    variances: Array

    @classmethod
    def sketch(cls, matrix: Matrix, rank: int) -> "Preconditioner":
        """From the principal axes of a sample of the rows, through its smaller Gram matrix."""
        rows = matrix.sample(sample_size(matrix.shape[1], rank))
        is_wide = len(rows) < rows.shape[1]
        energies, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
        n_above_rounding = np.count_nonzero(energies > 1e-6 * energies[-1])
        strongest = slice(len(energies) - min(rank, int(n_above_rounding)), None)
        energies, vectors = energies[strongest], vectors[:, strongest]
        axes = (vectors / np.sqrt(energies)).T @ rows if is_wide else np.ascontiguousarray(vectors.T)
        return cls(axes, energies.astype(np.float64) / len(rows))

    def __call__(self, gradient: Array, curvature: float, decay: float) -> Array:
        curvature = max(curvature, 1e-8)
        gains = 1 / (curvature * self.variances + decay + 1e-12)
        rest = gains.max(initial=0) or 1.0
        slopes = gradient.reshape(-1, gradient.shape[-1])[:, :-1]
        step: Array = gradient * np.float32(rest)
        along = (slopes @ self.axes.T) * (gains - rest).astype(np.float32)
        step[..., :-1] += (along @ self.axes).reshape(*gradient.shape[:-1], -1)
        step[..., -1] = gradient[..., -1] / curvature
        return step
