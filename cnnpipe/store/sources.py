"""Which of the user's files an artifact came from, so that no output replaces one.

Each artifact records the files that it or anything upstream read, and the folders that its images' ids start from.
Both are relative to the artifact's own folder, so that a project can move.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.store.artifact import Artifact

_UNRECORDED = {"files": [], "working_folders": ["."]}


def record_sources(output: Path, files: Iterable[Path], inputs: Iterable[Artifact]) -> dict[str, list[str]]:
    found = {"files": [file.resolve() for file in files], "working_folders": []}
    if found["files"]:
        found["working_folders"].append(Path.cwd())
    for artifact in inputs:
        for key, paths in found.items():
            paths += recorded(artifact, key)
    home = output.resolve().parent
    return {key: sorted({os.path.relpath(path, home) for path in paths}) for key, paths in found.items()}


def require_no_source(output: Path, inputs: Iterable[Path]) -> None:
    """Of the inputs, those that are artifacts have sources, and so have those upstream of them."""
    if not output.is_file():
        return
    for holder, sources in _sources_upstream(inputs):
        # Unlike Path.is_file, this takes any id, however long.
        if any(os.path.isfile(source) and output.samefile(source) for source in sources):  # noqa: PTH113
            raise CnnpipeError(f"{output} is a source of {holder}, and would be lost; name another output with -o")


def recorded(artifact: Artifact, key: str) -> list[Path]:
    """Its "files" or its "working_folders"."""
    home = artifact.path.resolve().parent
    return [(home / path).resolve() for path in artifact.attributes.get("sources", _UNRECORDED)[key]]


def _sources_upstream(paths: Iterable[Path]) -> Iterator[tuple[Path, list[Path]]]:
    waiting, seen_paths, seen_ids = list(paths), set(), set[str]()
    while waiting:
        path = waiting.pop()
        if not path.is_dir() or path.resolve() in seen_paths:
            continue
        seen_paths.add(path.resolve())
        with contextlib.suppress(CnnpipeError):  # No artifact, or a damaged one that this command may not need.
            artifact = Artifact(path)
            waiting += map(artifact.input_path, artifact.attributes["inputs"])
            yield path, recorded(artifact, "files")
            new_ids = set(artifact["id"]) - seen_ids if "id" in artifact else set()
            seen_ids |= new_ids
            for folder in recorded(artifact, "working_folders"):
                yield path, [folder / name for name in new_ids]
