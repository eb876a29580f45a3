"""What the rows of a manifest or a label table say about their images."""

import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.labels.sheets import Sheet, read_sheet
from cnnpipe.formats.labels.spelling import clean_label, clean_name, clean_split, is_missing

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_OTHER_LABEL_NAMES = ("labels", "class", "category")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FAILED_FORMULAS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


class Row(NamedTuple):
    """None marks a column that the table lacks."""

    line: int
    key: str
    label: str | None = None
    target: float | None = None
    split: str | None = None
    group: str | None = None


def read_table(
    path: Path, key_names: tuple[str, ...], renamed: Mapping[str, str], wants_labels: bool = True
) -> list[Row]:
    """`renamed` gives the table's own name for any of path, label, target, split and group."""
    key_names = (renamed["path"],) if "path" in renamed else key_names
    sheet = read_sheet(path, key_names)
    if sheet is None:
        names = f"{key_names[0]} or id" if "id" in key_names[1:] else key_names[0]
        raise CnnpipeError(f"{path} has no column named {names}; name it so, or give load-images --path-column")
    lines = [line.number for line in sheet.lines]
    keys = _keys(sheet, key_names)
    if not wants_labels:
        return list(map(Row, lines, keys, strict=True))

    label_column, target_column = _answer_columns(sheet, renamed)
    split_column, group_column = _column_name(sheet, "split", renamed), _column_name(sheet, "group", renamed)
    absent = [None] * len(keys)
    labels = _texts(sheet, label_column) if label_column else absent
    if not label_column and not target_column:
        labels = _one_hot_labels(sheet, but=(sheet.find(*key_names), split_column, group_column)) or absent
    targets = _numbers(sheet, target_column) if target_column else absent
    splits = _splits(sheet, split_column) if split_column else absent
    groups = _texts(sheet, group_column) if group_column else absent
    return [Row(*cells) for cells in zip(lines, keys, labels, targets, splits, groups, strict=True)]


def _column_name(sheet: Sheet, role: str, renamed: Mapping[str, str]) -> str | None:
    name = sheet.find(renamed.get(role, role))
    if name is None and role in renamed:
        columns = ", ".join(filter(None, sheet.header))
        raise CnnpipeError(f"{sheet.path} has no column '{renamed[role]}'; it has {columns}")
    return name


def _answer_columns(sheet: Sheet, renamed: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The column of labels and that of targets, of which one at most is used."""
    label, target = _column_name(sheet, "label", renamed), _column_name(sheet, "target", renamed)
    if label is None and target is None:
        return sheet.find(*_OTHER_LABEL_NAMES), None
    if label is None or target is None:
        return label, target
    if ("label" in renamed) != ("target" in renamed):
        return (label, None) if "label" in renamed else (None, target)
    has_labels, has_targets = any(sheet.column(label)), any(sheet.column(target))
    if has_labels and has_targets:
        raise CnnpipeError(f"{sheet.path} has labels and targets; choose one with --label-column or --target-column")
    return (label, None) if has_labels else (None, target)


def _keys(sheet: Sheet, key_names: tuple[str, ...]) -> list[str]:
    name = str(sheet.find(*key_names))
    keys = sheet.column(name)
    if "" in keys:
        raise CnnpipeError(f"{sheet.place(keys.index(''))}: the {name} is blank; fill it in or delete the row")
    return [key.replace("\\", "/") for key in keys]


def _texts(sheet: Sheet, name: str) -> list[str]:
    cells = sheet.column(name)
    for row, cell in enumerate(cells):
        if cell in _FAILED_FORMULAS:
            raise CnnpipeError(f"{sheet.place(row)}: the {name} is {cell}, a failed formula; mend or clear the cell")
    return [clean_label(_unguarded(cell)) for cell in cells]


def _one_hot_labels(sheet: Sheet, but: tuple[str | None, ...]) -> list[str]:
    """Where the other columns are the classes, and each row has a 1 in one of them and 0 in the rest."""
    positions = [position for position, name in enumerate(sheet.header) if name and name not in but]
    labels = []
    for line in sheet.lines:
        marks = [clean_label(line.cells[position]) for position in positions]
        if len(marks) < 2 or marks.count("1") != 1 or marks.count("0") != len(marks) - 1:
            return []
        labels.append(clean_name(sheet.titles[positions[marks.index("1")]]))
    return labels


def _splits(sheet: Sheet, name: str) -> list[str]:
    return [clean_split(cell, sheet.place(row)) for row, cell in enumerate(sheet.column(name))]


def _numbers(sheet: Sheet, name: str) -> list[float]:
    cells = [unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in sheet.column(name)]
    decimal_mark, thousands_marks = _marks(cells, sheet.delimiter)
    grouped = re.compile(rf"[+-]?[1-9]\d?\d?([{thousands_marks}]\d\d\d)+([{decimal_mark}]\d+)?")
    numbers = []
    for row, cell in enumerate(cells):
        ungrouped = re.sub(f"[{thousands_marks}]", "", cell) if grouped.fullmatch(cell) else cell
        text = ungrouped.replace(decimal_mark, ".")
        if is_missing(cell):
            numbers.append(math.nan)
        elif _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            numbers.append(float(text))
        else:
            raise CnnpipeError(
                f"{sheet.place(row)}: the target '{cell}' is not a plain number; write it like 1234.5, "
                "or use --label-column if the column holds classes"
            )
    return numbers


def _marks(cells: list[str], delimiter: str) -> tuple[str, str]:
    """The decimal mark and the marks between thousands, as far as the column or its delimiter leaves no doubt."""
    if any(re.search(r",\d\d\d\.", cell) for cell in cells):
        return ".", " ',"
    if any(re.search(r"\.\d\d\d,", cell) for cell in cells):
        return ",", " '."
    has_points = any("." in cell for cell in cells)
    could_be_thousands = all(_WITH_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell)
    has_decimal_commas = not has_points and (delimiter == ";" or not could_be_thousands)
    return "," if has_decimal_commas else ".", " '"


def safe_id(text: str) -> str:
    """An id that no spreadsheet runs as a formula, and that is still the same path."""
    return f"./{text}" if text.startswith(_FORMULA_STARTS) else text


def safe_text(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text


def _unguarded(text: str) -> str:
    """Undo `safe_text`, so that an exported table can come back as labels."""
    return text[1:] if text == safe_text(text[1:]) else text
