"""What `load-images` tells the user about the images that it took."""

import collections
from collections.abc import Iterable

import numpy as np

from cnnpipe.core.hashes import FLAT_IMAGE, is_among
from cnnpipe.core.names import natural_order
from cnnpipe.core.regions import Array, describe
from cnnpipe.formats.entries import Reading
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.checks import warn_of_shared_groups
from cnnpipe.pipeline.intake import say_what_was_changed
from cnnpipe.pipeline.loader import Loaded
from cnnpipe.running.progress import log
from cnnpipe.running.text import count_table, listed


def class_counts(labels: Iterable[str], splits: Iterable[str]) -> dict[str, dict[str, int]]:
    """Each label's images in each split. The empty label counts those that have none."""
    counts: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for (label, split), count in collections.Counter(zip(labels, splits, strict=True)).items():
        counts[label][split] = count
    return {label: counts[label] for label in natural_order(counts)}


def log_counts(labels: Iterable[str], splits: Iterable[str]) -> None:
    for line in count_table(class_counts(labels, splits)):
        log.info(f"  {line}")


def summarize(loaded: Loaded, options: Reading) -> None:
    entries, cuts = loaded.entries, loaded.facts["cut"]
    log.info(f"Loaded {len(entries):,} images of {describe(loaded.loading.shape)} {loaded.loading.dtype}.")
    log_counts([entry.label for entry in entries], [entry.split for entry in entries])
    if cuts.max() >= 0.01:  # Less comes from rounding the size.
        log.info(
            f"Cropping cut {np.count_nonzero(cuts):,} images, by {cuts[cuts > 0].mean():.0%} on average and "
            f"{cuts.max():.0%} at most; --fit pad or --fit stretch keeps everything."
        )
    say_what_was_changed(loaded.facts, entries)
    selection.say_what_was_passed_over(options)
    for reason in loaded.skipped:
        log.warning(f"skipped: {reason}")
    if len(blank := np.flatnonzero(loaded.facts["hash"] == FLAT_IMAGE)):
        log.info(f"{len(blank):,} images are one flat colour, such as {entries[blank[0]].id}.")


def warn_about_splits(columns: dict[str, Array]) -> None:
    is_train, is_test, hashes = columns["split"] == "train", columns["split"] == "test", columns["pixel_hash"]
    warn_of_shared_groups(columns)
    if not is_test.any():
        remedy = "add --holdout 0.2 or --test SOURCE" if is_train.any() else selection.LABEL_SOURCES
        log.warning(f"there is no test split, which evaluate needs; {remedy}")
    trained, tested = set(columns["label"][is_train]) - {""}, set(columns["label"][is_test]) - {""}
    if len(trained) == 1:
        log.warning(f"there is one class only, '{min(trained)}', and a model needs two; {selection.LABEL_SOURCES}")
    if is_train.any() and (untrained := natural_order(tested - trained)):
        log.warning(f"only test images have the labels {listed(untrained)}")
    if tested and (untested := natural_order(trained - tested)):
        log.warning(f"no test image has the labels {listed(untested)}, so the score will say nothing of them")
    if len(copies := columns["id"][is_test & is_among(hashes, hashes[is_train])]):
        log.warning(f"{len(copies):,} test images, such as {copies[0]}, are copies of training images")
