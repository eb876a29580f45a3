"""Weights too large to copy into every artifact. Features and models hold them, and maps say which one does."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.metadata import peek


class WeightsGoneError(CnnpipeError):
    """The artifact that held some weights has been removed, or replaced by one with other weights."""


@dataclass(frozen=True)
class LargeWeights:
    """Reads them when it is called. Their name holds their hash, so any artifact with that name has the same."""

    holder: Path
    name: str

    def __call__(self) -> bytes:
        if self.name not in peek(self.holder).get("checksums", ()):
            raise WeightsGoneError(
                f"the network's weights were in {self.holder}, which is gone or now holds others; "
                "rerun load-features as before, with that output"
            )
        return Artifact(self.holder)[self.name].tobytes()

    def path_from(self, output: Path) -> str:
        """Relative to the output's folder, as inputs are, so that a project can move."""
        return os.path.relpath(self.holder, output.resolve().parent)


@dataclass(frozen=True)
class ArrayReader:
    """Reads the arrays of an artifact's steps. `holders` has the path of each large one that is stored elsewhere."""

    artifact: Artifact
    holders: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, name: str) -> Array:
        return self.artifact[name]

    def large(self, name: str) -> LargeWeights:
        path = self.artifact.path.resolve()
        return LargeWeights((path.parent / self.holders.get(name, path.name)).resolve(), name)
