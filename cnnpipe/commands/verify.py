import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnpipe.core.steps.chain import reference_maps
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.steps.step import Step
from cnnpipe.core.values import PathLike, as_count
from cnnpipe.core.verification import choose_points, choose_rows, compare
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.pixels_job import reference_rows
from cnnpipe.pipeline.stored_scenes import StoredScenes
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import limited_threads, map_on_threads
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.large_weights import WeightsGoneError
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.scenes import ScenesArtifact

# Of a value's size, or of 1 if that is more.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-3}
_THROUGH_LAYERS = 10
_MOST_NAMED = 10


@public
def verify(artifact: PathLike, *, samples: int = 1000, seed: int = 0, threads: int | None = None) -> dict[str, Any]:
    """Check every chunk, and recompute random values of convolved or pooled maps the slow way.

    Parameters
    ----------
    artifact : path
        Any artifact.
    samples : int
        How many values to recompute.
    seed : int
        Picks the values.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.

    Returns
    -------
    dict
        The chunks and values that were checked, and the largest error. Any fault raises CnnpipeError instead.

    Examples
    --------
    >>> cnnpipe.verify("pooled.zarr")["values"]
    1000
    """
    opened = Artifact.as_input(artifact)
    rng, samples = np.random.default_rng(as_count(seed, "seed", 0)), as_count(samples, "samples")
    with limited_threads(threads) as n_threads:
        report = {"path": str(opened.path), "chunks": _check_chunks(opened, n_threads), "values": 0}
        if opened.kind == "scenes":
            StoredScenes(ScenesArtifact(artifact)).require_unchanged()
        elif opened.kind == "maps" and opened.attributes["inputs"]:
            try:
                report |= _check_values(MapsArtifact(artifact), samples, rng)
            except WeightsGoneError as error:
                log.warning(f"only the chunks were checked, since {error}")
                report["inputs_gone"] = True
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
    roles = [role for role in ("source", "maps") if role in maps.attributes["inputs"]]
    present = [MapsArtifact(maps.input_path(role)) for role in roles if maps.has_input(role)]
    source = next((earlier for earlier in present if not earlier.is_deferred), None)
    if source is None:
        log.warning(f"its input {maps.input_path(roles[0])} is gone or has changed, so only the chunks were checked")
        return {"inputs_gone": True}
    steps = _with_unfolded_features(maps, source.steps_towards(maps.recipe))
    if source.kind == "scenes":
        recomputed, rows = reference_rows(maps, ScenesArtifact(source.path))
        points = choose_rows(rows, maps.image_shape[2], n_samples, rng)
    else:
        recomputed = reference_maps(steps, source.data)
        points = choose_points(maps.chunking.shape, steps, source.image_shape, n_samples, rng)
    tolerance, largest = max(_tolerance(maps, source), *(step.tolerance for step in steps)), 0.0
    for worst in track(compare(maps.data, recomputed, steps[-1].power, points), len(points), "cells"):
        if not worst.error <= tolerance / steps[-1].power:
            raise CnnpipeError(
                f"{maps.path} holds {worst.stored:.9g} at {worst.place}, where the slow way gives "
                f"{worst.expected:.9g}; rerun {maps.attributes['stage']} with --dtype float64, and report this"
            )
        largest = max(largest, worst.error)
    return {"values": n_samples, "largest_error": largest, "tolerance": tolerance}


def _with_unfolded_features(maps: MapsArtifact, steps: Sequence[Step]) -> list[Step]:
    """Where the features are still there, the folding of their weights into filters is checked too."""
    if "features" not in maps.attributes["inputs"] or not maps.has_input("features"):
        return list(steps)
    features = FeaturesArtifact(maps.input_path("features"))
    return [
        dataclasses.replace(step, unfolded=features.unfolded())
        if isinstance(step, Convolution) and step.bank.digest == features.attributes["recipe_hash"]
        else step
        for step in steps
    ]


def _tolerance(maps: MapsArtifact, source: MapsArtifact) -> float:
    """That of the coarsest type on the way. A root between two layers magnifies the first one's rounding near zero."""
    came_through_maps = source.content_hash != maps.attributes["inputs"]["maps"]["content_hash"]
    dtypes = [maps.chunking.dtype, *[maps.attributes["input_dtype"]] * came_through_maps]
    n_layers = len(maps.recipe.digests) - len(source.recipe.digests)
    return max(_TOLERANCES[dtype] for dtype in dtypes) * (_THROUGH_LAYERS if n_layers > 1 else 1)
