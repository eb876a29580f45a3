"""Runs a job's blocks, resuming earlier work, and publishes the output once they are all there."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnpipe.core import budget
from cnnpipe.core.regions import describe
from cnnpipe.core.settings import PathLike, as_part
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.pipeline.job import Job
from cnnpipe.running.cluster import map_on_cluster
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import format_bytes, log, track
from cnnpipe.running.threads import map_on_threads, thread_count
from cnnpipe.store import destination, folders
from cnnpipe.store.artifact import Artifact, input_record
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import COLUMNS, publish_maps
from cnnpipe.store.metadata import peek
from cnnpipe.store.workspace import Workspace

_DISK_REMEDY = {"convolve": "use extract, which never stores these maps, or halve them with --dtype float16, or "}
_SPARE_BLOCKS = 4  # In flight beyond those that compute, to keep the disk busy.


@dataclass(frozen=True)
class Resources:
    """Who does what when. None of it changes the result."""

    threads: int | None
    memory: int | str | None
    part: str | Sequence[int] | None
    scheduler: str | None
    dry_run: bool


def run_job(stage: str, job: Job, output: PathLike, resources: Resources) -> Path | dict[str, Any]:
    """The output's path or, for a dry run, what the run would take."""
    draft = Draft(output, stage, job.inputs, content_hash=job.content_hash)
    _record_origin(job, draft)
    run = _Run(job, draft, thread_count(resources.threads), resources)
    _note_dropped_edges(job)
    if resources.dry_run:
        return run.plan()
    draft.tidy()
    try:
        if resources.part:
            run.do_part()
        else:
            run.do_all()
    except FileNotFoundError as error:
        run.explain_lost_workspace(error)
    return draft.path


def _record_origin(job: Job, draft: Draft) -> None:
    """Pooled maps remember what was convolved, so that `verify` works once the large tensor is deleted."""
    if job.features is None and job.maps.attributes["stage"] == "convolve":
        for role, name in (("maps", "source"), ("features", "features")):
            content_hash = job.maps.attributes["inputs"][role]["content_hash"]
            draft.records[name] = input_record(job.maps.input_path(role), content_hash, draft.path)


def _note_dropped_edges(job: Job) -> None:
    rows, columns = (length - cells.extent.stop for length, cells in zip(job.layer.size, job.layer.cells, strict=True))
    if rows or columns:
        log.info(
            f"The regions leave out the last {rows} rows and {columns} columns of each "
            f"{describe(job.layer.size)} map; those are dropped. --grid covers everything."
        )


class _Run:
    def __init__(self, job: Job, draft: Draft, threads: int, resources: Resources) -> None:
        self.job, self.draft, self.threads, self.resources = job, draft, threads, resources
        self.workspace = Workspace(folders.shared_folder(draft.target, job.content_hash), job.chunking)
        index, n_parts = as_part(resources.part) if resources.part else (1, 1)
        self.blocks = range(index - 1, job.chunking.n_chunks, n_parts)

        source = job.maps.chunking
        self.memory = budget.memory_needed(job.layer, job.chunking.chunks, source.shape, source.chunks, source.dtype)
        allowed = memory_budget(resources.memory)
        require_memory(self.memory.peak(1), allowed)
        self.in_flight = max(1, min(threads + _SPARE_BLOCKS, len(self.blocks), self.memory.most_blocks(allowed)))

    def plan(self) -> dict[str, Any]:
        chunking = self.job.chunking
        n_columns = sum(name in self.job.maps for name in COLUMNS)
        return {
            "output": str(self.draft.path),
            "shape": list(chunking.shape),
            "chunks": list(chunking.chunks),
            "dtype": chunking.dtype,
            "bytes": chunking.n_bytes,
            "files": chunking.n_chunks + 2 + 2 * n_columns + self.job.recipe.n_files,
            "blocks": chunking.n_chunks,
            "blocks_to_do": 0 if self._is_published() else len(self._missing()),
            "memory": self.memory.peak(self.in_flight),
            "least_memory": self.memory.peak(1),
        }

    def do_part(self) -> None:
        if self._is_published():
            log.info(f"{self.draft.path} is already published from these inputs.")
        elif self.blocks:
            self.workspace.take_back(self.draft, from_other_hosts=False)
            self._fill()
            if not self.workspace.clear_if_published(self.draft):
                log.info(f"This part is done. The same command without --part publishes {self.draft.path}.")

    def do_all(self) -> None:
        if self._is_published() and self._is_whole():
            log.info(f"{self.draft.path} is up to date, and every chunk is whole.")
            os.utime(self.draft.path)
        else:
            self._fill_and_publish()
        self.workspace.clear_if_published(self.draft)

    def _fill_and_publish(self) -> None:
        """Bad input leaves nothing behind. Blocks survive a full disk or a lost cluster, and so do other runs'."""
        self.workspace.take_back(self.draft, from_other_hosts=True)
        is_alone, checksums = not self.workspace.folder.exists(), {}
        try:
            checksums = self._fill()
            self._publish(checksums)
        except CnnpipeError as error:
            has_progress = checksums or (self.resources.scheduler and len(self._missing()) < len(self.blocks))
            if is_alone and (isinstance(error, DamageError) or not has_progress):
                folders.discard(self.draft.target, self.workspace.folder)
            raise

    def explain_lost_workspace(self, error: FileNotFoundError) -> None:
        """The work folder vanished. That is fine if another run took it to publish this same content."""
        is_claimed = folders.claimed_folders(self.draft.target, self.job.content_hash)
        if not ((self.resources.part and is_claimed) or self._is_published()):
            raise CnnpipeError(
                f"another run took or removed the unfinished {self.draft.path}; let it finish, then rerun"
            ) from error

    def _is_published(self) -> bool:
        return bool(peek(self.draft.target).get("content_hash") == self.job.content_hash)

    def _is_whole(self) -> bool:
        try:
            earlier = Artifact(self.draft.path)
            if (earlier.attributes["inputs"], earlier.attributes["stage"]) != (self.draft.records, self.draft.stage):
                return False
            chunks = earlier.all_chunks()
            sizes = map_on_threads(lambda chunk: earlier.read_chunk(*chunk).size, chunks, self.threads, self.in_flight)
            return all(track(sizes, len(chunks), "chunks checked"))
        except DamageError:
            return False

    def _missing(self) -> list[int]:
        return [number for number in self.workspace.missing() if number in self.blocks]

    def _fill(self) -> dict[int, int]:
        """Every block's checksum, by its number."""
        chunking, n_missing = self.job.chunking, len(self._missing())
        n_bytes = n_missing * chunking.chunk_bytes
        destination.require_space(self.draft.path, n_bytes, _DISK_REMEDY.get(self.draft.stage, ""))
        log.info(
            f"Writing {format_bytes(n_bytes)} to {self.draft.path}: {describe(chunking.shape)} {chunking.dtype}, "
            f"{n_missing:,} of {chunking.n_chunks:,} blocks."
        )
        self.workspace.open(self.job.to_json())
        checksums, n_kept = {}, 0
        for number, checksum, was_kept in track(self._filled_blocks(), len(self.blocks), "blocks"):
            checksums[number] = checksum
            n_kept += was_kept
        if n_kept:
            log.info(f"Kept {n_kept:,} of {len(self.blocks):,} blocks from earlier work.")
        return checksums

    def _filled_blocks(self) -> Iterator[tuple[int, int, bool]]:
        if address := self.resources.scheduler:
            return map_on_cluster(fill_remotely, str(self.workspace.folder), self.blocks, address)
        fill = functools.partial(self.job.fill, self.workspace)
        return map_on_threads(fill, self.blocks, self.threads, self.in_flight)

    def _publish(self, checksums: dict[int, int]) -> None:
        job, columns = self.job, self.job.maps.columns()
        with self.workspace.claimed_by(self.draft):
            self.draft.register("data", job.chunking, [checksums[number] for number in self.blocks])
            inherited = {"peaks": job.maps.attributes["peaks"], "input_dtype": job.maps.chunking.dtype}
            publish_maps(self.draft, columns, job.recipe, job.parameters, **inherited)


@functools.lru_cache(maxsize=1)
def _open_remotely(folder: str) -> tuple[Workspace, Job]:
    if not Path(folder).exists():
        raise CnnpipeError(f"a worker cannot see {folder}; the workers need the files at the same paths")
    workspace, stored = Workspace.read(Path(folder))
    return workspace, Job.from_json(stored)


def fill_remotely(folder: str, number: int) -> tuple[int, int, bool]:
    workspace, job = _open_remotely(folder)
    return job.fill(workspace, number)
