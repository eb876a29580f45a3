from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cnnpipe.core.settings import ConvolutionSettings, DType, Padding, PixelSettings, PoolingSettings, Symmetry
from cnnpipe.core.values import PathLike, SizeLike, SizesLike
from cnnpipe.errors import UsageError
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.blocks import Resources
from cnnpipe.pipeline.maps_job import make_maps
from cnnpipe.store.metadata import peek


@public
def extract(
    maps: PathLike = "images.zarr",
    *,
    features: PathLike = "features.zarr",
    batch: int | None = None,
    padding: Padding = "valid",
    stride: SizeLike = 1,
    dtype: DType = "float32",
    pool_size: SizeLike | None = None,
    pool_stride: SizeLike | None = None,
    grid: SizesLike | None = None,
    op: str = "mean",
    power: float = 1.0,
    symmetry: Symmetry = "none",
    defer: bool = False,
    scale: int | None = None,
    smooth: int = 1,
    output: PathLike = "pooled.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
    part: str | Sequence[int] | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Path | dict[str, Any]:
    """`convolve` and `pool` in one pass, never storing the convolved maps.

    Parameters
    ----------
    maps : path
        Images, or maps from an earlier layer.
    features : path
        The features to apply.
    batch : int, optional
        Features in each block and chunk. By default all of them, unless the images are very large.
    padding : {"valid", "same", "full"}
        Zeros around the image.
    stride : size
        The step between patches. A size is 8, "8x12" or (8, 12).
    dtype : {"float32", "float16", "float64"}
        The stored type. float64 computes in plain NumPy.
    pool_size : size, optional
        Pool regions of this size. Leftover edges are dropped.
    pool_stride : size, optional
        The step between those regions. By default, their size.
    grid : size or str, optional
        Or pool this many cells, which cover the map: 3 by default. "1,2" joins several grids.
    op : str
        "mean", "max", both as "mean,max", or "statistics": the mean, deviation and five percentiles.
    power : float
        Raise each value's magnitude to this power, 1 at most.
    symmetry : {"none", "mirror", "all"}
        Average over each image and its mirror, or over its eight turns and mirrors. In scenes, each training pixel is
        seen in one of those views instead.
    defer : bool
        Store only the recipe. Later stages compute these maps from the input as they read them.
    scale : int, optional
        For scenes: first average squares of this many pixels. By default, as when the features were learned.
    smooth : int
        For scenes: average the features over this many positions each way. Scenes are not pooled otherwise.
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
    >>> cnnpipe.extract("images.zarr", grid="1,2", power=0.5, symmetry="mirror")
    PosixPath('pooled.zarr')
    """
    arguments = locals()
    convolution, pooling = ConvolutionSettings.of(arguments), PoolingSettings.of(arguments)
    if peek(Path(maps)).get("kind") == "scenes":
        others = replace(convolution, stride=(1, 1)), replace(pooling, symmetry="none"), defer
        if others != (ConvolutionSettings(), PoolingSettings(), False):
            raise UsageError(
                f"{maps} holds scenes, which take `scale`, `stride`, `smooth` and `symmetry` only; drop the others"
            )
        from cnnpipe.pipeline.pixels_job import make_pixel_rows  # Reading scenes takes imports that maps do not need.

        return make_pixel_rows(maps, features, PixelSettings.of(arguments), output, Resources.of(arguments))
    if scale is not None or smooth != 1:
        raise UsageError("`scale` and `smooth` are for scenes; for whole images, use `pool_size` or `grid`")
    return make_maps(maps, features, convolution, pooling, output, Resources.of(arguments), defer)
