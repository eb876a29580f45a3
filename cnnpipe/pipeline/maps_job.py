"""What `convolve`, `pool` and `extract` compute: new maps, from stored ones and a chain of steps."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import cnnpipe
from cnnpipe.core.budget import Memory, reading_memory
from cnnpipe.core.hashes import hash_of
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, Region, describe, whole
from cnnpipe.core.settings import ConvolutionSettings, PoolingSettings
from cnnpipe.core.steps.chain import Chain
from cnnpipe.core.steps.pooling import Pooling
from cnnpipe.core.steps.step import Source, Task
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError, UsageError, about
from cnnpipe.pipeline.blocks import Job, Resources, run_job
from cnnpipe.pipeline.checks import require_features_fit, warn_of_seen_test_images
from cnnpipe.running.progress import log
from cnnpipe.store.artifact import Artifact, input_record
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import COLUMNS, DIMENSIONS, MapsArtifact, publish_maps
from cnnpipe.store.recipes import count_recipe_files, recipe_hash
from cnnpipe.store.resumable import ResumableDraft


def make_maps(
    maps: PathLike,
    features: PathLike | None,
    convolution: ConvolutionSettings | None,
    pooling: PoolingSettings | None,
    output: PathLike,
    resources: Resources,
    defer: bool = False,
) -> Path | dict[str, Any]:
    """The output's path or, for a dry run, what the run would take."""
    if defer and (resources.part or resources.dry_run):
        raise UsageError("`defer` computes nothing, so `part` and `dry_run` do not apply")
    source = MapsArtifact.as_input(maps)
    if source.recipe.loading.is_of_scenes:
        raise CnnpipeError(
            f"{maps} holds single pixels of scenes, which cannot be convolved or pooled; run extract on the scenes"
        )
    opened = None if features is None else FeaturesArtifact.as_input(features)
    job = MapsJob(source, opened, convolution, pooling)
    if opened is not None:
        warn_of_seen_test_images(opened, source)
    if defer:
        return job.publish_deferred(output)
    job.note_dropped_edges()
    return run_job(job, output, resources)


class MapsJob(Job):
    """Deferred input is computed as it is needed: the chain starts from the stored maps behind it."""

    def __init__(
        self,
        maps: MapsArtifact,
        features: FeaturesArtifact | None,
        convolution: ConvolutionSettings | None,
        pooling: PoolingSettings | None,
    ) -> None:
        self.maps, self.features, self.convolution, self.pooling = maps, features, convolution, pooling
        self.stage = "pool" if features is None else "extract" if pooling else "convolve"
        self.recipe, stored = self._recipe(), maps.stored
        with about(maps.path):
            self.chain = Chain(stored.steps_towards(self.recipe), self._task())
        chunks, dtype = self.chain.block_shape(len(maps)), self.chain.task.dtype
        self.chunking = Chunking((len(maps), *self.chain.output_shape), chunks, dtype, DIMENSIONS)
        self.content_hash = hash_of((recipe_hash(self.recipe), maps.content_hash, dtype, chunks, cnnpipe.__version__))

        source = Source(stored.chunking.chunks, stored.chunking.numpy_dtype.itemsize)
        libraries = Memory(self.chain.libraries_for(stored.chunking.dtype), 0)
        self.memory = reading_memory(len(maps), *source).plus(libraries).plus(self.chain.memory(chunks, source))
        self.n_other_files = 2 + 2 * sum(name in maps for name in COLUMNS) + count_recipe_files(self.recipe)
        if self.stage == "convolve":
            self.disk_remedy = "use extract, which never stores these maps, or halve them with --dtype float16, or "

    def _recipe(self) -> Recipe:
        recipe = self.maps.recipe
        if self.features is not None and self.convolution:
            require_features_fit(self.features, self.maps)
            recipe = recipe.convolved(self.maps.fitted(self.features.step), self.convolution)
        if not self.pooling:
            return recipe
        if self.pooling.symmetry != "none" and self.maps.stored.recipe.steps:
            raise CnnpipeError(
                f"--symmetry turns the images, and {self.maps.stored.path} holds maps that were computed from them; "
                "give the images, or maps made with --defer"
            )
        with about(self.maps.path):
            return recipe.pooled(self.pooling)

    def _task(self) -> Task:
        stored = self.maps.stored
        if self.convolution:
            return Task(stored.image_shape, self.convolution.dtype, self.convolution.batch or "auto")
        dtype = "float64" if self.maps.chunking.dtype == "float64" else "float32"
        return Task(stored.image_shape, dtype, "auto" if self.maps.is_deferred else stored.chunking.chunks[3])

    @property
    def _inputs(self) -> dict[str, Artifact]:
        source = self.maps.stored if self.maps.is_deferred else None
        inputs = {"maps": self.maps, "features": self.features, "source": source}
        return {role: artifact for role, artifact in inputs.items() if artifact is not None}

    def draft(self, output: PathLike) -> ResumableDraft:
        draft = ResumableDraft(output, self.stage, self._inputs, self.content_hash, self.chunking)
        if self.stage == "pool" and self.maps.attributes["stage"] == "convolve":
            # Pooled maps remember what was convolved, so that `verify` works once the large tensor is deleted.
            recorded = self.maps.attributes["inputs"]
            for role, name in (("source" if "source" in recorded else "maps", "source"), ("features", "features")):
                draft.records[name] = input_record(
                    self.maps.input_path(role), recorded[role]["content_hash"], draft.path
                )
        return draft

    def compute(self, region: Region) -> Array:
        return self.chain.compute(self.maps.stored.data, region)

    def publish(self, draft: Draft, **attributes: Any) -> None:
        parameters = dataclasses.asdict(self.convolution) if self.convolution else {}
        if pooling := self.pooling:
            regions = {"size": pooling.pool_size, "stride": pooling.pool_stride, "grid": pooling.grid}
            parameters["pooling"] = {"op": ",".join(pooling.op), **regions, "power": pooling.power}
            parameters["pooling"]["grid"] = pooling.grid[0] if pooling.grid and len(pooling.grid) == 1 else pooling.grid
            parameters["symmetry"] = pooling.symmetry
        inherited = {"peaks": self.maps.attributes["peaks"], "input_dtype": self.maps.chunking.dtype}
        publish_maps(draft, self.maps.columns(), self.recipe, parameters, **inherited, **attributes)

    def publish_deferred(self, output: PathLike) -> Path:
        if self.chunking.dtype == "float16":
            raise UsageError("`defer` stores nothing, so `dtype` float16 would save nothing; drop one of them")
        whole_images = Chain(self.chain.steps, dataclasses.replace(self.chain.task, batch=None))
        chunking = dataclasses.replace(self.chunking, chunks=whole_images.block_shape(len(self.maps)))
        with Draft(output, self.stage, self._inputs) as draft:
            self.publish(draft, deferred=chunking.metadata(), computed_from=self.maps.content_hash)
        return draft.path

    def note_dropped_edges(self) -> None:
        if isinstance(last := self.recipe.steps[-1], Pooling):
            shape = Recipe(self.recipe.loading, self.recipe.steps[:-1]).output_shape
            used = last.source_region(whole(self.chunking.shape), shape)
            if any(dropped := [length - span.stop for length, span in zip(shape[:2], used[1:3], strict=True)]):
                log.info(
                    f"The regions leave out the last {dropped[0]} rows and {dropped[1]} columns of each "
                    f"{describe(shape[:2])} map; those are dropped. --grid covers everything."
                )

    def to_json(self) -> dict[str, Any]:
        paths = {role: str(artifact.path.resolve()) for role, artifact in self._inputs.items()}
        settings = {"convolution": self.convolution, "pooling": self.pooling}
        return paths | {name: dataclasses.asdict(value) for name, value in settings.items() if value}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            MapsArtifact(stored["maps"]),
            FeaturesArtifact(stored["features"]) if "features" in stored else None,
            ConvolutionSettings.of(stored["convolution"]) if "convolution" in stored else None,
            PoolingSettings.of(stored["pooling"]) if "pooling" in stored else None,
        )
