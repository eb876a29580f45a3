"""The sources that a scenes artifact refers to."""

import functools
from collections.abc import Iterator

import numpy as np

from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Size
from cnnpipe.core.scenes import patches_at, scatter
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.scenes import fingerprints
from cnnpipe.formats.scenes.rasters import open_raster
from cnnpipe.pipeline.scene import Scene
from cnnpipe.store.scenes import ScenesArtifact


def changed_sources(artifact: ScenesArtifact) -> list[str]:
    """A message for each scene or mask that is no longer what was loaded."""
    messages = []
    for record in (scene[role] for scene in artifact.scenes for role in ("image", "mask") if scene[role]):
        path = artifact.path_of(record)
        if fingerprints.stamp(path) != record["stamp"] and fingerprints.digest(path) != record["content_hash"]:
            fate = "has changed" if path.exists() else "has gone"
            messages.append(f"{path} {fate} since {artifact.path} was loaded; rerun load-images")
    return list(dict.fromkeys(messages))


class StoredScenes:
    """The sources of a scenes artifact, once they are known to be what was loaded."""

    def __init__(self, artifact: ScenesArtifact, loading: Loading | None = None) -> None:
        """They are seen through `loading`, if one is given."""
        self.artifact, self._loading = artifact, loading or artifact.recipe.loading
        self.require_unchanged()
        self.scene = functools.lru_cache(maxsize=2)(self._open)

    def require_unchanged(self) -> None:
        if changes := changed_sources(self.artifact):
            raise CnnpipeError(changes[0])

    def _open(self, number: int) -> Scene:
        path = self.artifact.path_of(self.artifact.scenes[number]["image"])
        parameters = self.artifact.attributes["parameters"]
        return Scene(open_raster(path, parameters["level"], parameters["layout"]), self._loading)

    def each_of(self, numbers: Array) -> Iterator[tuple[Scene, Array]]:
        """The scenes with these numbers, each with the positions where its number stands."""
        return ((self.scene(number), np.flatnonzero(numbers == number)) for number in np.unique(numbers).tolist())

    def sample_patches(self, patch: Size, factor: int, n_samples: int, seed: int) -> Maps:
        """Patches of the training and unlabeled scenes, shrunk by `factor`, as small images."""
        artifact = self.artifact
        teaching = np.flatnonzero([scene["split"] != "test" for scene in artifact.scenes])
        sizes, is_training = np.array([scene["size"] for scene in artifact.scenes]), artifact["split"] == "train"
        labelled = np.column_stack([np.searchsorted(teaching, artifact["scene"]), artifact["place"]])[is_training]
        points = scatter(sizes[teaching], n_samples, np.random.default_rng(seed), labelled)
        patches = []
        for scene, own in self.each_of(teaching[points[:, 0]]):
            is_missing = patches_at(scene.missing, points[own, 1:]).ravel()
            patches.append(patches_at(scene.maps, points[own, 1:], patch, factor)[~is_missing])
        if sum(map(len, patches)) < 2:
            raise CnnpipeError(
                "nearly every pixel of the scenes is missing; crop them to their data, or raise --samples"
            )
        return Maps.of(np.concatenate(patches), 1 / artifact.recipe.loading.full_scale)
