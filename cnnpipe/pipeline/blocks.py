"""Runs a job's blocks, resuming earlier work, and has the job publish once they are all there."""

import functools
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cnnpipe.core.budget import Memory
from cnnpipe.core.regions import Array, Region, describe
from cnnpipe.core.settings import Settings
from cnnpipe.core.values import PathLike, as_part
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.running.cluster import map_on_cluster
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import format_bytes, log, track
from cnnpipe.running.threads import map_on_threads, thread_count
from cnnpipe.store import destination
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.resumable import ResumableDraft, WorkFolder

_SPARE_BLOCKS = 4  # In flight beyond those that compute, to keep the disk busy.


@dataclass(frozen=True)
class Resources(Settings):
    """Who does what when. None of it changes the result."""

    threads: int | None = None
    memory: int | str | None = None
    part: str | Sequence[int] | None = None
    scheduler: str | None = None
    dry_run: bool = False


class Job(ABC):
    """An array to compute a block at a time. It follows from its JSON, so any process can rebuild it."""

    chunking: Chunking  # A block is one chunk.
    content_hash: str
    memory: Memory
    n_other_files = 0  # What it publishes beside the blocks.
    disk_remedy = ""

    @abstractmethod
    def draft(self, output: PathLike) -> ResumableDraft: ...

    @abstractmethod
    def compute(self, region: Region) -> Array: ...

    @abstractmethod
    def publish(self, draft: ResumableDraft) -> None:
        """The draft holds every block."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls, stored: dict[str, Any]) -> Self: ...


def run_job(job: Job, output: PathLike, resources: Resources) -> Path | dict[str, Any]:
    """The output's path or, for a dry run, what the run would take."""
    run = _Run(job, job.draft(output), resources)
    if resources.dry_run:
        return run.plan()
    run.draft.tidy()
    try:
        if resources.part:
            run.do_part()
        else:
            run.do_all()
    except FileNotFoundError as error:
        # The work folder vanished. That is fine if another run took it to publish this same content.
        if not ((resources.part and run.draft.is_claimed) or run.draft.is_published):
            raise CnnpipeError(
                f"another run took or removed the unfinished {run.draft.path}; let it finish, then rerun"
            ) from error
    return run.draft.path


def blocks_in_flight(memory: Memory, n_blocks: int, n_threads: int, limit: int | str | None) -> int:
    allowed = memory_budget(limit)
    require_memory(memory.peak(1), allowed)
    return max(1, min(n_threads + _SPARE_BLOCKS, n_blocks, memory.most_blocks(allowed)))


class _Run:
    def __init__(self, job: Job, draft: ResumableDraft, resources: Resources) -> None:
        self.job, self.draft, self.scheduler = job, draft, resources.scheduler
        self.threads = thread_count(resources.threads)
        index, n_parts = as_part(resources.part) if resources.part else (1, 1)
        self.blocks = range(index - 1, job.chunking.n_chunks, n_parts)
        self.in_flight = blocks_in_flight(job.memory, len(self.blocks), self.threads, resources.memory)

    def plan(self) -> dict[str, Any]:
        chunking = self.job.chunking
        return {
            "output": str(self.draft.path),
            "shape": list(chunking.shape),
            "chunks": list(chunking.chunks),
            "dtype": chunking.dtype,
            "bytes": chunking.n_bytes,
            "files": chunking.n_chunks + self.job.n_other_files,
            "blocks": chunking.n_chunks,
            "blocks_to_do": 0 if self.draft.is_published else len(self._missing()),
            "memory": self.job.memory.peak(self.in_flight),
            "least_memory": self.job.memory.peak(1),
        }

    def do_part(self) -> None:
        if self.draft.is_published:
            log.info(f"{self.draft.path} is already published from these inputs.")
        elif self.blocks:
            self.draft.take_back(from_other_hosts=False)
            self._fill()
            if not self.draft.clear_if_published():
                log.info(f"This part is done. The same command without --part publishes {self.draft.path}.")

    def do_all(self) -> None:
        if self.draft.is_published and self._is_whole():
            log.info(f"{self.draft.path} is up to date, and every chunk is whole.")
            os.utime(self.draft.path)
        else:
            self._fill_and_publish()
        self.draft.clear_if_published()

    def _fill_and_publish(self) -> None:
        """Bad input leaves nothing behind. Blocks survive a full disk or a lost cluster, and so do other runs'."""
        self.draft.take_back(from_other_hosts=True)
        is_alone, checksums = not self.draft.work.path.exists(), {}
        try:
            checksums = self._fill()
            with self.draft.claimed([checksums[number] for number in self.blocks]):
                self.job.publish(self.draft)
        except CnnpipeError as error:
            has_progress = checksums or (self.scheduler and len(self._missing()) < len(self.blocks))
            if is_alone and (isinstance(error, DamageError) or not has_progress):
                self.draft.discard_work()
            raise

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
        return [number for number in self.draft.work.missing() if number in self.blocks]

    def _fill(self) -> dict[int, int]:
        """Every block's checksum, by its number."""
        job, chunking, n_missing = self.job, self.job.chunking, len(self._missing())
        n_bytes = n_missing * chunking.chunk_bytes
        destination.require_space(self.draft.path, n_bytes, job.disk_remedy)
        log.info(
            f"Writing {format_bytes(n_bytes)} to {self.draft.path}: {describe(chunking.shape)} {chunking.dtype}, "
            f"{n_missing:,} of {chunking.n_chunks:,} blocks."
        )
        kind = f"{type(job).__module__.removeprefix('cnnpipe.')}:{type(job).__name__}"
        self.draft.work.open({"kind": kind, "content_hash": job.content_hash, **job.to_json()})
        checksums, n_kept = {}, 0
        for number, checksum, was_kept in track(self._filled_blocks(), len(self.blocks), "blocks"):
            checksums[number] = checksum
            n_kept += was_kept
        if n_kept:
            log.info(f"Kept {n_kept:,} of {len(self.blocks):,} blocks from earlier work.")
        return checksums

    def _filled_blocks(self) -> Iterator[tuple[int, int, bool]]:
        if self.scheduler:
            return map_on_cluster(fill_remotely, str(self.draft.work.path), self.blocks, self.scheduler)
        fill = functools.partial(_fill_block, self.job, self.draft.work)
        return map_on_threads(fill, self.blocks, self.threads, self.in_flight)


def _fill_block(job: Job, work: WorkFolder, number: int) -> tuple[int, int, bool]:
    """Make sure that a block is there and whole: (its number, its checksum, whether it was kept)."""
    if (checksum := work.finished_checksum(number)) is not None:
        return number, checksum, True
    values = job.compute(job.chunking.region(number))
    return number, job.chunking.write_chunk(work.data, number, values), False


@functools.lru_cache(maxsize=1)
def _open_remotely(folder: str) -> tuple[Job, WorkFolder]:
    if not Path(folder).exists():
        raise CnnpipeError(f"a worker cannot see {folder}; the workers need the files at the same paths")
    work, stored = WorkFolder.read(Path(folder))
    job = pkgutil.resolve_name(f"cnnpipe.{stored['kind']}").from_json(stored)
    if job.content_hash != stored["content_hash"]:
        raise CnnpipeError(
            f"a worker sees other inputs for {folder}, or runs another cnnpipe version; match the versions and rerun"
        )
    return job, work


def fill_remotely(folder: str, number: int) -> tuple[int, int, bool]:
    return _fill_block(*_open_remotely(folder), number)
