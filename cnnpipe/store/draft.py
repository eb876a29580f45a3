"""An artifact under construction, and its publication."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import cnnpipe
from cnnpipe.core.hashes import hash_of
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.running.progress import format_bytes, log
from cnnpipe.store import destination, folders
from cnnpipe.store.artifact import Artifact, input_record
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.files import TEMPORARY_SUFFIX, flush, stored_checksum
from cnnpipe.store.metadata import FORMAT_VERSION, metadata_files, pack_checksums, peek
from cnnpipe.store.sources import record_sources

JOB_FILE = "job.json"  # In a shared folder: what its blocks are computed from.
_CHUNK_BYTES = 2**24
_PRIVATE = "new"  # The key of work that no other run can reuse.


class Draft:
    """Refuses a bad output path at once. As a context manager, it leaves nothing behind on failure."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        stage: str,
        inputs: Mapping[str, Artifact] | None = None,
        source_files: Iterable[Path] = (),
        content_hash: str | None = None,
    ) -> None:
        self.path, self.stage, self.inputs = Path(output), stage, inputs or {}
        self.target = self.path.resolve()
        self._stamps = {path: _stamp(path) for path in source_files}
        destination.require_apart(self.path, [*self._stamps, *(source.path for source in self.inputs.values())])
        destination.require_replaceable(self.path, stage)
        self.content_hash = content_hash
        self.folder = folders.own_folder(self.target, content_hash or _PRIVATE)
        self.records = {role: input_record(a.path, a.content_hash, self.path) for role, a in self.inputs.items()}
        self._sources = record_sources(self.path, self._stamps, self.inputs.values())
        self._chunkings: dict[str, Chunking] = {}
        self._checksums: dict[str, Sequence[int]] = {}

    def __enter__(self) -> Self:
        self.tidy()
        destination.require_space(self.path, 0)
        self.folder.mkdir(parents=True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        folders.finish_cut_swap(self.target)
        folders.discard(self.target, self.folder)

    def tidy(self) -> None:
        """Finish a cut swap, remove what nobody can use, and report the rest."""
        folders.finish_cut_swap(self.target)
        folders.empty_trash(self.target)
        mine = folders.shared_folder(self.target, self.content_hash).name if self.content_hash else None
        for folder in folders.unfinished(self.target):
            is_useless = folder.suffix == ".old" or f".partial-{_PRIVATE}." in folder.name
            if is_useless and folders.is_abandoned(folder):
                folders.discard(self.target, folder)
            elif not (mine and folder.name.startswith(mine)):
                log.warning(
                    f"{self.path.with_name(folder.name)} holds {format_bytes(folders.size_of(folder))} of unfinished "
                    "work from another run; delete it unless that job is still going"
                )

    def array_folder(self, name: str) -> Path:
        folder = self.folder
        for part in Path(name).parts:  # Never `parents=True`: it would remake a folder taken by another run.
            folder /= part
            folder.mkdir(exist_ok=True)
        return folder

    def put(self, name: str, values: Array, *dimensions: str) -> None:
        """Store an array that is in memory."""
        dtype = "string" if values.dtype.kind in "OU" else values.dtype.name
        row_bytes = 256 if dtype == "string" else values[:1].nbytes
        chunks = max(1, min(len(values), _CHUNK_BYTES // max(1, row_bytes))), *values.shape[1:]
        chunking = Chunking(values.shape, chunks, dtype, dimensions)
        destination.require_space(self.path, chunking.n_bytes)
        folder = self.array_folder(name)
        checksums = [chunking.write_chunk(folder, n, values[chunking.region(n)]) for n in range(chunking.n_chunks)]
        self.register(name, chunking, checksums)

    def register(self, name: str, chunking: Chunking, checksums: Sequence[int]) -> None:
        """Declare an array whose chunks are already in `array_folder(name)`."""
        self._chunkings[name], self._checksums[name] = chunking, checksums

    def publish(self, kind: str, parameters: dict[str, Any], **attributes: Any) -> Path:
        self._check_chunks()
        checksums = {name: pack_checksums(values) for name, values in self._checksums.items()}
        shapes = {name: (chunking.shape, chunking.dtype) for name, chunking in self._chunkings.items()}
        content_hash = self.content_hash or hash_of([kind, attributes, shapes, checksums])
        attributes = {
            "format_version": FORMAT_VERSION,
            "cnnpipe_version": cnnpipe.__version__,
            "kind": kind,
            "stage": self.stage,
            "parameters": parameters,
            "content_hash": content_hash,
            "inputs": self.records,
            "sources": self._sources,
            **attributes,
            "checksums": checksums,
        }
        files = metadata_files(self._chunkings, attributes)
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
        (self.folder / JOB_FILE).unlink(missing_ok=True)
        for name in files:
            flush(self.folder / name)
            flush((self.folder / name).parent)
        for source in self.inputs.values():
            source.require_unchanged()
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise CnnpipeError(f"{path} changed while it was being read; run this again")
        try:
            folders.swap_in(self.folder, self.target, lambda: destination.require_replaceable(self.path, self.stage))
        except FileNotFoundError:
            if peek(self.target).get("content_hash") != content_hash:  # Else another run finished this swap.
                raise CnnpipeError(f"another run is also writing {self.path}; let it finish, then rerun") from None
        return self.path

    def _check_chunks(self) -> None:
        """Every chunk must be there and be the one written. Files from killed writers go."""
        for leftover in self.folder.rglob(f"*{TEMPORARY_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                leftover.unlink()
        for name, chunking in self._chunkings.items():
            for number, checksum in zip(range(chunking.n_chunks), self._checksums[name], strict=True):
                path = self.folder / name / chunking.chunk_name(number)
                if stored_checksum(path) != checksum:
                    raise CnnpipeError(f"{path} changed before it was published; run this again")


def _stamp(path: Path) -> tuple[int, ...]:
    """Tells whether a file has changed. Folders are not watched, since the output may lie inside one."""
    status = path.stat() if path.is_file() else None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()
