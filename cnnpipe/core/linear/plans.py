"""How to fit within a memory budget: in memory or streamed, in closed form or by descent. All from shapes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cnnpipe.core.budget import COLUMN_BYTES, PYTHON_BYTES, MiB
from cnnpipe.core.linear.matrix import rows_a_block
from cnnpipe.core.linear.preconditioner import sample_size
from cnnpipe.core.linear.problem import Problem
from cnnpipe.core.regions import spans

_SCIPY_BYTES = 100 * MiB  # With its slabs in float64.
_ROW_BYTES = 400  # Its weights, folds and losses, and the search for its copies.
_LEAST_RANK, _MOST_RANK = 64, 1500
_MOST_HESSIAN_ROWS = 8000
_FEWEST_OUTPUTS = 20  # With fewer, a pass over the matrix waits for memory and takes as long.
AMPLE_OUTPUTS = 64  # With more, a pass is no quicker for each.
_BRIEF_WORK = 3e11  # Operations that take a second or two.
_USUAL_TRIALS = 4


class Plan(NamedTuple):
    peak_bytes: int
    in_memory: bool
    closed_form: bool = False
    rank: int = 0  # How many principal axes precondition a descent,
    hessian_rows: int = 0  # or how many rows' Hessian.
    n_remembered: int = 0  # The descent's steps.
    narrowed: bool = False  # Whether its folds are fitted on a square stand-in for a wide matrix.


def plan_fit(problem: Problem, n_columns: int, reading_bytes: int, allowed_bytes: int) -> Plan:
    """The fastest way that fits in the memory allowed, or else the one that takes least."""
    base = PYTHON_BYTES + (COLUMN_BYTES + _ROW_BYTES) * problem.n_rows + reading_bytes + 16 * MiB
    ways = list(_descents(problem, n_columns, base))
    if problem.loss == "ridge":
        exact = list(_closed_forms(problem, n_columns, base))
        ways = ways[:1] + exact + ways[1:] if _is_descent_far_quicker(problem, n_columns) else exact + ways
    smallest = min(ways, key=lambda way: way.peak_bytes)
    return next((way for way in ways if way.peak_bytes <= allowed_bytes), smallest)


def fold_batches(problem: Problem) -> list[slice]:
    """The folds that one descent fits together."""
    return spans(problem.n_folds, _folds_at_once(problem))


def _folds_at_once(problem: Problem) -> int:
    return max(1, min(problem.n_folds, AMPLE_OUTPUTS // problem.n_outputs))


def _closed_forms(problem: Problem, n_columns: int, base: int) -> Iterator[Plan]:
    n_rows, n_outputs = problem.n_rows, problem.n_outputs
    matrix = 4 * n_rows * n_columns
    base += _SCIPY_BYTES
    if n_rows <= n_columns:
        yield Plan(base + matrix + 32 * n_rows**2 + 48 * n_outputs * (n_rows + n_columns), True, closed_form=True)
        return
    n_parts = problem.n_folds + 1
    base += 8 * (n_parts + 2) * n_columns**2 + 32 * (n_parts + 1) * n_outputs * n_columns
    base += 32 * n_parts * n_outputs * rows_a_block(n_columns, n_parts * n_outputs)
    yield Plan(base + matrix, True, closed_form=True)
    yield Plan(base, False, closed_form=True)


def _descents(problem: Problem, n_columns: int, base: int) -> Iterator[Plan]:
    n_rows, n_outputs = problem.n_rows, _folds_at_once(problem) * problem.n_outputs
    base += 16 * n_outputs * rows_a_block(n_columns, n_outputs)
    base += 16 * problem.n_folds * problem.n_outputs * n_columns  # Three decays' parameters, and the classes' centres.
    for in_memory in (True, False):
        for way in (_ample_descent(problem, n_columns), _by_axes(problem, n_columns, _LEAST_RANK, n_remembered=3)):
            descending = 4 * (2 * way.n_remembered + 12) * n_outputs * n_columns
            peak = base + in_memory * 4 * n_rows * n_columns + way.peak_bytes + descending
            if in_memory and problem.n_folds and n_columns >= 3 * n_rows:
                yield way._replace(peak_bytes=peak + 24 * n_rows**2, narrowed=True)
            yield way._replace(peak_bytes=peak, in_memory=in_memory)


def _ample_descent(problem: Problem, n_columns: int) -> Plan:
    """With a preconditioner that costs about ten passes of every fold to make, and a fifth of one to apply."""
    work_a_column = problem.n_rows * max(_FEWEST_OUTPUTS, problem.n_folds * problem.n_outputs, problem.n_outputs)
    if problem.loss == "ridge":
        bounds = math.sqrt(60 * work_a_column), problem.n_rows / 5, n_columns / 2, _MOST_HESSIAN_ROWS
        n_sampled = math.ceil(min(bounds))
        n_bytes = _SCIPY_BYTES + 8 * n_sampled * (n_columns + n_sampled)
        return Plan(n_bytes, True, hessian_rows=n_sampled, n_remembered=10)
    bounds = math.sqrt(4 * work_a_column), math.cbrt(work_a_column * n_columns / 10), problem.n_rows / 10, _MOST_RANK
    # Cross-entropy's curvature differs from row to row, so further axes gain too little in one fit.
    rank = max(_LEAST_RANK, int(min(bounds))) if problem.n_folds else _LEAST_RANK
    return _by_axes(problem, n_columns, rank, n_remembered=10)


def _by_axes(problem: Problem, n_columns: int, rank: int, n_remembered: int) -> Plan:
    """Its bytes are the preconditioner's alone."""
    n_sampled = min(problem.n_rows, sample_size(n_columns, rank))
    sketching = 8 * n_sampled * n_columns + 40 * min(n_sampled, n_columns) ** 2
    return Plan(4 * rank * n_columns + sketching, True, rank=rank, n_remembered=n_remembered)


def _is_descent_far_quicker(problem: Problem, n_columns: int) -> bool:
    """By rough counts of float32 operations. A close call goes to the closed form, whose time is sure."""
    shorter, longer = sorted((problem.n_rows, n_columns))
    n_trials = _USUAL_TRIALS if problem.n_folds else 0
    n_factorings = 1 + n_trials * (1 if problem.n_rows <= n_columns else problem.n_folds)
    closed_form = 2 * longer * shorter**2 + n_factorings * shorter**3

    n_passes, decay = 40.0, problem.settings.decay
    if decay is not None:
        if not (decay and problem.settings.standardize):
            return False  # Nothing bounds the condition number.
        n_passes *= math.sqrt(max(1, problem.likely_decay(n_columns) / decay))
    n_products = n_passes * max(problem.n_outputs, _FEWEST_OUTPUTS)
    n_products += 10 * n_trials * max(problem.n_folds * problem.n_outputs, _FEWEST_OUTPUTS)
    descent = 4 * longer * shorter * n_products
    return closed_form > _BRIEF_WORK + 2 * descent
