from typing import Any

import numpy as np

from cnnpipe.core.checking import choose_points, recompute
from cnnpipe.core.layer import Layer, layers
from cnnpipe.core.regions import Array
from cnnpipe.core.settings import PathLike, as_count
from cnnpipe.core.steps.pooling import Pooling
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import limited_threads, map_on_threads
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact

# Of a value's size, or of 1 if that is more.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-3}
_MOST_NAMED = 10


def verify(artifact: PathLike, *, samples: int = 1000, seed: int = 0, threads: int | None = None) -> dict[str, Any]:
    """Check every chunk, and recompute random values of convolved or pooled maps the slow way.

    Raises CnnpipeError on any fault, and otherwise returns what was checked.
    """
    opened = Artifact.as_input(artifact)
    rng, samples = np.random.default_rng(as_count(seed, "--seed", 0)), as_count(samples, "--samples")
    with limited_threads(threads) as n_threads:
        report = {"path": str(opened.path), "chunks": _check_chunks(opened, n_threads), "values": 0}
        if opened.kind == "maps" and opened.attributes["inputs"]:
            report |= _check_values(MapsArtifact(artifact), samples, rng)
    return report


def _check_chunks(artifact: Artifact, n_threads: int) -> int:
    def fault(chunk: tuple[str, int]) -> str | None:
        try:
            artifact.read_chunk(*chunk)
        except DamageError as error:
            return str(error).partition(";")[0]
        return None

    chunks = artifact.all_chunks()
    faults = list(filter(None, track(map_on_threads(fault, chunks, n_threads, n_threads + 2), len(chunks), "chunks")))
    if faults:
        more = f"; and {len(faults) - _MOST_NAMED:,} more" if len(faults) > _MOST_NAMED else ""
        raise DamageError(f"{'; '.join(faults[:_MOST_NAMED])}{more}; rerun {artifact.attributes['stage']} to remake it")
    return len(chunks)


def _check_values(maps: MapsArtifact, n_samples: int, rng: np.random.Generator) -> dict[str, Any]:
    """From what was convolved if that is still there, or else from what was pooled."""
    recorded = maps.attributes["inputs"]
    needed = [("source", "features"), ("maps",)] if "source" in recorded else [tuple(recorded)]
    roles = next((roles for roles in needed if all(map(maps.has_input, roles))), None)
    if roles is None:
        gone = " and ".join(str(maps.input_path(role)) for role in needed[0] if not maps.has_input(role))
        log.warning(f"its inputs are gone or have changed ({gone}), so only the chunks could be checked")
        return {"inputs_gone": True}
    source = MapsArtifact(maps.input_path("source" if "source" in roles else "maps"))
    features = FeaturesArtifact(maps.input_path("features")).unfolded() if "features" in roles else None
    (layer,) = layers(source.image_shape, maps.recipe.steps[len(source.recipe.steps) :], np.float64)

    dtypes = maps.chunking.dtype, maps.attributes["input_dtype"] if "source" in recorded else maps.chunking.dtype
    tolerance, largest = max(_TOLERANCES[dtype] for dtype in dtypes), 0.0
    points = choose_points(maps.chunking.shape, layer, n_samples, rng)
    for cell, channels in track(points, len(points), "cells"):
        expected = recompute(layer, features, source.data, cell)[channels]
        region = [slice(at, at + 1) for at in cell]
        stored = maps.read("data", (*region, slice(int(channels.min()), int(channels.max()) + 1))).ravel()
        stored = _before_power(stored[channels - channels.min()].astype(np.float64), layer)
        errors = np.abs(stored - expected) / np.maximum(1, np.abs(expected))
        if not errors.max() <= tolerance / (layer.pooling or Pooling()).power:
            at = errors.argmax()
            raise CnnpipeError(
                f"{maps.path} holds {stored[at]:.9g} at {(*cell, int(channels[at]))}, where the slow way gives "
                f"{expected[at]:.9g}; rerun {maps.attributes['stage']} with --dtype float64, and report this"
            )
        largest = max(largest, float(errors.max()))
    return {"values": n_samples, "largest_error": largest, "tolerance": tolerance}


def _before_power(values: Array, layer: Layer) -> Array:
    """A root magnifies rounding near zero, so values are compared without it."""
    original: Array = np.sign(values) * np.abs(values) ** (1 / (layer.pooling or Pooling()).power)
    return original
