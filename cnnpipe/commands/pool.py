from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.settings import PathLike, SizeLike
from cnnpipe.core.steps.pooling import Operation
from cnnpipe.pipeline.blocks import Resources, run_job
from cnnpipe.pipeline.job import Job, pooling_parameters


def pool(
    maps: PathLike = "convolved.zarr",
    *,
    size: SizeLike | None = None,
    stride: SizeLike | None = None,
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
    """Take the mean or maximum over regions of a `size`, or over the cells of a `grid` (3 by default).

    Returns the output's path or, with `dry_run`, what the run would take.
    """
    job = Job.open(maps, None, pooling_parameters(size, stride, grid, op, power, "--"))
    return run_job("pool", job, output, Resources(threads, memory, part, scheduler, dry_run))
