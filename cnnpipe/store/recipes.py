"""Recipes as maps and models embed them."""

import dataclasses
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cnnpipe.core.hashes import hash_of
from cnnpipe.core.loading import Loading
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.recipe import Recipe
from cnnpipe.errors import about
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.large_weights import ArrayReader, LargeWeights
from cnnpipe.store.steps import Arrays, decode_step, encode_step


def _encode(recipe: Recipe) -> tuple[list[dict[str, Any]], Arrays]:
    arrays: Arrays = {}
    return [encode_step(step, arrays) for step in recipe.steps], arrays


def recipe_hash(recipe: Recipe) -> str:
    """The same for any images, and for `extract` as for `convolve` then `pool`."""
    return hash_of(_encode(recipe)[0])


def count_recipe_files(recipe: Recipe) -> int:
    """Two for each small array, and one for each Zarr group."""
    names = [name for name, stored in _encode(recipe)[1].items() if not isinstance(stored, LargeWeights)]
    return 2 * len(names) + len({parent for name in names for parent in PurePosixPath(name).parents[:-1]})


def write_recipe(draft: Draft, recipe: Recipe, *, self_contained: bool = True) -> dict[str, Any]:
    """Store the arrays, and return the rest for the root attributes.

    Unless it is to be `self_contained`, large weights stay where they are, and it says where that is.
    """
    steps, arrays = _encode(recipe)
    holders = {
        name: stored.path_from(draft.path)
        for name, stored in arrays.items()
        if isinstance(stored, LargeWeights) and not self_contained
    }
    put_arrays(draft, {name: stored for name, stored in arrays.items() if name not in holders})
    return {"loading": dataclasses.asdict(recipe.loading), "steps": steps} | ({"holders": holders} if holders else {})


def put_arrays(draft: Draft, arrays: Arrays) -> None:
    for name, stored in arrays.items():
        if callable(stored):
            draft.put(name, np.frombuffer(stored(), np.uint8), f"{PurePosixPath(name).name[:8]}_byte")
        else:
            draft.put(name, stored[0], *stored[1])


def read_recipe(artifact: Artifact, stored: dict[str, Any]) -> Recipe:
    reader = ArrayReader(artifact, stored.get("holders", {}))
    with about(artifact.path):
        steps = tuple(decode_step(step, reader) for step in stored["steps"])
    loading: dict[str, Any] = _with_tuples(stored["loading"]) | {"value_range": read_value_range(stored["loading"])}
    return Recipe(Loading(**loading), steps)


def read_value_range(holder: dict[str, Any]) -> ValueRange:
    return ValueRange(**_with_tuples(holder["value_range"]))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
