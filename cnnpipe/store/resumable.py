"""A draft whose `data` any number of runs fill a block at a time, in a work folder that they all find again."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cnnpipe.errors import DamageError
from cnnpipe.store import folders
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import JOB_FILE, Draft
from cnnpipe.store.files import replacing
from cnnpipe.store.metadata import peek


@dataclasses.dataclass(frozen=True)
class WorkFolder:
    """All that a worker needs to see."""

    path: Path
    chunking: Chunking

    @classmethod
    def read(cls, path: Path) -> tuple[WorkFolder, dict[str, Any]]:
        """A work folder and the job that it was opened with."""
        stored = json.loads((path / JOB_FILE).read_bytes())
        return cls(path, Chunking.parse(stored["chunking"])), stored["job"]

    @property
    def data(self) -> Path:
        return self.path / "data"

    def open(self, job: dict[str, Any]) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / JOB_FILE) as temporary:
            temporary.write_text(json.dumps({"chunking": self.chunking.metadata(), "job": job}))

    def missing(self) -> list[int]:
        present = {path.name for path in self.data.glob("c.*")}
        return [number for number in range(self.chunking.n_chunks) if self.chunking.chunk_name(number) not in present]

    def finished_checksum(self, number: int) -> int | None:
        """The checksum of a block that is there and whole."""
        try:
            return self.chunking.read_chunk(self.data, number)[1]
        except DamageError:
            return None


class ResumableDraft(Draft):
    content_hash: str

    def __init__(
        self,
        output: str | os.PathLike[str],
        stage: str,
        inputs: Mapping[str, Artifact],
        content_hash: str,
        chunking: Chunking,
    ) -> None:
        super().__init__(output, stage, inputs, content_hash=content_hash)
        self.work = WorkFolder(folders.shared_folder(self.target, content_hash), chunking)

    @property
    def is_published(self) -> bool:
        """Whether this very content is at the final path."""
        return bool(peek(self.target).get("content_hash") == self.content_hash)

    @property
    def is_claimed(self) -> bool:
        """Whether some run has taken the blocks to publish them."""
        return bool(folders.claimed_folders(self.target, self.content_hash))

    def take_back(self, from_other_hosts: bool) -> None:
        """Recover the blocks of a run that was killed while publishing. On another host it may be alive, and fail."""
        for claimed in folders.claimed_folders(self.target, self.content_hash):
            if folders.is_abandoned(claimed) if folders.is_local(claimed) else from_other_hosts:
                with contextlib.suppress(OSError):
                    claimed.rename(self.work.path)

    @contextlib.contextmanager
    def claimed(self, checksums: Sequence[int]) -> Iterator[None]:
        """Take the blocks as this draft's `data`, to publish it. They go back if that fails."""
        self.work.path.rename(self.folder)
        try:
            self.register("data", self.work.chunking, checksums)
            yield
        finally:
            folders.finish_cut_swap(self.target)
            with contextlib.suppress(OSError):
                self.folder.rename(self.work.path)

    def discard_work(self) -> None:
        folders.discard(self.target, self.work.path)

    def clear_if_published(self) -> bool:
        """Once the content is published, no work towards it is of use."""
        if not self.is_published:
            return False
        for folder in filter(folders.is_abandoned, folders.claimed_folders(self.target, self.content_hash)):
            folders.discard(self.target, folder)
        self.discard_work()
        return True
