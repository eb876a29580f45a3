from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cnnpipe.core.linear.metrics import classification_report, natural_order, regression_report
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import PathLike, as_paths, one_of
from cnnpipe.errors import CnnpipeError
from cnnpipe.pipeline.checks import require_model_fits
from cnnpipe.pipeline.rows import Dataset
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import is_among
from cnnpipe.store.metadata import hash_of
from cnnpipe.store.models import ModelArtifact, input_role


def evaluate(
    model: PathLike = "model.zarr",
    *,
    data: PathLike | Sequence[PathLike] | None = None,
    split: Literal["test", "train", "all"] = "test",
    labels: PathLike | None = None,
    skip_seen: bool = False,
    output: PathLike = "evaluation.zarr",
    threads: int | None = None,
) -> dict[str, Any]:
    """Score a model on labelled maps, store each prediction in `output`, and return the report.

    Without `data`, it reads the maps and the label table that the model was trained from.
    """
    trained = ModelArtifact(model)
    paths, labels = (as_paths(data), labels) if data else _training_data(trained, labels)
    dataset = Dataset(paths, labels, read_with=[trained])
    require_model_fits(trained, dataset.inputs)
    chosen = _choose(dataset, trained, one_of(split, ("test", "train", "all"), "--split"), skip_seen)
    draft = Draft(output, "evaluate", {"model": trained} | dataset.by_role, [Path(labels)] if labels else [])
    with limited_threads(threads), draft:
        linear, columns = trained.model, {name: values[chosen] for name, values in dataset.columns.items()}
        scores = np.concatenate([linear.scores(rows) for rows in dataset.rows(chosen)])
        predictions = linear.predictions(scores)
        for name, values in (("id", columns["id"]), ("label", columns["label"]), ("prediction", predictions)):
            draft.put(name, values, "image")
        if linear.classes is None:
            report = regression_report(columns["target"], predictions)
            draft.put("target", columns["target"], "image")
        else:
            report = _classification(columns, predictions, linear.classes.tolist())
            draft.put("confusion", np.array(report["confusion"]), "true_class", "predicted_class")
            draft.put("classes", linear.classes, "class")
            draft.put("score", scores, "image", "class")
        if (probabilities := linear.probabilities(scores)) is not None:
            draft.put("probability", probabilities, "image", "class")
        report["split"] = split
        draft.publish("evaluation", {"split": split}, recipe_hash=trained.attributes["recipe_hash"], report=report)
    return report


def _training_data(trained: ModelArtifact, labels: PathLike | None) -> tuple[Sequence[PathLike], PathLike | None]:
    paths = [trained.input_path(input_role(position)) for position in range(len(trained.recipes))]
    if gone := [path for path in paths if not path.exists()]:
        raise CnnpipeError(f"the maps of {trained.path} are not at {gone[0]}; name them with --data")
    if labels is None and (table := trained.attributes["parameters"]["labels"]):
        labels = trained.path.resolve().parent / table
        log.info(f"Using the labels in {table}, as train did.")
        if labels.is_file() and hash_of(labels.read_bytes()) != trained.attributes["parameters"]["labels_hash"]:
            log.warning(f"{table} has changed since {trained.path} was trained; rerun train if training labels did")
    return paths, labels


def _choose(dataset: Dataset, trained: ModelArtifact, split: str, skip_seen: bool) -> Array:
    in_split = dataset.columns["split"] == split if split != "all" else dataset.is_labelled
    chosen: Array = in_split & dataset.is_labelled
    if not chosen.any():
        remedy = "load some with --test or --holdout, or use --split train" if split == "test" else "give --labels"
        which = "images" if split == "all" else f"{split} images"
        raise CnnpipeError(f"{dataset.name} has no {which} with labels; {remedy}")
    if dataset.is_numeric != (trained.model.classes is None):
        wanted = "classes" if dataset.is_numeric else "numeric targets"
        raise CnnpipeError(f"{trained.path} predicts {wanted}, which {dataset.name} lacks; give them with --labels")
    if n_unlabelled := np.count_nonzero(in_split & ~chosen):
        log.warning(f"{n_unlabelled:,} {split} images have no label and are left out")

    seen = chosen & is_among(dataset.pixel_hashes(), trained["trained_on"]).any(axis=0)
    if not seen.any() or split == "train":
        return chosen
    leaked = seen & (dataset.columns["split"] == "test")
    if (leaked.any() and not skip_seen) or (skip_seen and (seen == chosen).all()):
        raise CnnpipeError(
            f"{trained.path} was trained on {np.count_nonzero(leaked):,} of the test images in {dataset.name}, such "
            f"as {dataset.columns['id'][leaked.argmax()]}; test on others, or leave these out with --skip-seen"
        )
    log.warning(
        f"{np.count_nonzero(seen):,} images that the model was trained on are {'left out' if skip_seen else 'included'}"
    )
    return chosen & ~seen if skip_seen else chosen


def _classification(columns: dict[str, Array], predictions: Array, known: list[str]) -> dict[str, Any]:
    unseen = natural_order(set(columns["label"]) - set(known))
    if unseen:
        log.warning(f"the model never saw the labels {', '.join(unseen)}; those images count as mistakes")
    report = classification_report(columns["label"], predictions, known + unseen, len(set(columns["group"])))
    return report | {"unseen_classes": unseen}
