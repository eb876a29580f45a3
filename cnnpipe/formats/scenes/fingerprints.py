"""Tells whether a source that an artifact refers to has changed since."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from cnnpipe.formats.scenes.world_files import world_files_of

_BESIDE_ANY, _BESIDE_SHAPEFILE = (".aux.xml", ".msk"), (".dbf", ".shx")


def files_of(source: Path) -> list[Path]:
    """Every file that its values depend on."""
    if source.is_dir():
        return sorted(path for path in source.rglob("*") if path.is_file())
    beside = [Path(f"{source}{suffix}") for suffix in _BESIDE_ANY]
    beside += [*world_files_of(source), source.with_suffix(".prj")]
    if source.suffix.lower() == ".shp":
        beside += [source.with_suffix(suffix) for suffix in _BESIDE_SHAPEFILE]
    return [path for path in (source, *beside) if path.is_file()]


def stamp(source: Path) -> str:
    """Quick, and changed by any write. A copy or a `touch` changes it too."""
    return stamp_of_files(files_of(source))


def stamp_of_files(paths: Iterable[Path]) -> str:
    statuses = (path.stat() for path in paths if path.is_file())
    facts = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def digest(source: Path) -> str:
    """Of the content alone."""
    total = hashlib.sha256()
    for path in files_of(source):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]
