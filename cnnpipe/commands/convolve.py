from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.settings import PathLike, SizeLike
from cnnpipe.core.steps.convolution import Padding
from cnnpipe.pipeline.blocks import Resources, run_job
from cnnpipe.pipeline.job import Job, convolution_parameters


def convolve(
    maps: PathLike = "images.zarr",
    *,
    features: PathLike = "features.zarr",
    batch: int = 50,
    padding: Padding = "valid",
    stride: SizeLike = 1,
    dtype: str = "float32",
    output: PathLike = "convolved.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
    part: str | Sequence[int] | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Path | dict[str, Any]:
    """Apply every feature at every position, streaming to disk `batch` features at a time.

    Returns the output's path or, with `dry_run`, what the run would take.
    """
    job = Job.open(maps, features, convolution_parameters(padding, stride, batch, dtype))
    return run_job("convolve", job, output, Resources(threads, memory, part, scheduler, dry_run))
