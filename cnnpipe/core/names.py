"""The order of names, and the numbers that classes take from it."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array


def natural_order(names: Iterable[str]) -> list[str]:
    """Distinct names, sorted with 2 before 10."""

    def key(name: str) -> tuple[list[Any], str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))], name

    return sorted(set(names), key=key)


def class_numbers(labels: Iterable[str], classes: Iterable[str]) -> Array:
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[label] for label in labels], np.intp)
