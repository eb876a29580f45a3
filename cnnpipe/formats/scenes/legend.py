"""The number and the colour that stand for each class in a map. They are the masks' own, where those had any."""

import colorsys
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cnnpipe.core.regions import Array

# Okabe and Ito's, which readers with colour blindness can tell apart.
_FIRST_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00")
_GOLDEN_TURN = 0.381966
_TYPES = "u1", "u2", "i2", "i4"


@dataclass(frozen=True)
class Legend:
    classes: list[str]
    values: Array  # In the smallest type that holds them and `missing`.
    missing: int

    @classmethod
    def of(cls, classes: Sequence[str]) -> Self:
        """Classes that are names or colours are counted from 1."""
        are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,8}", name) for name in classes)
        values = [int(name) for name in classes] if are_numbers else list(range(1, len(classes) + 1))
        missing = next(value for value in (0, *range(255, 0, -1), max(values) + 1) if value not in values)
        low, high = min(*values, missing), max(*values, missing)
        dtype = next(kind for kind in _TYPES if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
        return cls(list(classes), np.array(values, dtype), missing)

    @property
    def is_of_colours(self) -> bool:
        return all(re.fullmatch(r"#[0-9a-f]{6}", name) for name in self.classes)

    @property
    def colours(self) -> Array:
        """(class, red green blue) in 0..255."""
        named = self.classes if self.is_of_colours else _FIRST_COLOURS[: len(self.classes)]
        colours = [list(bytes.fromhex(name[1:])) for name in named]
        for number in range(len(named), len(self.classes)):
            shade = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.5 + number % 2 / 2, 1 - number % 3 / 4)
            colours.append([round(255 * part) for part in shade])
        return np.array(colours, np.uint8)

    def colour_table(self) -> Array:
        """(value, red green blue), for unsigned values."""
        table = np.zeros((np.iinfo(self.values.dtype).max + 1, 3), np.uint8)
        table[self.values] = self.colours
        return table

    def as_notes(self) -> dict[str, Any]:
        return {"classes": self.classes, "values": self.values.tolist(), "missing": self.missing}

    def describe(self, as_bands: bool) -> str:
        if as_bands:
            return f"The bands are the classes {', '.join(self.classes)}."
        pairs = zip(self.values.tolist(), self.classes, strict=True)
        meanings = ", ".join(name if str(value) == name else f"{value} for {name}" for value, name in pairs)
        return f"The map holds {meanings}, and {self.missing} where the scene has no data."
