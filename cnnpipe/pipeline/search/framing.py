"""How images of any sizes come to one: its rows and columns, and whether to crop or to stretch."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnnpipe.core.linear.search import Trial
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Size, describe
from cnnpipe.core.settings import Fit
from cnnpipe.errors import BadImageError
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.replay import Replay
from cnnpipe.pipeline.search.judge import Judge, first_clear_best
from cnnpipe.pipeline.search.probe import MOST_PROBED_IMAGES, Probe
from cnnpipe.pipeline.search.towers import IMAGES, Choice
from cnnpipe.pipeline.stacks import Table
from cnnpipe.pipeline.workshop import Workshop
from cnnpipe.running.progress import log
from cnnpipe.running.threads import thread_count
from cnnpipe.store.maps import MIRROR_SUFFIX, MapsArtifact

_LARGEST_SIDE = 128
_IMAGES_MEASURED = 25
_HARMLESS_CUT = 0.05
_PROBED_VALUES = 64 * 64 * 3  # Of an image.
_FITS: tuple[Fit, ...] = ("stretch", "crop")  # The first loses nothing, so it wins a close call.


def images_table(size: Size | None, fit: Fit | None = None) -> Table:
    return {"stage": "load-images"} | ({"size": describe(size)} if size else {}) | ({"fit": fit} if fit else {})


def _measured_sizes(entries: Sequence[Entry]) -> list[Size]:
    teaching = [entry for entry in entries if entry.split == "train"] or entries
    sizes = []
    for index in np.random.default_rng(0).permutation(len(teaching))[:_IMAGES_MEASURED]:
        try:
            rows, columns, _ = teaching[index].open().values.shape
        except BadImageError:  # load-images names it, or skips it.
            continue
        sizes.append((rows, columns))
    return sizes


def working_size(entries: Sequence[Entry], largest_side: int = _LARGEST_SIDE) -> Size:
    """The training images' usual size, or their shape at an area that the stack can afford."""
    if not (sizes := _measured_sizes(entries)):
        return largest_side, largest_side
    aspects = [columns / rows for rows, columns in sizes]
    aspect, area = statistics.median(aspects), statistics.median(map(math.prod, sizes))
    if len(set(sizes)) == 1 and area <= largest_side**2:
        return sizes[0]
    if min(aspects) < 1 < max(aspects):  # Portraits among landscapes.
        aspect = 1
    rows = max(1, round(math.sqrt(min(area, largest_side**2) / aspect)))
    return rows, max(1, round(min(rows * aspect, largest_side**2)))


def choose_fit(workshop: Workshop, entries: Sequence[Entry], balance: bool) -> Fit | None:
    """What the loaded images need instead of their cropping, if anything: it may have cut away what matters."""
    loaded = MapsArtifact(workshop.path(IMAGES))
    loading, (rows, columns, n_channels) = loaded.recipe.loading, loaded.image_shape
    stretches = [own_columns * rows / (own_rows * columns) for own_rows, own_columns in _measured_sizes(entries)]
    if "fit" in workshop.loading or all(1 - min(ratio, 1 / ratio) <= _HARMLESS_CUT for ratio in stretches):
        return None

    seed, n_threads = workshop.defaults["seed"], thread_count(workshop.defaults["threads"])
    judge, by_id = Judge(loaded.path, MOST_PROBED_IMAGES, seed, balance), {entry.id: entry for entry in entries}
    sample = [by_id[name.removesuffix(MIRROR_SUFFIX)] for name in loaded["id"][judge.chosen]]
    share = min(1, math.sqrt(_PROBED_VALUES / (rows * columns * n_channels)))
    shape = math.ceil(share * rows), math.ceil(share * columns), n_channels

    def attempt(fit: Fit) -> Trial:
        replay = Replay([Recipe(replace(loading, shape=shape, fit=fit, most_shrink=0))], any_range=True)
        images = np.concatenate([batch.rows for batch in replay.rows(sample, n_threads)], dtype=np.float32)
        return judge(Probe(images.reshape(-1, *shape), seed, n_threads).features(Choice(op="mean,max")), fit)

    log.info(f"Trying stretching and cropping on {len(sample):,} training images.")
    best, _ = first_clear_best(_FITS, attempt)
    return None if best == "crop" else best
