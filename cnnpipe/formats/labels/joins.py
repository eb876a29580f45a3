"""Which images the rows of a label table are about."""

import collections
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.labels.file_names import NameIndex
from cnnpipe.formats.labels.spelling import minus_one_is_unlabeled
from cnnpipe.formats.labels.tables import Row, read_table

log = logging.getLogger("cnnpipe")

# Beside a column of file names, one called id is only a serial number.
_KEY_NAMES = (
    *("path", "filename", "file_name", "file name", "filepath", "file_path", "file"),
    *("image_path", "image_name", "image_id", "image", "id", "id_code"),
)


def read_label_table(path: Path, renamed: Mapping[str, str], known_classes: Collection[str]) -> list[Row]:
    rows = read_table(path, _KEY_NAMES, renamed)
    if rows[0].label is None and rows[0].target is None:
        raise CnnpipeError(f"{path} has no column named label or target; add one, or rename the one that it has")
    if minus_one_is_unlabeled({row.label or "" for row in rows}, known_classes):
        log.info(f"In {path}, the label -1 means unlabeled.")
        return [row._replace(label="") if row.label == "-1" else row for row in rows]
    return rows


def join(rows: list[Row], ids: Iterable[str], path: Path) -> list[tuple[Row, list[int]]]:
    """Each row that is about an image, with the positions of that image's id."""
    positions: dict[str, list[int]] = collections.defaultdict(list)
    for position, name in enumerate(ids):
        positions[os.path.normpath(name)].append(position)

    matched: dict[str, Row] = {}
    unmatched = []
    for row, found in zip(rows, NameIndex(positions, path).match(rows), strict=True):
        if found is None:
            unmatched.append(row)
        elif (earlier := matched.setdefault(found, row)) is not row:
            raise CnnpipeError(f"{path} lists {row.key} on lines {earlier.line} and {row.line}; keep one")
    if not matched:
        example = next(iter(positions))
        raise CnnpipeError(f"no row of {path} matches an image: it has '{rows[0].key}', and ids look like '{example}'")
    if unmatched:
        log.warning(f"{len(unmatched):,} rows of {path} match no image, such as '{unmatched[0].key}'")
    return [(row, positions[name]) for name, row in matched.items()]
