import functools
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from cnnpipe.core.linear.matrix import scaled_matrix
from cnnpipe.core.linear.metrics import class_numbers, natural_order
from cnnpipe.core.linear.model import LinearModel, Loss
from cnnpipe.core.linear.plans import Plan, plans
from cnnpipe.core.linear.solvers import N_FOLDS, Fit, Problem, Trial, fit
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import PathLike, as_amount, as_count, as_paths, one_of
from cnnpipe.core.splits import number_in_order
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.pipeline.rows import Dataset
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.metadata import hash_of
from cnnpipe.store.models import publish_model

_MOST_SPARSE_CLASSES = 20


def train(
    maps: PathLike | Sequence[PathLike] = "pooled.zarr",
    *,
    decay: float | Literal["auto"] = "auto",
    standardize: bool = True,
    intercept: bool = True,
    max_iter: int = 500,
    loss: Loss | None = None,
    balance: bool = False,
    labels: PathLike | None = None,
    seed: int = 0,
    output: PathLike = "model.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
) -> Path:
    """Fit a linear model to the training split of one or more joined maps. Returns the output's path.

    It minimizes  mean loss + decay/2 · ‖W‖².  `loss` is softmax for classes and ridge for numeric
    targets unless it is given.
    """
    fixed_decay = None if decay == "auto" else as_amount(decay, "--decay", zero=True)
    max_iter, seed = as_count(max_iter, "--max-iter"), as_count(seed, "--seed", 0)
    data = Dataset(as_paths(maps), labels)
    draft = Draft(output, "train", data.by_role, [Path(labels)] if labels else [])
    loss = one_of(loss or ("ridge" if data.is_numeric else "softmax"), get_args(Loss), "--loss")
    chosen = (data.columns["split"] == "train") & data.is_labelled
    with about(data.name):
        problem, classes = _pose(data, chosen, loss, balance, intercept)
        if fixed_decay is None and problem.groups.max() == 0:
            raise CnnpipeError("cross-validation needs training images in two groups or more; give a --decay")
    plan = _plan(data, problem, N_FOLDS if fixed_decay is None else 1, memory_budget(memory))
    if plan.closed_form:
        importlib.import_module("scipy.linalg")  # It brings a thread pool, which must exist to be limited.

    with limited_threads(threads), draft:
        shape, read = (len(problem.weights), data.width), functools.partial(data.rows, chosen)
        matrix, scaling = scaled_matrix(read, shape, problem.weights, standardize, intercept, plan.in_memory)
        if not scaling.mean_square:
            raise CnnpipeError(
                f"every training image has the same values in {data.name}; check the images and features"
            )
        score_name = "R²" if classes is None else "balanced accuracy" if balance else "accuracy"
        report = functools.partial(_report_trial, score_name)
        result = fit(matrix, problem, fixed_decay, scaling.mean_square, plan.closed_form, max_iter, seed, report)
        model = LinearModel(*scaling.fold(result.parameters[:, :-1], result.parameters[:, -1]), loss, classes)
        parameters = {
            "loss": loss,
            "decay": result.decay,
            "standardize": standardize,
            "intercept": intercept,
            "balance": balance,
            "max_iter": max_iter,
            "seed": seed,
            "labels": labels and os.path.relpath(Path(labels).resolve(), draft.target.parent),
            "labels_hash": hash_of(Path(labels).read_bytes()) if labels and Path(labels).is_file() else None,
        }
        training = _report(result, score_name, shape[0])
        return publish_model(draft, model, data.inputs, np.unique(data.pixel_hashes()[:, chosen]), parameters, training)


def _pose(data: Dataset, chosen: Array, loss: Loss, balance: bool, intercept: bool) -> tuple[Problem, Array | None]:
    if not chosen.any():
        raise CnnpipeError("there are no labelled training images; load some with --train, or give --labels")
    groups = number_in_order(data.columns["group"][chosen])
    weights = np.full(len(groups), 1 / len(groups))
    if data.is_numeric:
        targets = data.columns["target"][chosen]
        if loss == "softmax" or balance:
            raise CnnpipeError("the targets are numbers, and --loss softmax and --balance are for classes; drop them")
        if not np.ptp(targets):
            raise CnnpipeError(f"every training target is {targets[0]:g}; there is nothing to learn")
        return Problem(loss, targets[None], None, weights, groups, intercept), None

    classes = natural_order(data.columns["label"][chosen])
    if len(classes) < 2:
        raise CnnpipeError(f"the training images have one class only, '{classes[0]}'; training needs at least two")
    if len(classes) > max(_MOST_SPARSE_CLASSES, len(groups) / 2) and all(
        re.fullmatch(r"[-+.,\deE]+", c) for c in classes
    ):
        raise CnnpipeError(
            f"{len(groups):,} images have {len(classes):,} different numbers as labels; "
            "to predict a number, load them as a target (--target-column)"
        )
    numbers = class_numbers(data.columns["label"][chosen], classes)
    if balance:
        weights = 1 / (len(classes) * np.bincount(numbers)[numbers])
    targets = np.where(numbers == np.arange(len(classes))[:, None], 1.0, 0.0 if loss == "softmax" else -1.0)
    return Problem(loss, targets, numbers, weights, groups, intercept), np.array(classes, object)


def _plan(data: Dataset, problem: Problem, n_folds: int, allowed: int) -> Plan:
    itemsize = max(4, *(maps.chunking.numpy_dtype.itemsize for maps in data.inputs))
    reading = 5 * itemsize * data.batch_size * data.width + max(maps.chunking.chunk_bytes for maps in data.inputs)
    ways = plans((len(problem.weights), data.width), len(problem.targets), n_folds, problem.loss, reading)
    require_memory(min(way.peak_bytes for way in ways), allowed)
    plan = next(way for way in ways if way.peak_bytes <= allowed)
    streamed = "" if plan.in_memory else ", streamed from disk to stay within the memory allowed"
    log.info(f"Fitting {problem.loss} to {len(problem.weights):,} images of {data.width:,} values{streamed}.")
    return plan


def _report_trial(score_name: str, trial: Trial) -> None:
    log.info(f"  decay {trial.decay:<8.3g} {score_name} {trial.score:.4f}  loss {trial.loss:.4g}")


def _report(result: Fit, score_name: str, n_images: int) -> dict[str, Any]:
    validated = next((trial.score for trial in result.trials if trial.decay == result.decay), None)
    if validated is not None:
        log.info(f"Chose decay {result.decay:.3g}, with a cross-validated {score_name} of {validated:.4f}.")
    log.info(f"The objective is {result.objective:.6f}, and the training {score_name} {result.score:.4f}.")
    if not result.converged:
        log.warning(f"stopped after {len(result.history)} iterations, before converging; raise --max-iter or --decay")
    return {
        "images": n_images,
        "objective": result.objective,
        "converged": result.converged,
        "iterations": len(result.history),
        "score_name": score_name,
        "training_score": result.score,
        "cross_validated_score": validated,
        "objective_history": result.history,
        "cross_validation": [trial._asdict() for trial in result.trials],
    }
