"""Finds the file that a name in a table means, from whichever system the table or the files came."""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.images.pictures import JPEG_SUFFIXES, SUFFIXES, TIFF_SUFFIXES
from cnnpipe.formats.labels.spelling import parse_name
from cnnpipe.formats.labels.tables import Row

_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|[a-z][a-z0-9]+:/")
_SAME_SUFFIX = dict.fromkeys(JPEG_SUFFIXES, ".jpg") | dict.fromkeys(TIFF_SUFFIXES, ".tif")


def _suffix(name: str) -> str:
    suffix = name[name.rfind(".") :].lower()
    return suffix if suffix in SUFFIXES else ""


def loose(name: str) -> str:
    """Without what systems disagree on: the extension, letter case, composed accents, and a number's zeros."""
    stem = name[: len(name) - len(_suffix(name))]
    folded = unicodedata.normalize("NFC", stem).casefold()
    return re.sub(r"(^|/)0*(\d+)(\.0+)?$", r"\1\2", folded)


def closest(key: str, candidates: Iterable[str]) -> list[str]:
    """Of names that are loosely the key, those that are spelled most like it."""
    kind = _SAME_SUFFIX.get(_suffix(key), _suffix(key))
    names = [name for name in candidates if kind in ("", _SAME_SUFFIX.get(_suffix(name), _suffix(name)))]
    as_typed = [name for name in names if f"/{name}".endswith((f"/{key}", f"/{key}{name[name.rfind('.') :]}"))]
    return as_typed or names


def only_match(names: Sequence[str], row: Row, table: Path) -> str | None:
    if len(names) > 1:
        raise CnnpipeError(
            f"{table}, line {row.line}: {row.key} could be {names[0]} or {names[1]}; give the whole id or path"
        )
    return names[0] if names else None


@functools.lru_cache(maxsize=4096)
def _split_in(folder: str) -> str:
    """The last split that a folder's path names."""
    names = map(parse_name, reversed(folder.split("/")))
    return next((name.split for name in names if name.split), "")


def _split_of(name: str) -> str:
    return _split_in(name.rpartition("/")[0])


class NameIndex:
    """The names that a table's rows may mean. A row gives one whole, as a path from the table, or its last parts."""

    def __init__(self, names: Iterable[str], table: Path) -> None:
        self._table, self._names = table, dict.fromkeys(names)
        self._beside = os.path.abspath(table.parent)  # noqa: PTH100 (links stay as they are)
        self._whole: dict[str, list[str]] = collections.defaultdict(list)
        self._endings: dict[str, list[str]] = collections.defaultdict(list)
        for name in self._names:
            parts = loose(name).split("/")
            self._whole["/".join(parts)].append(name)
            for start in range(1, len(parts)):
                self._endings["/".join(parts[start:])].append(name)

    def match(self, rows: Sequence[Row]) -> list[str | None]:
        """Each row's name, if any."""
        keys = [os.path.normpath(row.key) for row in rows]
        found: dict[str, list[str]] = {}
        for is_absolute in (False, True):
            found |= self._find_all([key for key in keys if bool(_ABSOLUTE.match(key)) == is_absolute], is_absolute)
        return [self._choose(found[key], row) for key, row in zip(keys, rows, strict=True)]

    def _find_all(self, keys: list[str], is_absolute: bool) -> dict[str, list[str]]:
        """Where no key is found, the files were moved: all the keys then lose their first folders alike."""
        found = {key: self._find(key, may_be_ending=True) for key in keys}
        for n_lost in range(1, max((key.count("/") for key in keys), default=0) + 1):
            if any(found.values()):
                break
            found = {key: self._find_moved(key, n_lost, is_absolute) for key in keys}
        return found

    def _find_moved(self, key: str, n_lost: int, is_absolute: bool) -> list[str]:
        """A relative key's folders mean something, so what is left of it must be a whole name."""
        names = self._find(key.split("/", n_lost)[-1], may_be_ending=is_absolute)
        split = _split_of(key)
        return [name for name in names if not split or _split_of(name) in ("", split)]

    def _find(self, key: str, may_be_ending: bool) -> list[str]:
        if key in self._names:
            return [key]
        from_table = os.path.normpath(f"{self._beside}/{key}") if not key.startswith("/") else key
        for spelling in (key, os.path.relpath(from_table), from_table):
            if names := closest(spelling, self._whole.get(loose(spelling), ())):
                return names
        return closest(key, self._endings.get(loose(key), ())) if may_be_ending else []

    def _choose(self, names: list[str], row: Row) -> str | None:
        """In train.csv, 1.jpg is train/1.jpg and not test/1.jpg."""
        if len(names) > 1 and (split := row.split or parse_name(self._table.stem).split):
            names = [name for name in names if _split_of(name) == split] or names
        return only_match(names, row, self._table)
