from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.settings import PathLike, SizeLike
from cnnpipe.core.steps.convolution import Padding
from cnnpipe.core.steps.pooling import Operation
from cnnpipe.pipeline.blocks import Resources, run_job
from cnnpipe.pipeline.job import Job, convolution_parameters, pooling_parameters


def extract(
    maps: PathLike = "images.zarr",
    *,
    features: PathLike = "features.zarr",
    batch: int | None = None,
    padding: Padding = "valid",
    stride: SizeLike = 1,
    dtype: str = "float32",
    pool_size: SizeLike | None = None,
    pool_stride: SizeLike | None = None,
    grid: SizeLike | None = None,
    op: Operation = "mean",
    power: float = 1.0,
    output: PathLike = "pooled.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
    part: str | Sequence[int] | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Path | dict[str, Any]:
    """`convolve` and `pool` in one pass, never storing the convolved maps.

    Returns the output's path or, with `dry_run`, what the run would take.
    """
    parameters = convolution_parameters(padding, stride, batch, dtype)
    parameters |= pooling_parameters(pool_size, pool_stride, grid, op, power, "--pool-")
    job = Job.open(maps, features, parameters)
    return run_job("extract", job, output, Resources(threads, memory, part, scheduler, dry_run))
