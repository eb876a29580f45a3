"""The cells of a CSV or TSV file, as spreadsheets, R and people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import reading

_DELIMITERS = ",;\t| "


class Line(NamedTuple):
    number: int
    cells: list[str]


class Sheet(NamedTuple):
    path: Path
    delimiter: str
    titles: list[str]
    lines: list[Line]  # Each has a cell for every column.

    @property
    def header(self) -> list[str]:
        """The titles in lower case, which is how columns are named here."""
        return [_plain(title) for title in self.titles]

    def find(self, *names: str) -> str | None:
        """The first of these columns that the sheet has."""
        return next((name for name in map(_plain, names) if name in self.header), None)

    def column(self, name: str) -> list[str]:
        if self.header.count(name) > 1:
            raise CnnpipeError(f"{self.path} has two columns named '{name}'; rename one")
        position = self.header.index(name)
        for line in self.lines:
            if _spans_rows(line.cells[position], self.delimiter):
                raise _unclosed_quote(self.path, line)
        return [line.cells[position] for line in self.lines]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row].number}"


def read_sheet(path: Path, key_names: tuple[str, ...]) -> Sheet | None:
    """The delimiter is the one under which some row names a key column. Rows above that one are a title."""
    with reading(path, "a table"):
        content = path.read_bytes()
    with reading(path, "UTF-8 text (in a spreadsheet, save it as CSV UTF-8)"):
        text = content.decode(json.detect_encoding(content))

    for delimiter in _DELIMITERS:
        with reading(path, "a table"):
            lines = _lines(text, delimiter)
            titles = _skip_to_titles(lines, key_names)
            header = list(map(_plain, titles))
            body = [line for line in lines if any(line.cells) and list(map(_plain, line.cells)) != header]
        if titles:
            sheet = Sheet(path, delimiter, titles, body)
            _require_closed_quotes(sheet, text)
            return _squared(_with_row_names(sheet, text))
    return None


def _plain(name: str) -> str:
    return name.strip().casefold()


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    # Most writers of TSV quote nothing, and then a quotation mark is a character like any other.
    is_literal = delimiter == "\t" and _has_lone_quote(text)
    quoting: Literal[0, 3] = csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    first_line = 1
    for cells in reader:
        yield Line(first_line, [cell.strip() for cell in cells])
        first_line = reader.line_num + 1


def _has_lone_quote(text: str) -> bool:
    for opening in re.finditer(r'(?:^|[\t\r\n]) *"([^"]*)', text):
        if opening.end() == len(text) or _spans_rows(opening[1].replace("\r", "\n"), "\t"):
            return True
    return False


def _skip_to_titles(lines: Iterator[Line], key_names: tuple[str, ...]) -> list[str]:
    keys = set(map(_plain, key_names))
    return next((line.cells for line in lines if keys.intersection(map(_plain, line.cells))), [])


def _spans_rows(cell: str, delimiter: str) -> bool:
    return "\n" in cell and delimiter in cell


def _require_closed_quotes(sheet: Sheet, text: str) -> None:
    """A note may run over several lines, but only in a file whose quotation marks all pair up properly."""
    long_lines = [line for line in sheet.lines if any(_spans_rows(cell, sheet.delimiter) for cell in line.cells)]
    if not long_lines:
        return
    try:
        list(csv.reader(io.StringIO(text, newline=None), delimiter=sheet.delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise _unclosed_quote(sheet.path, long_lines[0]) from None


def _unclosed_quote(path: Path, line: Line) -> CnnpipeError:
    return CnnpipeError(f"{path}, line {line.number}: a quotation mark is never closed; close or remove it")


def _with_row_names(sheet: Sheet, text: str) -> Sheet:
    """R's write.table starts each row with its name, and leaves that column out of the header."""
    rows = [line.cells for line in sheet.lines]
    if any(len(cells) != len(sheet.titles) + 1 for cells in rows) or not any(cells[-1] for cells in rows):
        return sheet
    are_quoted = bool(re.search(rf'^"{re.escape(rows[0][0])}"', text, re.MULTILINE)) and text.startswith('"')
    # A number that a decimal comma splits in two also makes one cell too many.
    are_numbers = all(cells[0].isdigit() for cells in rows) and not all(cells[1].isdigit() for cells in rows)
    return sheet._replace(titles=["", *sheet.titles]) if are_quoted or are_numbers else sheet


def _squared(sheet: Sheet) -> Sheet:
    if not sheet.lines:
        raise CnnpipeError(f"{sheet.path} has a header and no rows")
    width = len(sheet.titles)
    for row, line in enumerate(sheet.lines):
        if any(line.cells[width:]):
            raise CnnpipeError(f"{sheet.place(row)} has more cells than the header; quote any with '{sheet.delimiter}'")
        line.cells.extend([""] * (width - len(line.cells)))
    return sheet
