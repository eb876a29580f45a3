"""The search for a stack around a pretrained network: its size and layers, and the learned features to join."""

from collections.abc import Sequence

import numpy as np

from cnnpipe.core.regions import describe
from cnnpipe.core.settings import Fit, Precision
from cnnpipe.core.values import PathLike
from cnnpipe.formats.entries import Entry
from cnnpipe.pipeline.pretrained import PretrainedNetwork, source_stamp
from cnnpipe.pipeline.search.framing import choose_fit, images_table, working_size
from cnnpipe.pipeline.search.judge import Judge, first_clear_best, require_something_to_learn
from cnnpipe.pipeline.search.network_probe import AREAS, NetworkChoice, NetworkProbe
from cnnpipe.pipeline.search.towers import IMAGES, STATISTICS, companion_design
from cnnpipe.pipeline.search.whole_images import MOST_JUDGED_IMAGES, Found, model_table
from cnnpipe.pipeline.stacks import Stack, Table, needed_for
from cnnpipe.pipeline.workshop import Workshop
from cnnpipe.running.progress import log
from cnnpipe.running.threads import thread_count
from cnnpipe.store.maps import MapsArtifact

_NETWORK, _WEIGHTS = "network", "network-weights"
_PROBED_SHARE, _PROBED_BOUNDS = 1 / 10, (120, 400)  # Each size tried costs a run on this many training images.
_RECOGNIZED = 0.8


def search_with_network(
    workshop: Workshop,
    entries: Sequence[Entry],
    balance: bool,
    pretrained: PretrainedNetwork,
    precision: Precision | None,
) -> Found:
    """If the user gave a size, the network sees the images at that size."""
    require_something_to_learn(entries)
    source, architecture, seed = pretrained.source, pretrained.architecture, workshop.defaults["seed"]
    precision = precision or architecture.habits.precision
    largest_side = max(architecture.size or [round(architecture.habits.side * AREAS[-1] ** 0.5)])
    size = None if "size" in workshop.loading else working_size(entries, largest_side)

    def fit() -> Fit | None:
        workshop.run({IMAGES: images_table(size)})
        return choose_fit(workshop, entries, balance)

    stack = {IMAGES: images_table(size, workshop.remembered("fit", [size, balance], fit))}
    workshop.run(stack)
    images = MapsArtifact(workshop.path(IMAGES))

    def probe() -> NetworkChoice:
        n_probed = np.clip(_PROBED_SHARE * np.count_nonzero(images["split"] == "train"), *_PROBED_BOUNDS)
        judge = Judge(images.path, int(n_probed), seed, balance)
        log.info(f"Trying {architecture.name}'s sizes and layers on {judge.chosen.sum():,} training images.")
        resources = thread_count(workshop.defaults["threads"]), workshop.defaults["memory"]
        return NetworkProbe(pretrained, precision, images, judge, *resources).choose(keeps_size=size is None)

    asked = [str(source), source_stamp(source), precision, balance]
    choice = NetworkChoice(*workshop.remembered("network", asked, probe))
    layers = architecture.habits.layer_sets[choice.layer_set]
    stack |= _network_tables(source, precision, layers, choice)
    companions = companion_design(images.image_shape)
    learned = [STATISTICS] if _needs_no_help(choice) else list(companions.outputs)
    stack |= needed_for(stack | companions.stack, learned)
    workshop.run(stack)

    judge = Judge(images.path, MOST_JUDGED_IMAGES, seed, balance)
    name, joined, baseline = workshop.remembered(
        "joins", [stack, asked], lambda: _choose_joins(workshop, learned, judge)
    )
    where = describe(choice.size or images.image_shape[:2])
    words = name.replace("the network", f"{architecture.name}'s {choice.layer_set} layers at {where} in {precision}")
    return Found(needed_for(stack, joined) | {"model": model_table(joined, judge.is_numeric, balance)}, words, baseline)


def _network_tables(source: PathLike, precision: Precision, layers: Sequence[str], choice: NetworkChoice) -> Stack:
    weights: Table = {"stage": "load-features", "source": str(source), "layer": list(layers), "precision": precision}
    weights |= {"size": describe(choice.size)} if choice.size else {}
    weights |= {"bands": list(choice.bands)} if choice.bands else {}
    pooling = {"grid": 1, "op": choice.op, "power": choice.power}
    return {_WEIGHTS: weights, _NETWORK: {"stage": "extract", "maps": IMAGES, "features": _WEIGHTS, **pooling}}


def _needs_no_help(choice: NetworkChoice) -> bool:
    """Where even the network's own middle layers add nothing, as on photographs, shallow filters will not."""
    return choice.layer_set == "last" and choice.score >= _RECOGNIZED and not choice.bands


def _choose_joins(workshop: Workshop, learned: list[str], judge: Judge) -> tuple[str, list[str], float]:
    """The best features in words, their tables, and the score of band statistics alone."""
    rows = {table: judge.read([workshop.path(table)]) for table in (_NETWORK, *learned)}
    candidates = {"the network": [_NETWORK], "the network and band statistics": [_NETWORK, STATISTICS]}
    if len(learned) > 1:
        # Thousands of columns that miss the signal can drown the few that hold it.
        candidates |= {"the network and learned features": list(rows), "learned features alone": learned}
    candidates["band statistics alone"] = [STATISTICS]
    log.info(f"Trying what to join on {len(rows[_NETWORK]):,} training images.")
    trials = {name: judge(np.hstack([rows[table] for table in tables]), name) for name, tables in candidates.items()}
    best, _ = first_clear_best(trials, trials.__getitem__)
    return best, candidates[best], trials["band statistics alone"].score
