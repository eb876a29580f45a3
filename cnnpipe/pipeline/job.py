"""What `convolve`, `pool` and `extract` compute: an output's blocks, each from a block of the input."""

import dataclasses
import math
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

import cnnpipe
from cnnpipe.core import budget
from cnnpipe.core.layer import Layer
from cnnpipe.core.settings import PathLike, SizeLike, as_amount, as_count, as_size, one_of
from cnnpipe.core.steps.convolution import Convolution, Padding
from cnnpipe.core.steps.pooling import Operation, Pooling
from cnnpipe.errors import CnnpipeError, UsageError, about
from cnnpipe.pipeline.checks import require_features_fit, warn_of_seen_test_images
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import DIMENSIONS, MapsArtifact
from cnnpipe.store.metadata import hash_of
from cnnpipe.store.workspace import Workspace

_DEFAULT_GRID = 3
_DTYPES = ("float32", "float16", "float64")


def convolution_parameters(padding: Padding, stride: SizeLike, batch: int | None, dtype: DTypeLike) -> dict[str, Any]:
    return {
        "padding": one_of(padding, get_args(Padding), "--padding"),
        "stride": as_size(stride, "--stride"),
        "batch": None if batch is None else as_count(batch, "--batch"),
        "dtype": one_of(dtype if isinstance(dtype, str) else np.dtype(dtype).name, _DTYPES, "--dtype"),
    }


def pooling_parameters(
    size: SizeLike | None, stride: SizeLike | None, grid: SizeLike | None, op: Operation, power: float, prefix: str
) -> dict[str, Any]:
    """`prefix` starts the names of the size and stride options. With neither size nor grid, `Job` picks."""
    if size is not None and grid is not None:
        raise UsageError(f"{prefix}size and --grid both say where to pool; give one of them")
    if stride is not None and size is None:
        raise UsageError(f"{prefix}stride moves regions of a given size; give {prefix}size too")
    if as_amount(power, "--power") > 1:
        raise UsageError(f"--power must be at most 1, not {power}")
    pooling = Pooling(
        one_of(op, get_args(Operation), "--op"),
        None if size is None else as_size(size, f"{prefix}size"),
        None if size is None else as_size(size if stride is None else stride, f"{prefix}stride"),
        None if grid is None else as_size(grid, "--grid"),
        as_amount(power, "--power"),
    )
    return {"pooling": dataclasses.asdict(pooling)}


class Job:
    """Everything here follows from the inputs and `parameters`, so any process can rebuild it."""

    def __init__(self, maps: MapsArtifact, features: FeaturesArtifact | None, parameters: dict[str, Any]) -> None:
        self.maps, self.features, self.parameters = maps, features, parameters
        convolution = None
        if features is not None:
            require_features_fit(features, maps)
            convolution = Convolution(features.bank, parameters["padding"], tuple(parameters["stride"]))
        with about(maps.path):
            self.layer = self._make_layer(convolution)
        self.recipe = maps.recipe.then(convolution, self.layer.pooling)
        chunks = budget.block_shape(self.layer, len(maps))
        self.chunking = Chunking((len(maps), *self.layer.output_shape), chunks, self.layer.dtype.name, DIMENSIONS)
        identity = self.recipe.hash, maps.content_hash, self.chunking.dtype, chunks, cnnpipe.__version__
        self.content_hash = hash_of(identity)

    @classmethod
    def open(cls, maps: PathLike, features: PathLike | None, parameters: dict[str, Any]) -> "Job":
        opened = MapsArtifact.as_input(maps)
        job = cls(opened, None if features is None else FeaturesArtifact.as_input(features), parameters)
        if job.features is not None:
            warn_of_seen_test_images(job.features, opened)
        return job

    def _make_layer(self, convolution: Convolution | None) -> Layer:
        rows, columns, _ = shape = self.maps.image_shape
        size = convolution.output_size((rows, columns)) if convolution else (rows, columns)
        pooling = Pooling(**self.parameters["pooling"]) if "pooling" in self.parameters else None
        if pooling and not pooling.size and not pooling.grid:
            pooling = dataclasses.replace(pooling, grid=(min(_DEFAULT_GRID, size[0]), min(_DEFAULT_GRID, size[1])))
        if convolution:
            batch = self.parameters["batch"] or budget.automatic_batch(len(convolution.bank), math.prod(size))
            return Layer(shape, convolution, pooling, self.parameters["dtype"], batch)
        dtype = np.float64 if self.maps.chunking.dtype == "float64" else np.float32
        return Layer(shape, None, pooling, dtype, self.maps.chunking.chunks[3])

    @property
    def inputs(self) -> dict[str, Artifact]:
        return {"maps": self.maps} | ({} if self.features is None else {"features": self.features})

    def to_json(self) -> dict[str, Any]:
        paths = {role: str(artifact.path.resolve()) for role, artifact in self.inputs.items()}
        return {**paths, "parameters": self.parameters, "content_hash": self.content_hash}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Job":
        features = FeaturesArtifact(stored["features"]) if "features" in stored else None
        job = cls(MapsArtifact(stored["maps"]), features, stored["parameters"])
        if job.content_hash != stored["content_hash"]:
            raise CnnpipeError(
                f"a worker sees another {Path(stored['maps']).name} or runs another cnnpipe version; "
                "match the versions and run this again"
            )
        return job

    def fill(self, workspace: Workspace, number: int) -> tuple[int, int, bool]:
        """Make sure that a block is there and whole: (its number, its checksum, whether it was kept)."""
        if (checksum := workspace.finished_checksum(number)) is not None:
            return number, checksum, True
        values = self.layer.compute(self.maps.data, self.chunking.region(number))
        return number, self.chunking.write_chunk(workspace.data, number, values), False
