"""Ridge regression in closed form, through whichever Gram matrix is smaller.

Both solvers minimize  Σᵢ weightᵢ · ½‖W·xᵢ + b − targetᵢ‖² + decay/2 · ‖W‖²,  in float64.
Targets and scores are (output, row), and parameters (output, column + 1) with the intercept last.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas, get_lapack_funcs, lapack

from cnnpipe.core.linear.losses import ridge_targets
from cnnpipe.core.linear.matrix import Matrix, Scores
from cnnpipe.core.linear.problem import Problem
from cnnpipe.core.regions import Array, pieces, spans, whole
from cnnpipe.errors import CnnpipeError

_SLAB_VALUES = 2**22
_CACHED_ROWS = 64
_FLOAT32_CONDITION = 2e3  # Up to this bound on the condition number, float32 gives validation four digits.


def _cholesky(gram: Array, decay: float, n_penalized: int) -> Array:
    """The lower factor, in place of a column-major Gram matrix."""
    gram[np.diag_indices(n_penalized)] += decay
    factor, failed = get_lapack_funcs("potrf", [gram])(gram, lower=True, overwrite_a=True)
    if failed:
        raise CnnpipeError(f"ridge has no single solution at a decay of {decay:g}; use a larger decay, or auto")
    return np.asarray(factor)


class WideRidge:
    """For no more rows than columns. Validation leaves out each group in turn."""

    def __init__(self, values: Array, problem: Problem) -> None:
        self._values, self._targets = values, ridge_targets(problem.truth, problem.n_outputs)
        self._roots, groups = np.sqrt(problem.weights), problem.groups
        gram = np.zeros((len(values), len(values)), order="F")
        for slab in self._slabs():
            gram = blas.dsyrk(1.0, values[slab].astype(np.float64).T, 1.0, gram, trans=1, lower=True, overwrite_c=True)
        gram *= self._roots
        gram *= self._roots[:, None]
        # The intercept fits the constant direction for free, so that direction is projected out.
        self._constant = self._roots if problem.settings.intercept else 0 * self._roots
        along = blas.dsymv(1.0, gram, self._constant, lower=True)
        along -= 0.5 * (along @ self._constant) * self._constant
        self._gram = blas.dsyr2(-1.0, along, self._constant, lower=True, a=gram, overwrite_a=True)
        scaled = self._targets * self._roots
        self._centred = (scaled - np.outer(scaled @ self._constant, self._constant)).T

        sizes, ordered = np.bincount(groups)[groups], np.argsort(groups, kind="stable")
        by_size = [ordered[sizes[ordered] == size].reshape(-1, size) for size in np.unique(sizes)]
        self._members = [same[part] for same in by_size for part in spans(len(same), _CACHED_ROWS // same.shape[1])]

    def _slabs(self) -> list[tuple[slice, ...]]:
        return list(pieces(whole(self._values.shape), (len(self._values), max(256, _SLAB_VALUES // len(self._values)))))

    def _dual(self, decay: float, dtype: DTypeLike) -> tuple[Array, Array]:
        factor = _cholesky(self._gram.astype(dtype, order="F"), decay, len(self._gram))
        return factor, get_lapack_funcs("potrs", [factor])(factor, self._centred, lower=True)[0]

    def held_out_scores(self, decay: float) -> Scores:
        """With H the hat matrix, a group's errors when left out are (I − H)_gg⁻¹ times its residuals."""
        is_tame = np.trace(self._gram) < _FLOAT32_CONDITION * decay
        factor, dual = self._dual(decay, np.float32 if is_tame else np.float64)
        inverse_root = get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0].T
        errors = np.empty(dual.shape)
        for members in self._members:
            rows, constant = inverse_root[members], self._constant[members]
            blocks = decay * (rows @ rows.mT) - constant[:, :, None] * constant[:, None]
            errors[members] = np.linalg.solve(blocks, decay * dual[members])
        return [(np.arange(len(errors)), self._targets - errors.T / self._roots)]

    def solve(self, decay: float) -> Array:
        shares = np.vstack([self._dual(decay, np.float64)[1].T * self._roots, self._constant**2])
        *slopes, means = np.hstack([shares @ self._values[slab] for slab in self._slabs()])
        return np.column_stack([slopes, self._targets @ self._constant**2 - np.array(slopes) @ means])


class TallRidge:
    """For more rows than columns. One pass gathers a Gram matrix for each fold of groups."""

    def __init__(self, matrix: Matrix, problem: Problem) -> None:
        self._matrix, self._problem = matrix, problem
        n_columns, folds, weights = matrix.shape[1], problem.folds, problem.weights
        self._size = n_columns + problem.settings.intercept
        self._masses = np.bincount(folds, weights)
        self._grams = [np.zeros((self._size, self._size), order="F") for _ in self._masses]
        self._moments = np.zeros((len(self._masses), self._size, problem.n_outputs))
        for rows, block in matrix.blocks(max(16, 2 * _SLAB_VALUES // (n_columns + problem.n_outputs))):
            for fold in np.unique(folds[rows]):
                chosen = folds[rows] == fold
                roots = np.sqrt(weights[rows][chosen])[:, None]
                scaled = np.empty((len(roots), self._size))
                np.multiply(block[chosen], roots, out=scaled[:, :n_columns])
                scaled[:, n_columns:] = roots
                self._grams[fold] = blas.dsyrk(1.0, scaled.T, 1.0, self._grams[fold], lower=True, overwrite_c=True)
                targets = ridge_targets(problem.truth[rows][chosen], problem.n_outputs)
                self._moments[fold] += blas.dgemm(1.0, scaled.T, targets.T * roots)
        self._gram = sum(self._grams[1:], self._grams[0])
        self._scratch = np.empty_like(self._gram)

    def _solve(self, moments: Array, decay: float) -> Array:
        factor = _cholesky(self._scratch, decay, self._matrix.shape[1])
        parameters: Array = lapack.dpotrs(factor, moments, lower=True)[0].T
        return np.pad(parameters, [(0, 0), (0, int(not self._problem.settings.intercept))])

    def held_out_scores(self, decay: float) -> Scores:
        fitted = []
        for fold in range(self._problem.n_folds):
            np.subtract(self._gram, self._grams[fold], out=self._scratch)
            moments = self._moments.sum(axis=0) - self._moments[fold]
            fitted.append(self._solve(moments, decay * (1 - self._masses[fold])))
        return self._matrix.held_out_scores(np.array(fitted), self._problem.folds)

    def solve(self, decay: float) -> Array:
        self._scratch[:] = self._gram
        return self._solve(self._moments.sum(axis=0), decay)
