"""Reading a published artifact. Every byte is checked on the way in."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from cnnpipe.core.regions import Array, Region, overlap, shape_of, whole, within
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.running.progress import log
from cnnpipe.store import folders
from cnnpipe.store.metadata import peek, read_metadata, unpack_checksum
from cnnpipe.store.migrations import upgraded

_MADE_BY = {
    "maps": "load-images, convolve, pool or extract",
    "features": "load-features or learn-features",
    "scenes": "load-images --masks",
    "model": "train",
    "evaluation": "evaluate",
}
_ALSO = {"scenes": "maps"}
_MAPS_MADE_BY = {"images.zarr": "load-images", "convolved.zarr": "convolve", "pooled.zarr": "pool or extract"}


class Artifact:
    required_kind: str | None = None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.exists():
            folders.finish_cut_swap(self.path.resolve())
        if not self.path.exists():
            raise CnnpipeError(f"{path} does not exist; {self._how_to_make()}")
        stored, self.chunkings = read_metadata(self.path)
        self.attributes = upgraded(stored)
        self.kind: str = self.attributes["kind"]
        self.content_hash: str = self.attributes["content_hash"]
        if self.required_kind not in (None, self.kind, _ALSO.get(self.kind)):
            raise CnnpipeError(
                f"{path} is an artifact of kind '{self.kind}', and this needs '{self.required_kind}'; "
                f"give one made by {_MADE_BY[self.required_kind]}"
            )

    @classmethod
    def as_input(cls, path: str | os.PathLike[str]) -> Self:
        """Open a stage's input, and warn if what it was made from has changed since."""
        artifact = cls(path)
        warn_of_stale_inputs(artifact)
        return artifact

    def _how_to_make(self) -> str:
        if folders.unfinished(self.path.resolve()):
            return "a run has left it unfinished, so rerun that command (without --part) to publish it"
        makers = _MAPS_MADE_BY.get(self.path.name) or _MADE_BY.get(self.required_kind or "")
        return f"make it with {makers}" if makers else "check the path"

    def __contains__(self, name: str) -> bool:
        return name in self.chunkings

    def __getitem__(self, name: str) -> Array:
        return self.read(name, whole(self.chunkings[name].shape))

    def read(self, name: str, region: Region) -> Array:
        chunking = self.chunkings[name]
        values = None
        for number in chunking.chunks_meeting(region):
            held = chunking.region(number)
            shared = overlap(held, region)
            part = self.read_chunk(name, number)[within(shared, held)]
            if shared == region:
                return part
            if values is None:
                values = np.empty(shape_of(region), chunking.numpy_dtype)
            values[within(shared, region)] = part
        return np.empty(shape_of(region), chunking.numpy_dtype) if values is None else values

    def read_chunk(self, name: str, number: int) -> Array:
        expected = unpack_checksum(self.attributes["checksums"][name], number)
        try:
            return self.chunkings[name].read_chunk(self.path / name, number, expected)[0]
        except DamageError as error:
            self.require_unchanged()
            raise DamageError(f"{error}; rerun {self.attributes['stage']} to remake it") from None

    def all_chunks(self) -> list[tuple[str, int]]:
        return [(name, number) for name, chunking in self.chunkings.items() for number in range(chunking.n_chunks)]

    def require_unchanged(self) -> None:
        if peek(self.path).get("content_hash") != self.content_hash:
            raise DamageError(f"{self.path} was replaced or removed while it was being read; run this again")

    def input_path(self, role: str) -> Path:
        return recorded_path(self.path, self.attributes["inputs"][role])

    def has_input(self, role: str) -> bool:
        """Whether that input is still where it was, with the same content."""
        recorded = self.attributes["inputs"][role]["content_hash"]
        return bool(peek(self.input_path(role)).get("content_hash") == recorded)

    def stale_inputs(self) -> list[str]:
        """A message for each artifact upstream that has changed since it was read."""
        messages, waiting, seen = [], [(self.path, self.attributes)], set()
        while waiting:
            path, attributes = waiting.pop()
            for record in attributes["inputs"].values():
                source = recorded_path(path, record)
                try:
                    found = read_metadata(source)[0]
                except CnnpipeError, OSError:  # Inputs may be deleted once they have been used.
                    continue
                if found["content_hash"] != record["content_hash"]:
                    remedy = f"rerun {attributes['stage']} and the stages after it"
                    messages.append(f"{path} is out of date: {source} has changed since; {remedy}")
                elif source not in seen:
                    seen.add(source)
                    waiting.append((source, found))
        return messages


def warn_of_stale_inputs(*artifacts: Artifact) -> None:
    """Artifacts may share what is upstream, and each change is reported once."""
    for message in dict.fromkeys(message for artifact in artifacts for message in artifact.stale_inputs()):
        log.warning(message)


def input_record(source: Path, content_hash: str, output: Path) -> dict[str, str]:
    """Paths are relative to the output's folder, so that a project can move."""
    return {"path": os.path.relpath(source.resolve(), output.resolve().parent), "content_hash": content_hash}


def recorded_path(artifact: Path, record: dict[str, Any]) -> Path:
    return Path(os.path.relpath(artifact.resolve().parent / record["path"]))
