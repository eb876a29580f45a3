"""Keeps copies of one picture from flattering a score: in holdouts, in folds and in reports."""

from collections.abc import Mapping, Sequence

import numpy as np

from cnnpipe.core.copies.clusters import count_copies, number_pictures
from cnnpipe.core.copies.signatures import LENGTH
from cnnpipe.core.hashes import is_among
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import merge_groups, number_in_order
from cnnpipe.running.progress import log
from cnnpipe.store.maps import MIRROR_SUFFIX, MapsArtifact
from cnnpipe.store.models import ModelArtifact, input_role

Columns = Mapping[str, Array]


def groups_with_copies(columns: Columns, chosen: Array, quiet: bool = False) -> Array:
    """The chosen images' groups, numbered, and joined wherever copies lie in several. No other image has a say."""
    groups = number_in_order(columns["group"][chosen])
    is_original = _is_original(columns)
    pictures = _number_pictures([(columns, chosen & is_original)])
    if not quiet and (n_copies := count_copies(pictures)):
        example = columns["id"][chosen & is_original][np.bincount(pictures)[pictures].argmax()]
        log.info(f"{n_copies:,} images, such as {example}, have copies or near copies, and are held out with them.")
    return _merged(groups, pictures, is_original[chosen])


def compare_with_training(columns: Columns, scored: Array, model: ModelArtifact) -> tuple[Array | None, int]:
    """Which scored images are copies or near copies of the model's training images, and how many groups they make.

    A model holds nothing of how its images look, so only its maps can tell. Without them the first result is None.
    """
    parts = [(columns, scored)]
    if model.has_input(input_role(0)):
        training = MapsArtifact(model.input_path(input_role(0))).columns()
        if "signature" in training and "signature" in columns:
            parts.append((training, is_among(training["pixel_hash"], model["trained_on"]) & _is_original(training)))
    pictures, trained_on = np.split(_number_pictures(parts), [np.count_nonzero(scored)])
    groups = merge_groups(number_in_order(columns["group"][scored]), number_in_order(pictures))
    return np.isin(pictures, trained_on) if len(parts) > 1 else None, int(groups.max()) + 1


def _is_original(columns: Columns) -> Array:
    """A mirror that was made on loading is in its original's group already."""
    return np.array([not name.endswith(MIRROR_SUFFIX) for name in columns["id"]])


def _number_pictures(parts: Sequence[tuple[Columns, Array]]) -> Array:
    """For the chosen images of each part in turn. Maps without signatures show only identical images."""
    blank = np.zeros(LENGTH, np.int8)
    signatures = [
        columns.get("signature", np.broadcast_to(blank, (len(chosen), LENGTH)))[chosen] for columns, chosen in parts
    ]
    hashes, labels = (
        np.concatenate([columns[name][chosen] for columns, chosen in parts]) for name in ("pixel_hash", "label")
    )
    return number_pictures(hashes, np.concatenate(signatures), labels)


def _merged(groups: Array, pictures: Array, has_picture: Array) -> Array:
    everyone = len(groups) + np.arange(len(groups))
    everyone[has_picture] = pictures
    return merge_groups(groups, number_in_order(everyone))
