"""Stacks: stages and their settings, in order, as a TOML file with one table for each artifact."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import reading

type Table = dict[str, Any]  # A `stage`, and keywords of its function.
type Stack = dict[str, Table]  # By the artifact's name.

_REFERENCES = ("maps", "features", "images")  # The keywords that name earlier tables.


def references(table: Table) -> dict[str, list[str]]:
    return {key: table[key] if isinstance(table[key], list) else [table[key]] for key in _REFERENCES if key in table}


def needed_for(stack: Stack, names: list[str]) -> Stack:
    """Those tables, and the ones that they are made from."""
    needed = set(names)
    for name in reversed(stack):
        if name in needed:
            needed.update(*references(stack[name]).values())
    return {name: table for name, table in stack.items() if name in needed}


def as_toml(stack: Stack, remark: str) -> str:
    """JSON writes text, numbers and lists as TOML reads them."""
    sections = ["\n".join(f"# {line}" for line in remark.splitlines())]
    for name, table in stack.items():
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
        sections.append("\n".join([f"[{name}]", *lines]))
    return "\n\n".join(sections) + "\n"


def read_stack(path: Path) -> Stack:
    """Its keys may be spelled as keywords or as options."""
    with reading(path, "a stack in TOML"):
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    stack: Stack = {}
    for name, given in tables.items():
        if not isinstance(given, dict) or not isinstance(given.get("stage"), str):
            raise CnnpipeError(f'{path}: [{name}] must be a table with a stage, such as stage = "extract"')
        if not re.fullmatch(r"[\w-]+", name):
            raise CnnpipeError(f"{path}: [{name}] names an artifact, so it may hold only letters, digits, - and _")
        table = {key.replace("-", "_"): value for key, value in given.items()}
        if odd := [key for key, value in table.items() if not _is_plain(value)]:
            raise CnnpipeError(f"{path}: [{name}] sets {odd[0]} to something that is not text, a number or a list")
        for key, names in references(table).items():
            if unknown := [other for other in names if not isinstance(other, str) or other not in stack]:
                raise CnnpipeError(f"{path}: [{name}] has {key} = {unknown[0]!r}, and no table above it has that name")
        stack[name] = table
    if not stack or list(stack.values())[-1]["stage"] != "train":
        raise CnnpipeError(f'{path} must end in a table with stage = "train", which makes the model')
    return stack


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, str | int | float)
