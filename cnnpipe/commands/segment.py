from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.core.settings import SegmentSettings
from cnnpipe.core.values import PathLike, SizeLike
from cnnpipe.errors import UsageError
from cnnpipe.formats.scenes.legend import Legend
from cnnpipe.pipeline import map_outputs
from cnnpipe.pipeline.arguments import ArrayLike, public
from cnnpipe.pipeline.blocks import Resources
from cnnpipe.pipeline.checks import require_probabilities
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.segment_job import SegmentJob
from cnnpipe.pipeline.segmenters import segmenter_for
from cnnpipe.pipeline.selection import Globs, reading_options
from cnnpipe.pipeline.sources import as_sources, paths_among
from cnnpipe.running.progress import log, track
from cnnpipe.store.models import ModelArtifact


@public
def segment(
    source: PathLike | Sequence[PathLike] | ArrayLike,
    *,
    model: PathLike = "model.zarr",
    probabilities: bool = False,
    level: int | None = None,
    step: SizeLike | None = None,
    window: SizeLike | None = None,
    any_range: bool = False,
    include: Globs | None = None,
    exclude: Globs | None = None,
    layout: str | None = None,
    output: PathLike | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    part: str | Sequence[int] | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Array | Path | dict[str, Any]:
    """Give every pixel of a scene its class. A model of whole images slides over the scene, for a coarser map.

    Parameters
    ----------
    source : path, paths or array
        A scene of any size, a folder or manifest of scenes, or (row, column[, channel]) values.
    model : path
        The model to apply.
    probabilities : bool
        Give one band for each class's probability instead.
    level : int, optional
        The level of a pyramid to read, where 0 is the finest. By default, the one that the model was trained on.
    step : size, optional
        For a model of whole images, the pixels between windows. By default, half a window.
    window : size, optional
        For a model of whole images, the pixels that it sees at once. By default, the size of its training images.
    any_range : bool
        Take scenes whose values look as if they were in other units than the training images.
    include, exclude : str or sequence, optional
        Keep only the scenes whose paths match one of these globs, or leave those out.
    layout : str, optional
        An array's axis order where it is unclear: hwc or chw.
    output : path, optional
        A .tif, .png or .zarr to write, or a folder for several scenes, instead of returning the map.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.
    memory : int or str, optional
        The most memory to take, in bytes or like "2G". By default, the job's limit.
    part : str or pair of ints, optional
        "I/N" does every Nth block from the Ith, and writes no map.
    scheduler : str, optional
        The address of a Dask cluster to run the blocks on.
    dry_run : bool
        Write nothing, and return what the run would take.

    Returns
    -------
    ndarray, Path or dict
        Without `output`, the map (row, column) in the masks' own values, or the probabilities (row, column, class).
        Classes that are names or colours are counted from 1. Otherwise the output's path or, with `dry_run`, the
        bytes, blocks and memory of the run.

    Examples
    --------
    >>> cnnpipe.segment(np.zeros((100, 150, 3), np.uint8), step=10).shape
    (10, 15)
    """
    arguments = locals()
    settings, resources = SegmentSettings.of(arguments), Resources.of(arguments)
    options, trained = reading_options(arguments, wants_labels=False), ModelArtifact(model)
    if probabilities:
        require_probabilities(trained)
    segmenter, paths = segmenter_for(trained, settings), paths_among(as_sources(source))

    def job_for(scene: Path | Array) -> SegmentJob:
        return SegmentJob(scene, trained, segmenter, settings)

    with quiet_decoders():
        if output is None:
            scenes = [scene for scene, _ in map_outputs.list_sources(paths, options, None)]
            if len(scenes) > 1 or part or scheduler or dry_run:
                raise UsageError("several scenes, `part`, `scheduler` and `dry_run` need an `output`")
            job = job_for(scenes[0] if scenes else np.asanyarray(source))
            values: Array = map_outputs.compute_whole(job, resources)[0]
            return values if probabilities else values[..., 0]
        if not paths:
            map_outputs.require_fit_for_array(Path(output), trained.path)
            planned: Sequence[tuple[Path | Array, Path]] = [(np.asanyarray(source), Path(output))]
        else:
            planned = map_outputs.plan_outputs(paths, options, Path(output), trained.path)
        plans = []
        for scene, path in track(planned, len(planned), "scenes"):
            job = job_for(scene)
            # A run over many scenes resumes after the last one that it finished.
            if dry_run or len(planned) == 1 or not map_outputs.is_up_to_date(job, path):
                plans.append(map_outputs.write_map(job, path, resources))
    if dry_run:
        return map_outputs.joined_plans(plans) | {"output": str(output)}
    if (classes := trained.model.classes) is not None and not part:
        log.info(Legend.of(classes.tolist()).describe(as_bands=probabilities))
    return Path(output)
