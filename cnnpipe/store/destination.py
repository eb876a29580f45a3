"""Checks on an output path, made before any work starts."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.running.progress import format_bytes
from cnnpipe.store import folders
from cnnpipe.store.files import replacing
from cnnpipe.store.metadata import FORMAT_VERSION, METADATA, peek
from cnnpipe.store.sources import require_no_source

_SAME_STAGE = {"extract": "pool"}
_FILE_SUFFIXES = (".csv", ".json", ".mat", ".npy", ".npz", ".png")
_VISIBLE_DROPPINGS = ("thumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir")
_REPOSITORIES = (".git", ".hg", ".svn")
_PLAIN_FILE = "file"  # Its key among the unfinished work beside an output.
_SPARE_BYTES = 2**18  # For metadata and partly filled disk blocks.


def require_apart(output: Path, inputs: Iterable[Path]) -> None:
    """An output may be neither an input, nor hold one, nor lie inside an artifact."""
    target = output.resolve()
    for source in inputs if target.exists() else ():
        if source.resolve().is_relative_to(target):
            raise CnnpipeError(f"{output} is an input of this command; name another output with -o")
    for parent in target.parents:
        if (parent / METADATA).exists():
            raise CnnpipeError(f"{output} lies inside the Zarr store {parent}; name another output with -o")


def require_replaceable(output: Path, stage: str) -> None:
    """Only an artifact of the same stage is replaced, and only if the user has put nothing in it."""
    earlier = peek(output)
    if not earlier and not output.exists():
        if str(output) == "-" or output.suffix.lower() in _FILE_SUFFIXES:
            raise CnnpipeError(
                f"{stage} writes a Zarr folder, and -o {output} looks like a file; name it NAME.zarr, and get "
                "files from export, show or --json"
            )
        return
    earlier = earlier or peek(output)  # Another run may have published just now.
    made_by = str(earlier.get("stage"))
    if _SAME_STAGE.get(made_by, made_by) != _SAME_STAGE.get(stage, stage):
        found = f"was made by {made_by}, not {stage}" if earlier else "is not a cnnpipe artifact"
        raise CnnpipeError(f"{output} exists and {found}; name another output with -o, or remove it yourself")
    if earlier["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise CnnpipeError(f"{output} has format version {earlier['format_version']}; upgrade cnnpipe or use -o")
    for parent, subfolders, names in os.walk(output):
        subfolders[:] = [name for name in subfolders if not _is_dropping(name)]
        for name in names:
            is_chunk = name.startswith("c.") and name[2:].replace(".", "").isdecimal()
            if not (is_chunk or name == METADATA or _is_dropping(name)):
                raise CnnpipeError(
                    f"{Path(parent, name)} is not part of the artifact and would be lost; move it out, or use -o"
                )


def _is_dropping(name: str) -> bool:
    """What file managers, notebooks and file servers leave in any folder. A repository is somebody's work."""
    return name.lower() in _VISIBLE_DROPPINGS or (name.startswith(".") and name not in _REPOSITORIES)


def require_space(output: Path, n_bytes: int, remedy: str = "") -> None:
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    free = shutil.disk_usage(folder).free
    if n_bytes + _SPARE_BYTES > free:
        raise CnnpipeError(
            f"{output} needs {format_bytes(n_bytes + _SPARE_BYTES)} and its disk has {format_bytes(free)} free; "
            f"{remedy}free some space or write elsewhere with -o"
        )


@contextlib.contextmanager
def plain_file(output: Path, inputs: Sequence[Path], n_bytes: int) -> Iterator[Path]:
    """Where `show`, `export` and `predict` write. They replace, atomically, only a plain file that is no source."""
    require_apart(output, inputs)
    require_no_source(output, inputs)
    if output.exists() and not output.is_file():
        raise CnnpipeError(f"{output} exists and is not a plain file; name another output with -o")
    target = output.resolve()
    for leftover in filter(folders.is_abandoned, folders.claimed_folders(target, _PLAIN_FILE)):
        leftover.unlink(missing_ok=True)
    require_space(output, n_bytes)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target, folders.own_folder(target, _PLAIN_FILE)) as temporary:
        yield temporary
