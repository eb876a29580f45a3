"""Where each scene's map goes, and the ways there: an array, a Zarr artifact, or a file made from one."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.arrays.zarr_stores import is_zarr
from cnnpipe.formats.entries import MOST_PIXELS, Reading
from cnnpipe.formats.labels import tables
from cnnpipe.formats.scenes import map_files
from cnnpipe.formats.scenes.pairs import scenes_in, stem_of
from cnnpipe.pipeline.blocks import Resources, blocks_in_flight, run_job
from cnnpipe.pipeline.segment_job import SegmentJob
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import track
from cnnpipe.running.threads import map_on_threads, thread_count
from cnnpipe.store import folders
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.destination import plain_file, require_apart
from cnnpipe.store.metadata import peek
from cnnpipe.store.sources import require_no_source

_TIFF, _PNG, _ZARR = (".tif", ".tiff"), ".png", ".zarr"
_FEW_BLOCKS = 8  # A second's work, which is not worth saving to resume from.


def names_one_map(output: Path) -> bool:
    return output.suffix.lower() in (*_TIFF, _PNG, _ZARR)


def list_sources(sources: Sequence[Path], options: Reading, output: Path | None) -> list[tuple[Path, Path]]:
    """Each scene, with the name of its map within a folder. Those of a folder keep their subfolders."""
    listed: dict[Path, Path] = {}
    for source in sources:
        if peek(source):
            raise CnnpipeError(f"{source} is a cnnpipe artifact, and segment reads raw images; give the scene's file")
        is_within = source.is_dir() and not is_zarr(source)
        for pair in scenes_in(source, options):
            if is_within and output and _is_earlier_map(pair.image, output):
                continue
            name = (pair.image.parent.relative_to(source) if is_within else Path()) / f"{stem_of(pair.image)}.tif"
            if listed.setdefault(name, pair.image) != pair.image:
                raise CnnpipeError(
                    f"{listed[name]} and {pair.image} would both be mapped to {name}; segment them apart"
                )
    if sources and not listed:
        raise CnnpipeError(f"{sources[0]} holds only maps that segment wrote; give the scenes")
    return [(image, name) for name, image in listed.items()]


def _is_earlier_map(image: Path, output: Path) -> bool:
    return image.resolve().is_relative_to(output.resolve()) and bool(map_files.read_notes(image) or peek(image))


def plan_outputs(sources: Sequence[Path], options: Reading, output: Path, model: Path) -> list[tuple[Path, Path]]:
    """Each scene with its map's path. Nothing may overwrite an input."""
    scenes = list_sources(sources, options, output)
    if names_one_map(output) and len(scenes) > 1:
        raise CnnpipeError(f"there are {len(scenes):,} scenes, and {output} holds one map; name a folder with -o")
    is_one_scene = [image for image, _ in scenes] == list(sources[:1])
    looks_like_file = output.is_file() or str(output) == "-" or (is_one_scene and output.suffix and not output.is_dir())
    if looks_like_file and not names_one_map(output):
        raise CnnpipeError(f"segment writes .tif, .png, .zarr or a folder, and {output} is none; name another with -o")
    planned = [(image, output if names_one_map(output) else output / name) for image, name in scenes]
    manifests = [source for source in sources if source.suffix.lower() in tables.SUFFIXES]
    inputs = {path.resolve() for path in (model, *manifests, *(image for image, _ in scenes))}
    for image, path in planned:
        require_apart(path, [image, *inputs & {path.resolve()}])
        if path == output:
            require_no_source(path, [model])
        elif path.exists() and not map_files.read_notes(path):  # The user never named this file.
            raise CnnpipeError(f"{path} exists and is no map that segment wrote; name another folder with -o")
    return planned


def require_fit_for_array(output: Path, model: Path) -> None:
    if not names_one_map(output):
        raise CnnpipeError(f"an array's map goes to a .tif, .png or .zarr, and {output} is none; rename it")
    require_apart(output, [model])
    require_no_source(output, [model])


def compute_whole(job: SegmentJob, resources: Resources) -> Array:
    """(1, row, column, band), in memory."""
    chunking, n_threads = job.chunking, thread_count(resources.threads)
    memory = job.memory._replace(fixed=job.memory.fixed + chunking.n_bytes)
    in_flight = blocks_in_flight(memory, chunking.n_chunks, n_threads, resources.memory)
    values = np.empty(chunking.shape, chunking.dtype)

    def fill(number: int) -> None:
        values[chunking.region(number)] = job.compute(chunking.region(number))

    for _ in track(map_on_threads(fill, range(chunking.n_chunks), n_threads, in_flight), chunking.n_chunks, "blocks"):
        pass
    job.require_unchanged()
    return values


def write_map(job: SegmentJob, output: Path, resources: Resources) -> Path | dict[str, Any]:
    """The output's path or, for a dry run, what the run would take."""
    if output.suffix.lower() == _ZARR:
        return run_job(job, output, resources)
    _require_writable(job, output, resources)
    if job.chunking.n_chunks <= _FEW_BLOCKS and not (resources.part or resources.scheduler or resources.dry_run):
        _write_file(job, Maps.of(compute_whole(job, resources)), output, resources)
        return output

    blocks = output.with_name(f"{output.name}.blocks")
    result = run_job(job, blocks, resources)
    if isinstance(result, dict):
        return result | {"output": str(output)}
    if not resources.part:
        read = functools.partial(Artifact(blocks).read, "data")
        _write_file(job, Maps(job.chunking.shape, read, chunks=job.chunking.chunks), output, resources)
        folders.discard(blocks.resolve(), blocks.resolve())
    return output


def is_up_to_date(job: SegmentJob, output: Path) -> bool:
    return map_files.read_notes(output).get("content_hash") == job.content_hash


def _require_writable(job: SegmentJob, output: Path, resources: Resources) -> None:
    if output.is_dir():
        raise CnnpipeError(f"{output} exists and is not a plain file; name another output with -o")
    if output.suffix.lower() == _PNG:
        n_pixels = job.chunking.shape[1] * job.chunking.shape[2]
        if job.chunking.numpy_dtype.kind != "u":
            raise CnnpipeError(f"{output} cannot hold probabilities, fractions or negative numbers; write a .tif")
        if n_pixels > MOST_PIXELS:
            raise CnnpipeError(
                f"{output} would have {n_pixels:,} pixels, and few programs open such a PNG; write a .tif"
            )
        require_memory(job.memory.fixed + 12 * n_pixels, memory_budget(resources.memory))  # It is written whole.


def _write_file(job: SegmentJob, values: Maps, output: Path, resources: Resources) -> None:
    result = map_files.Map(values, job.notes(output) | {"content_hash": job.content_hash}, job.georeference)
    with plain_file(output, [], 0) as temporary:
        if output.suffix.lower() == _PNG:
            map_files.write_png(temporary, result)
        else:
            map_files.write_tiff(temporary, result, thread_count(resources.threads))


def joined_plans(plans: Sequence[Any]) -> dict[str, Any]:
    """The dry runs of several scenes as one, with the shape of the largest."""
    sums = {name: sum(plan[name] for plan in plans) for name in ("bytes", "files", "blocks", "blocks_to_do")}
    peaks = {name: max(plan[name] for plan in plans) for name in ("memory", "least_memory")}
    return dict(max(plans, key=lambda plan: plan["bytes"])) | sums | peaks
