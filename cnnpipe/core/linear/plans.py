"""How to fit within a memory budget: in memory or streamed, in closed form or by descent."""

from typing import NamedTuple

from cnnpipe.core.budget import COLUMN_BYTES, PYTHON_BYTES
from cnnpipe.core.linear.descent import HISTORY, RANK, SKETCH_VALUES
from cnnpipe.core.linear.model import Loss
from cnnpipe.core.linear.problem import N_FOLDS, Problem

_MiB = 2**20


class Plan(NamedTuple):
    in_memory: bool
    closed_form: bool
    peak_bytes: int


def plan_fit(problem: Problem, n_columns: int, reading_bytes: int, allowed_bytes: int) -> Plan:
    """The fastest way that fits in the memory allowed, or else the one that takes least."""
    shape, n_folds = (len(problem.weights), n_columns), N_FOLDS if problem.is_validated else 1
    ways = _plans(shape, len(problem.targets), n_folds, problem.loss, reading_bytes)
    smallest = min(ways, key=lambda way: way.peak_bytes)
    return next((way for way in ways if way.peak_bytes <= allowed_bytes), smallest)


def _plans(shape: tuple[int, int], n_outputs: int, n_folds: int, loss: Loss, reading_bytes: int) -> list[Plan]:
    """Every way to fit, the fastest first."""
    n_rows, n_columns = shape
    base = PYTHON_BYTES + 2 * COLUMN_BYTES * n_rows + reading_bytes + 16 * _MiB
    base += 32 * n_folds * n_outputs * n_rows
    matrix = 4 * n_rows * n_columns
    sketch = 4 * min(n_rows * n_columns, max(SKETCH_VALUES, 2 * RANK * n_columns))
    descent = 2 * sketch + 24 * RANK * n_columns + (8 * HISTORY + 100) * n_folds * n_outputs * n_columns
    narrowing = 24 * n_rows**2 if n_columns >= 3 * n_rows and n_folds > 1 else 0
    iterative = [Plan(True, False, base + matrix + descent + narrowing), Plan(False, False, base + descent)]
    if loss == "softmax":
        return iterative
    base += 100 * _MiB  # SciPy, and slabs in float64.
    if n_rows <= n_columns:
        return [Plan(True, True, base + matrix + 32 * n_rows**2), *iterative]
    grams = 8 * (n_folds + 3) * n_columns**2
    return [Plan(True, True, base + matrix + grams), Plan(False, True, base + grams), *iterative]
