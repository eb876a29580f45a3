import dataclasses
import functools
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.linear.model import LinearModel, Loss
from cnnpipe.core.linear.plans import Plan, plan_fit
from cnnpipe.core.linear.problem import Problem, Training, pose
from cnnpipe.core.linear.search import Trial
from cnnpipe.core.linear.self_training import self_trained
from cnnpipe.core.linear.training import Fit, fit_linear
from cnnpipe.core.regions import Array
from cnnpipe.core.values import PathLike, as_paths
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.copies import groups_with_copies
from cnnpipe.pipeline.rows import StoredRows
from cnnpipe.pipeline.scoring import warn_of_no_skill
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.models import publish_model

_MOST_SPARSE_CLASSES = 20


@public
def train(
    maps: PathLike | Sequence[PathLike] = "pooled.zarr",
    *,
    decay: float | Literal["auto"] = "auto",
    max_decay: float | None = None,
    standardize: bool = True,
    intercept: bool = True,
    max_iter: int = 500,
    loss: Loss | None = None,
    balance: bool = False,
    calibrate: bool = False,
    self_train: bool = False,
    labels: PathLike | None = None,
    seed: int = 0,
    output: PathLike = "model.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
) -> Path:
    """Fit a linear model to the training split, minimizing  mean loss + decay/2 · ‖W‖².

    Parameters
    ----------
    maps : path or sequence of paths
        The maps to train on. Several maps of the same images are joined side by side.
    decay : float or "auto"
        The weight decay. "auto" chooses it by cross-validation on the training split.
    max_decay : float, optional
        The strongest decay that "auto" may choose.
    standardize : bool
        Scale each input to unit variance.
    intercept : bool
        Fit an unpenalized intercept.
    max_iter : int
        The most iterations of a fit that has no closed form.
    loss : {"softmax", "ridge"}, optional
        By default softmax for classes, and ridge for numeric targets.
    balance : bool
        Give each class the same total weight.
    calibrate : bool
        Fit a temperature to a ridge classifier's held-out scores, so that it gives probabilities as softmax does.
    self_train : bool
        Learn the classes' shares and variety from the unlabeled rows too, as the model itself labels them.
    labels : path, optional
        A label table that overrides the stored labels.
    seed : int
        Deals the groups into folds.
    output : path
        The model to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.
    memory : int or str, optional
        The most memory to take, in bytes or like "4G". A matrix that does not fit is streamed from disk.

    Returns
    -------
    Path
        The model's path.

    Examples
    --------
    >>> cnnpipe.train("pooled.zarr", loss="ridge", calibrate=True)
    PosixPath('model.zarr')
    """
    fixed_decay = None if decay == "auto" else decay
    settings = Training(fixed_decay, standardize, intercept, max_iter, loss, balance, calibrate, seed, max_decay)
    data = StoredRows(as_paths(maps), labels)
    draft = Draft(output, "train", data.by_role, [Path(labels)] if labels else [])
    chosen = (data.columns["split"] == "train") & data.is_labelled
    with about(data.name):
        truth = _truth(data, chosen)
        is_validated = settings.decay is None or settings.calibrate
        groups = groups_with_copies(data.columns, chosen) if is_validated else data.columns["group"][chosen]
        problem = pose(truth, groups, settings)
    unlabeled = data.columns["split"] == "unlabeled"
    if self_train and not (problem.loss == "softmax" and balance and intercept and unlabeled.any()):
        raise CnnpipeError(
            "--self-train needs softmax, --balance, an intercept, and rows loaded by --unlabeled or --unlabeled-pixels"
        )
    plan = _plan(data, problem, allowed := memory_budget(memory))

    with limited_threads(threads), draft:
        read, report = functools.partial(data.rows, chosen), functools.partial(_log_trial, problem)
        with about(data.name):
            fit = fit_linear(read, data.width, problem, plan, report)
        _log_outcome(problem, fit)
        used = dataclasses.replace(settings, loss=problem.loss, decay=fit.decay)
        parameters = dataclasses.asdict(used) | _label_table(labels, draft) | {"self_train": bool(self_train)}
        model = _self_trained(fit, data, chosen, unlabeled, used, allowed) if self_train else fit.model
        validation = {"images": problem.n_rows, "folds": problem.n_folds, "score_name": problem.score_name}
        trained_on = np.unique(data.pixel_hashes()[:, chosen])
        return publish_model(draft, model, data.inputs, trained_on, parameters, validation | fit.summary())


def _truth(data: StoredRows, chosen: Array) -> Array:
    if not chosen.any():
        raise CnnpipeError("there are no labelled training images; load some with --train, or give --labels")
    truth: Array = data.columns["target" if data.is_numeric else "label"][chosen]
    distinct = set() if data.is_numeric else set(truth)
    are_sparse = len(distinct) > max(_MOST_SPARSE_CLASSES, len(truth) / 2)
    if are_sparse and all(re.fullmatch(r"[-+.,\deE]+", label) for label in distinct):
        raise CnnpipeError(
            f"{len(truth):,} images have {len(distinct):,} different numbers as labels; "
            "to predict a number, load them as a target (--target-column)"
        )
    return truth


def _plan(data: StoredRows, problem: Problem, allowed: int) -> Plan:
    plan = plan_fit(problem, data.width, data.reading_bytes, allowed)
    require_memory(plan.peak_bytes, allowed)
    if plan.closed_form or plan.hessian_rows:
        importlib.import_module("scipy.linalg")  # It brings a thread pool, which must exist to be limited.
    streamed = "" if plan.in_memory else ", streamed from disk to stay within the memory allowed"
    log.info(f"Fitting {problem.loss} to {problem.n_rows:,} images of {data.width:,} values{streamed}.")
    return plan


def _self_trained(
    fit: Fit, data: StoredRows, chosen: Array, unlabeled: Array, used: Training, allowed: int
) -> LinearModel:
    def refit(guesses: Array) -> LinearModel:
        labels, both = data.columns["label"].copy(), chosen | unlabeled
        labels[unlabeled] = guesses
        problem = pose(labels[both], data.columns["group"][both], used)
        read = functools.partial(data.rows, both)
        return fit_linear(read, data.width, problem, _plan(data, problem, allowed), lambda trial: None).model

    return self_trained(fit.model, functools.partial(data.rows, unlabeled), refit)


def _label_table(labels: PathLike | None, draft: Draft) -> dict[str, Any]:
    """Where the table is, seen from the model, and what it held: `evaluate` reads it again."""
    return {
        "labels": labels and os.path.relpath(Path(labels).resolve(), draft.target.parent),
        "labels_hash": hash_of(Path(labels).read_bytes()) if labels and Path(labels).is_file() else None,
    }


def _log_trial(problem: Problem, trial: Trial) -> None:
    log.info(f"  decay {trial.decay:<8.3g} {problem.score_name} {trial.score:.4f}  loss {trial.loss:.4g}")


def _log_outcome(problem: Problem, fit: Fit) -> None:
    name = problem.score_name
    if fit.validated_score is not None:
        log.info(f"Chose decay {fit.decay:.3g}, with a cross-validated {name} of {fit.validated_score:.4f}.")
    log.info(f"The objective is {fit.objective:.6f}, and the training {name} {fit.score:.4f}.")
    score = fit.score if fit.validated_score is None else fit.validated_score
    warn_of_no_skill(score, None if problem.is_numeric else problem.baseline, int(problem.groups.max()) + 1)
    if not fit.converged:
        log.warning(f"stopped after {len(fit.history)} iterations, before converging; raise --max-iter or --decay")
