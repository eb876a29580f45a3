"""The folder in which any number of runs fill the blocks of one output, and find them again."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cnnpipe.errors import DamageError
from cnnpipe.store import folders
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import JOB_FILE, Draft
from cnnpipe.store.files import replacing
from cnnpipe.store.metadata import peek


@dataclasses.dataclass(frozen=True)
class Workspace:
    folder: Path
    chunking: Chunking

    @classmethod
    def read(cls, folder: Path) -> tuple["Workspace", dict[str, Any]]:
        """A workspace and the job that it was opened with."""
        stored = json.loads((folder / JOB_FILE).read_bytes())
        return cls(folder, Chunking.parse(stored["chunking"])), stored["job"]

    @property
    def data(self) -> Path:
        return self.folder / "data"

    def open(self, job: dict[str, Any]) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / JOB_FILE) as temporary:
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

    def take_back(self, draft: Draft, from_other_hosts: bool) -> None:
        """Recover the blocks of a run that was killed while publishing. On another host it may be alive, and fail."""
        assert draft.content_hash
        for claimed in folders.claimed_folders(draft.target, draft.content_hash):
            if folders.is_abandoned(claimed) if folders.is_local(claimed) else from_other_hosts:
                with contextlib.suppress(OSError):
                    claimed.rename(self.folder)

    @contextlib.contextmanager
    def claimed_by(self, draft: Draft) -> Iterator[None]:
        """Hand the blocks to one run for publishing. They come back if it fails."""
        assert draft.content_hash
        self.folder.rename(draft.folder)
        try:
            yield
        finally:
            folders.finish_cut_swap(draft.target)
            with contextlib.suppress(OSError):
                draft.folder.rename(self.folder)

    def clear_if_published(self, draft: Draft) -> bool:
        """Once this very content is at the final path, no work towards it is of use."""
        assert draft.content_hash
        if peek(draft.target).get("content_hash") != draft.content_hash:
            return False
        for folder in filter(folders.is_abandoned, folders.claimed_folders(draft.target, draft.content_hash)):
            folders.discard(draft.target, folder)
        folders.discard(draft.target, self.folder)
        return True
