"""Compares sets of features by cross-validated ridge, on a sample of the training images."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from cnnpipe.core.linear.metrics import score_name
from cnnpipe.core.linear.search import Trial
from cnnpipe.core.linear.training import validate_ridge
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import number_in_order
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.copies import groups_with_copies
from cnnpipe.pipeline.rows import StoredRows
from cnnpipe.running.progress import log

LEAD = 0.01  # The share by which a later candidate must lower the loss: less is mostly noise.
_LEAST_A_CLASS = 8


def require_something_to_learn(entries: Sequence[Entry]) -> None:
    """Before any image is read."""
    training = [entry for entry in entries if entry.split == "train"]
    if not training:
        raise CnnpipeError(
            "there are no labelled training images; labels come from class folders, a manifest's label column, "
            "--labels or --label-from"
        )
    if len(labels := {entry.label for entry in training}) == 1 and (label := labels.pop()):
        raise CnnpipeError(f"the training images have one class only, '{label}'; training needs at least two")


class Judge:
    def __init__(self, maps: Path, most_images: int, seed: int, balance: bool) -> None:
        rows = StoredRows([maps])
        is_training = (rows.columns["split"] == "train") & rows.is_labelled
        self._name = maps
        self.is_numeric, self._seed, self._balance = rows.is_numeric, seed, balance
        truth = rows.columns["target" if rows.is_numeric else "label"][is_training]
        kept = _sample(np.zeros(len(truth), int) if rows.is_numeric else number_in_order(truth), most_images, seed)
        self.chosen = np.zeros(len(is_training), bool)
        self.chosen[np.flatnonzero(is_training)[kept]] = True
        self._truth, self._groups = truth[kept], groups_with_copies(rows.columns, self.chosen, quiet=True)

    def read(self, maps: Sequence[Path]) -> Array:
        """The sampled images' values, joined, as float32 rows."""
        return np.concatenate(list(StoredRows(maps).rows(self.chosen)), dtype=np.float32)

    def __call__(self, rows: Array, name: str) -> Trial:
        with about(self._name):
            trial = validate_ridge(rows, self._truth, self._groups, balance=self._balance, seed=self._seed)
        log.info(f"  {name}: {score_name(self.is_numeric, self._balance)} {trial.score:.3f}, loss {trial.loss:.4g}")
        return trial


def first_clear_best[Candidate](
    candidates: Iterable[Candidate], judge: Callable[[Candidate], Trial]
) -> tuple[Candidate, Trial]:
    """The first candidate whose held-out loss is about as low as any."""
    trials = [(candidate, judge(candidate)) for candidate in candidates]
    least = min(trial.loss for _, trial in trials)
    return next((candidate, trial) for candidate, trial in trials if trial.loss <= (1 + LEAD) * least)


def _sample(classes: Array, most_images: int, seed: int) -> Array:
    """Sorted indices. The classes keep their shares, except that none is left with very few; too many lose some."""
    order = np.random.default_rng(seed).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    counts = np.bincount(classes)
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    turns = np.where(ranks < _LEAST_A_CLASS, 0, ranks / counts[classes[order]])
    return np.sort(order[np.argsort(turns, kind="stable")[:most_images]])
