"""The ids, splits, groups and hashes of the pixels that were drawn from some scenes."""

from collections.abc import Sequence

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import hold_out, number_in_order
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.scenes.pairs import Pair
from cnnpipe.formats.scenes.rasters import MOST_SIDE
from cnnpipe.pipeline.strokes import cut_lone_strokes
from cnnpipe.pipeline.summary import log_counts
from cnnpipe.running.progress import log
from cnnpipe.running.text import listed


def pixel_columns(pixels: Array, pairs: Sequence[Pair], holdout: float | None, seed: int) -> dict[str, Array]:
    """`pixels` are records of `strokes.PIXELS`."""
    scenes, labels = pixels["scene"], pixels["label"]
    facts = np.array([(str(pair.image), pair.split, pair.group) for pair in pairs], object)
    names, splits, given_groups = facts[scenes].T
    splits[labels == ""] = "unlabeled"
    is_training = splits == "train"
    _require_classes(labels, is_training, next(pair.mask for pair in pairs if pair.mask))

    training = pixels[is_training]
    if cut := natural_order(cut_lone_strokes(training)):
        log.warning(f"the classes {listed(cut)} have one stroke each, so validation will be too kind; draw a few more")
    pixels[is_training] = training
    groups = np.where(given_groups != "", given_groups, names + ": " + pixels["group"])
    if holdout:
        is_held = hold_out(number_in_order(training["label"]), number_in_order(groups[is_training]), holdout, seed)
        splits[np.flatnonzero(is_training)[is_held]] = "test"

    places = [f":{row},{column}" for row, column in pixels["place"].tolist()]
    columns = {"id": names + np.array(places, object), "label": labels, "split": splits, "group": groups}
    return columns | {"scene": scenes, "place": pixels["place"]}


def _require_classes(labels: Array, is_training: Array, example: object) -> None:
    if not any(labels):
        raise CnnpipeError(f"the masks, such as {example}, label no pixel that the scenes have; check --ignore")
    if len(classes := set(labels[is_training])) == 1:
        raise CnnpipeError(
            f"the masks, such as {example}, show one class only, '{classes.pop()}'; label the background too, or give "
            "--ignore none if the rest of each mask is background"
        )


def pixel_hashes(pixels: Array, scene_contents: Sequence[object]) -> Array:
    """A pixel is known by its scene's content and its place, so that `evaluate` can tell one that was trained on."""
    scene_hashes = np.array([int(hash_of(content)[:16], 16) for content in scene_contents], np.uint64)
    positions = np.ravel_multi_index(pixels["place"].T, (MOST_SIDE, MOST_SIDE)).astype(np.uint64)
    return np.asarray(scene_hashes[pixels["scene"]] ^ positions)


def summarize_splits(columns: dict[str, Array]) -> None:
    is_labelled = columns["label"] != ""
    labels, splits, groups = (columns[name][is_labelled] for name in ("label", "split", "group"))
    log.info(f"Kept {len(labels):,} labelled pixels, in {len(set(groups)):,} groups.")
    log_counts(labels, splits)
