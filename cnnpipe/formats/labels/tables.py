"""CSV and TSV tables of images and their labels, as spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import clean_label, clean_split, is_missing, reading

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_DELIMITERS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Row(NamedTuple):
    """None marks a column that the table lacks."""

    line: int
    key: str
    label: str | None
    target: float | None
    split: str | None
    group: str | None


def read_table(
    path: Path, key_names: tuple[str, ...], renamed: Mapping[str, str], wants_labels: bool = True
) -> list[Row]:
    """`renamed` gives the table's own name for any of path, label, target, split and group."""
    key_names = (renamed["path"],) if "path" in renamed else key_names
    delimiter, header, lines = _find_header(path, key_names)

    def column(role: str, *names: str) -> list[str] | None:
        name = next((name for name in map(_plain, names) if name in header), None)
        if name is None and role in renamed:
            raise CnnpipeError(f"{path} has no column '{renamed[role]}'; it has {', '.join(filter(None, header))}")
        if name is not None and header.count(name) > 1:
            raise CnnpipeError(f"{path} has two columns named '{name}'; rename one")
        is_ignored = name is None or (role != "path" and not wants_labels)
        return None if is_ignored else [cells[header.index(name or "")] for _, cells in lines]

    keys = column("path", *key_names) or []
    labels, targets, splits, groups = (column(r, renamed.get(r, r)) for r in ("label", "target", "split", "group"))
    if labels is not None and targets is not None:
        if ("label" in renamed) == ("target" in renamed) and any(labels) and any(targets):
            raise CnnpipeError(f"{path} has labels and targets; choose one with --label-column or --target-column")
        labels, targets = (None, targets) if "target" in renamed or not any(labels) else (labels, None)
    numbers = None if targets is None else _numbers(path, targets, [line for line, _ in lines], delimiter)

    rows = []
    for index, ((line, _), key) in enumerate(zip(lines, keys, strict=True)):
        if not key:
            raise CnnpipeError(f"{path}, line {line}: the {key_names[0]} is blank; fill it in or delete the row")
        label = None if labels is None else clean_label(_unquoted(labels[index]))
        split = None if splits is None else clean_split(splits[index], f"{path}, line {line}")
        group = None if groups is None else clean_label(_unquoted(groups[index]))
        rows.append(Row(line, key.replace("\\", "/"), label, numbers[index] if numbers else None, split, group))
    return rows


def _plain(name: str) -> str:
    return name.strip().casefold()


def _find_header(path: Path, key_names: tuple[str, ...]) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The separator is the one under which some row names the key column. Rows above it are a title."""
    with reading(path, "a table"):
        content = path.read_bytes()
    with reading(path, "UTF-8 text (in a spreadsheet, save it as CSV UTF-8)"):
        text = content.decode(json.detect_encoding(content))
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        with reading(path, "a table"):
            rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            named = (list(map(_plain, cells)) for _, cells in rows)
            header = next((cells for cells in named if set(cells) & set(map(_plain, key_names))), None)
            lines = [(line, cells) for line, cells in rows if any(cells) and list(map(_plain, cells)) != header]
        if header is None:
            continue
        for line, cells in lines:
            if any(cells[len(header) :]):
                raise CnnpipeError(f"{path}, line {line} has more cells than the header; quote any with '{delimiter}'")
            if any("\n" in cell and delimiter in cell for cell in cells) and text.count('"') % 2:
                start = line - sum(cell.count("\n") for cell in cells)
                raise CnnpipeError(f"{path}, line {start}: a quotation mark is never closed; close or remove it")
            cells += [""] * (len(header) - len(cells))
        if not lines:
            raise CnnpipeError(f"{path} has a header and no rows")
        return delimiter, header, lines
    raise CnnpipeError(
        f"{path} has no column named {' or '.join(key_names)}; name it so, or give load-images --path-column"
    )


def _numbers(path: Path, cells: list[str], lines: list[int], delimiter: str) -> list[float]:
    """A comma is a decimal mark where the column, or a semicolon separator, leaves no doubt."""
    with_comma = [cell for cell in cells if "," in cell]
    could_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", cell) for cell in with_comma)
    is_decimal = not any("." in cell for cell in cells) and (delimiter == ";" or not could_be_thousands)
    numbers = []
    for line, cell in zip(lines, cells, strict=True):
        text = (cell.replace(",", ".") if is_decimal else cell).replace("−", "-")
        if not is_missing(cell) and not (_NUMBER.fullmatch(text) and math.isfinite(float(text))):
            raise CnnpipeError(
                f"{path}, line {line}: the target '{cell}' is not a plain number; write it like 1234.5, "
                "or use --label-column if the column holds classes"
            )
        numbers.append(math.nan if is_missing(cell) else float(text))
    return numbers


def safe_id(text: str) -> str:
    """An id that no spreadsheet runs as a formula, and that is still the same path."""
    return f"./{text}" if text.startswith(_FORMULA_STARTS) else text


def safe_text(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text


def _unquoted(text: str) -> str:
    """Undo `safe_text`, so that an exported table can come back as labels."""
    return text[1:] if text == safe_text(text[1:]) else text
