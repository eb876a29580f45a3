"""The search for a stack on whole images: their framing, a symmetry, a pooling, and the depths to join."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.linear.search import Trial
from cnnpipe.core.regions import Array, Size, describe
from cnnpipe.core.sizes import fitted
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.search.framing import choose_fit, images_table, working_size
from cnnpipe.pipeline.search.judge import LEAD, Judge, first_clear_best, require_something_to_learn
from cnnpipe.pipeline.search.probe import MOST_PROBED_IMAGES, Probe
from cnnpipe.pipeline.search.towers import IMAGES, STATISTICS, Choice, Design, design
from cnnpipe.pipeline.stacks import Stack, Table, needed_for
from cnnpipe.pipeline.workshop import Workshop
from cnnpipe.running.progress import log
from cnnpipe.running.threads import thread_count
from cnnpipe.store.maps import MapsArtifact

_HALVED_FROM = 96
_MOST_PROBED_VALUES = 24_000_000
MOST_JUDGED_IMAGES, _MOST_JUDGED_VALUES = 1000, 32_000_000


class Found(NamedTuple):
    stack: Stack  # It ends in the model.
    choice: str  # In words.
    baseline: float  # The cross-validated score of band statistics alone.


def search(workshop: Workshop, entries: Sequence[Entry], balance: bool) -> Found:
    require_something_to_learn(entries)
    images, choice = _choose_form(workshop, entries, balance)
    workshop.run({IMAGES: images})
    loaded = MapsArtifact(workshop.path(IMAGES))
    shape = loaded.image_shape
    plan = design(shape, choice, int(np.count_nonzero(loaded["split"] == "train")))
    n_judged = min(MOST_JUDGED_IMAGES, _MOST_JUDGED_VALUES // plan.n_columns)
    judge = Judge(loaded.path, n_judged, workshop.defaults["seed"], balance)
    stack = {IMAGES: images} | plan.stack
    workshop.run(stack)
    depth, baseline = workshop.remembered("depth", [stack, balance], lambda: _choose_depth(workshop, plan, judge))
    joined = [name for name, own_depth in plan.outputs.items() if own_depth <= depth]
    layers = f"{depth} layer{'s' * (depth > 1)}, {choice.describe()}" if depth else "band statistics alone"
    model = {"model": model_table(joined, judge.is_numeric, balance)}
    return Found(needed_for(stack, joined) | model, f"{describe(shape[:2])} images, {layers}", baseline)


def model_table(maps: list[str], is_numeric: bool, balance: bool) -> Table:
    table = {"stage": "train", "maps": maps, "loss": "ridge", "calibrate": not is_numeric, "balance": balance}
    return {key: value for key, value in table.items() if value}


def _choose_form(workshop: Workshop, entries: Sequence[Entry], balance: bool) -> tuple[Table, Choice]:
    def choose() -> dict[str, Any]:
        largest = None if "size" in workshop.loading else working_size(entries)
        workshop.run({IMAGES: images_table(largest)})
        fit = choose_fit(workshop, entries, balance)
        workshop.run({IMAGES: images_table(largest, fit)})
        chosen_size, choice = _probe(workshop, largest, balance)
        return {"images": images_table(chosen_size, fit), "choice": dataclasses.asdict(choice)}

    chosen = workshop.remembered("form", balance, choose)
    return chosen["images"], Choice(**chosen["choice"])


def _probe(workshop: Workshop, size: Size | None, balance: bool) -> tuple[Size | None, Choice]:
    """Large images are probed at half their size, and then the winner at both."""
    path, seed, n_threads = workshop.path(IMAGES), workshop.defaults["seed"], thread_count(workshop.defaults["threads"])
    shape = MapsArtifact(path).image_shape
    judge = Judge(path, max(64, min(MOST_PROBED_IMAGES, _MOST_PROBED_VALUES // math.prod(shape))), seed, balance)
    sample = judge.read([path]).reshape(-1, *shape)
    half = (size[0] // 2, size[1] // 2) if size and min(size) > 1 and math.prod(size) >= _HALVED_FROM**2 else None
    log.info(f"Trying symmetries and poolings on {len(sample):,} training images.")

    def attempt(probe: Probe, choice: Choice, images: Array) -> Trial:
        return judge(probe.features(choice), f"{describe(images.shape[1:3])}, {choice.describe()}")

    first = np.array([fitted(image, half, "stretch")[0] for image in sample]) if half else sample
    probe = Probe(first, seed, n_threads)
    choice, trial = first_clear_best(probe.choices(), lambda choice: attempt(probe, choice, first))
    if half and (1 + LEAD) * attempt(Probe(sample, seed, n_threads), choice, sample).loss > trial.loss:
        return half, choice
    return size, choice


def _choose_depth(workshop: Workshop, plan: Design, judge: Judge) -> tuple[int, float]:
    """The depth to join up to, and the score of band statistics alone. The deepest wins a close call."""
    rows = {name: judge.read([workshop.path(name)]) for name in plan.outputs}

    def attempt(depth: int) -> Trial:
        joined = np.hstack([rows[name] for name, own_depth in plan.outputs.items() if own_depth <= depth])
        return judge(joined, f"up to layer {depth}" if depth else "band statistics")

    log.info(f"Trying depths on {len(rows[STATISTICS]):,} training images.")
    trials = {depth: attempt(depth) for depth in sorted(set(plan.outputs.values()))}
    return first_clear_best(reversed(trials), trials.__getitem__)[0], trials[0].score
