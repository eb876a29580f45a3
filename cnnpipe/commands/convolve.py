from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.settings import ConvolutionSettings, DType, Padding
from cnnpipe.core.values import PathLike, SizeLike
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.blocks import Resources
from cnnpipe.pipeline.maps_job import make_maps


@public
def convolve(
    maps: PathLike = "images.zarr",
    *,
    features: PathLike = "features.zarr",
    batch: int = 50,
    padding: Padding = "valid",
    stride: SizeLike = 1,
    dtype: DType = "float32",
    output: PathLike = "convolved.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
    part: str | Sequence[int] | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Path | dict[str, Any]:
    """Apply every feature at every position, streaming to disk `batch` features at a time.

    Parameters
    ----------
    maps : path
        Images, or maps from an earlier layer.
    features : path
        The features to apply.
    batch : int
        Features in each block and chunk.
    padding : {"valid", "same", "full"}
        Zeros around the image.
    stride : size
        The step between patches. A size is 8, "8x12" or (8, 12).
    dtype : {"float32", "float16", "float64"}
        The stored type. float64 computes in plain NumPy.
    output : path
        The maps to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.
    memory : int or str, optional
        The most memory to take, in bytes or like "2G". By default, the job's limit.
    part : str or pair of ints, optional
        "I/N" does every Nth block from the Ith, and publishes nothing.
    scheduler : str, optional
        The address of a Dask cluster to run the blocks on.
    dry_run : bool
        Write nothing, and return what the run would take.

    Returns
    -------
    Path or dict
        The output's path or, with `dry_run`, the bytes, files, blocks and memory of the run.

    Examples
    --------
    >>> cnnpipe.convolve("images.zarr", batch=50, dtype="float16")
    PosixPath('convolved.zarr')
    """
    arguments = locals()
    return make_maps(maps, features, ConvolutionSettings.of(arguments), None, output, Resources.of(arguments))
