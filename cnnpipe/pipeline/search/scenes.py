"""The search for a stack on scenes: how far around a pixel its features should see.

Texture banks normalize each patch's contrast, and level banks are soft steps in colour and brightness. Both are
bounded, so that scenes unlike the training ones give no wild scores. One bank keeps the contrast of larger shapes.
Coarse scales cost almost nothing to apply.
"""

import functools
from typing import NamedTuple

from cnnpipe.core.linear.search import Trial
from cnnpipe.core.settings import NetworkSettings, Precision
from cnnpipe.errors import about
from cnnpipe.pipeline.pretrained import PretrainedNetwork
from cnnpipe.pipeline.search.judge import Judge, first_clear_best
from cnnpipe.pipeline.search.towers import IMAGES
from cnnpipe.pipeline.search.whole_images import Found
from cnnpipe.pipeline.stacks import Stack, Table, needed_for
from cnnpipe.pipeline.workshop import Workshop
from cnnpipe.running.progress import log
from cnnpipe.store.maps import MapsArtifact

_LEARNING = {"stage": "learn-features", "maps": IMAGES, "samples": 20_000, "count": 32}
_TEXTURE = {"method": "kmeans", "iterations": 10, "alpha": 0.0, "variance_floor": 0.001}
_LEVEL = {"method": "kmeans", "iterations": 10, "activation": "sigmoid", "epsilon": 0.01}
_COLOUR = {"method": "random", "activation": "sigmoid", "epsilon": 0.001, "count": 64}
_SHAPE = {"method": "kmeans", "iterations": 10, "alpha": 0.0, "normalize": False, "epsilon": 0.01}
_MOST_PATCH_VALUES = 400
_MOST_JUDGED_PIXELS = 8000
_UNLABELED_PIXELS = 4000
# A few strokes are a noisy judge, and say little about borders. Another reach must win by this share of the loss.
_USUAL_REACH, _LEAD = 8, 0.15
_MOST_DECAY = 0.1  # With few strokes, one that is badly wrong rules the held-out loss, and would silence the model.


class _Bank(NamedTuple):
    settings: Table
    patch: int
    scale: int
    smooth: int
    stride: int = 1  # What is smoothed widely need not be computed everywhere.


_REACHES = {  # By the coarsest scale: the banks that each adds to those before it.
    2: {
        "texture1": _Bank(_TEXTURE, 3, 1, 5, stride=2),
        "level1": _Bank(_LEVEL, 3, 1, 3),
        "texture2": _Bank(_TEXTURE, 5, 2, 3),
        "level2": _Bank(_LEVEL, 3, 2, 5, stride=2),
        "colour2": _Bank(_COLOUR, 1, 2, 5, stride=2),
    },
    8: {"texture4": _Bank(_TEXTURE, 5, 4, 3), "shape4": _Bank(_SHAPE, 5, 4, 1), "texture8": _Bank(_TEXTURE, 5, 8, 3)},
    16: {
        "texture4-wide": _Bank(_TEXTURE, 3, 4, 13),
        "colour8": _Bank(_COLOUR, 1, 8, 7),
        "texture16": _Bank(_TEXTURE, 5, 16, 3),
    },
}


def search_scenes(workshop: Workshop, network: PretrainedNetwork | None, precision: Precision | None) -> Found:
    network_tables = _network_tables(network, precision) if network else {}
    stack: Stack = {IMAGES: {"stage": "load-images", "unlabeled_pixels": _UNLABELED_PIXELS}}
    workshop.run(stack)
    scenes = MapsArtifact(workshop.path(IMAGES))
    judge = Judge(scenes.path, _MOST_JUDGED_PIXELS, workshop.defaults["seed"], balance=True)
    n_bands = scenes.image_shape[2]

    joined, candidates = [], {}
    if n_bands > 3:  # A spectrum tells classes apart by itself, even in things one pixel wide.
        stack |= _bank_tables("spectrum", _Bank(_COLOUR, 1, 1, 1), n_bands)
        joined = [IMAGES, "spectrum"]
    for name, tables in network_tables.items():
        stack |= tables
        joined.append(name)
    for reach, banks in _REACHES.items():
        for name, bank in banks.items():
            stack |= _bank_tables(name, bank, n_bands)
        joined = candidates[reach] = [*joined, *banks]
    workshop.run(stack)

    reach, baseline = workshop.remembered("reach", stack, lambda: _choose_reach(workshop, candidates, judge))
    joined = workshop.remembered("colours", stack, lambda: _choose_colours(workshop, candidates[reach], judge))
    model = {"stage": "train", "maps": joined, "balance": True, "max_decay": _MOST_DECAY}
    model |= {"self_train": True} if "unlabeled" in scenes["split"] else {}
    choice = f"filters at scales 1 to {reach}" + (f", and {network.architecture.name}" if network else "")
    return Found(needed_for(stack, joined) | {"model": model}, choice, baseline)


def _bank_tables(name: str, bank: _Bank, n_bands: int) -> Stack:
    patch = bank.patch
    while patch > 1 and patch * patch * n_bands > _MOST_PATCH_VALUES:
        patch -= 2
    filters = _LEARNING | bank.settings | {"patch": patch, "scale": bank.scale}
    maps = {"stage": "extract", "maps": IMAGES, "features": f"{name}-filters", "smooth": bank.smooth, "symmetry": "all"}
    return {f"{name}-filters": filters, name: maps | ({"stride": bank.stride} if bank.stride > 1 else {})}


def _network_tables(pretrained: PretrainedNetwork, precision: Precision | None) -> dict[str, Stack]:
    """Each layer is a recipe of its own, so that it keeps its own grid."""
    source = pretrained.source
    layer_sets, tables = pretrained.architecture.habits.layer_sets, {}
    for number, layer in enumerate(layer_sets.get("middle", layer_sets["usual"]), 1):
        with about(source):
            network = pretrained.step(NetworkSettings(layer=(layer,)))
            network.first_centre()  # Refused before any work, if it cannot slide.
        weights = {"stage": "load-features", "source": str(source), "layer": layer, "precision": precision or "float32"}
        maps = {"stage": "extract", "maps": IMAGES, "features": f"network{number}-weights"}
        tables[f"network{number}"] = {f"network{number}-weights": weights, f"network{number}": maps}
    return tables


def _choose_reach(workshop: Workshop, candidates: dict[int, list[str]], judge: Judge) -> tuple[int, float]:
    """The coarsest scale, and the score of the bands alone."""
    attempt = functools.partial(_attempt, workshop, judge)
    log.info(f"Trying scales on {judge.chosen.sum():,} training pixels, holding out whole strokes.")
    baseline = attempt([IMAGES], "the bands alone").score
    losses = {reach: attempt(names, f"up to scale {reach}").loss for reach, names in candidates.items()}
    best = min(losses, key=losses.__getitem__)
    return best if losses[best] < (1 - _LEAD) * losses[_USUAL_REACH] else _USUAL_REACH, baseline


def _choose_colours(workshop: Workshop, joined: list[str], judge: Judge) -> list[str]:
    """Exact colours mislead where the light or the stain varies more than the classes do."""
    choices = {"with exact colours": joined, "without": [name for name in joined if not name.startswith("colour")]}
    best, _ = first_clear_best(choices, lambda choice: _attempt(workshop, judge, choices[choice], choice))
    return choices[best]


def _attempt(workshop: Workshop, judge: Judge, names: list[str], description: str) -> Trial:
    return judge(judge.read([workshop.path(name) for name in names]), description)
