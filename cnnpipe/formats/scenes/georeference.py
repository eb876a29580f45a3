"""Where a GeoTIFF lies on the Earth, as its own tags, so that a map can carry them on without GDAL."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cnnpipe.core.regions import Array

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _KEY_NUMBERS, _KEY_TEXT = 33550, 33922, 34264, 34735, 34736, 34737
_TAG_TYPES = {_PIXEL_SCALE: "d", _TIE_POINTS: "d", _MATRIX: "d", _KEYS: "H", _KEY_NUMBERS: "d", _KEY_TEXT: "s"}
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # The key which says that coordinates count from a pixel's centre.
_MODEL_KEY, _CITATION_KEY, _USER_DEFINED = 1024, 3073, 32767


@dataclass(frozen=True)
class Georeference:
    tags: dict[int, Any]  # Empty for an image that lies nowhere.

    @classmethod
    def of(cls, page_tags: Any) -> Self:
        """Tags that could not be read or written back are refused now, and not once a map is done."""
        tags = {code: page_tags.valueof(code) for code in _TAG_TYPES if code in page_tags}
        place = cls({code: _checked(value, _TAG_TYPES[code]) for code, value in tags.items()})
        place.transform()
        return place

    @classmethod
    def from_transform(cls, transform: Array, crs: str) -> Self:
        """The inverse of `transform`. `crs` is well-known text, or empty."""
        (width, x_shear, x), (y_shear, y_step, y) = transform
        tags: dict[int, Any] = {_PIXEL_SCALE: (width, -y_step, 0), _TIE_POINTS: (0, 0, 0, x, y, 0)}
        if x_shear or y_shear or y_step > 0:
            matrix = np.eye(4)
            matrix[:2, [0, 1, 3]] = transform
            tags = {_MATRIX: matrix.ravel()}
        if crs:  # This is how ArcGIS stores a CRS that has no code, and GDAL reads it.
            text = f"ESRI PE String = {crs}|".encode("ascii", "replace").decode()
            keys = (1, 1, 0, 2), (_MODEL_KEY, 0, 1, _USER_DEFINED), (_CITATION_KEY, _KEY_TEXT, len(text), 0)
            tags |= {_KEYS: np.array(keys, np.uint16).ravel(), _KEY_TEXT: text}
        return cls(tags)

    @property
    def is_placed(self) -> bool:
        return _TIE_POINTS in self.tags or _MATRIX in self.tags

    @property
    def _corner(self) -> float:
        """The first pixel's outer corner, in the tags' own pixel coordinates."""
        keys = np.reshape(self.tags.get(_KEYS, ()), (-1, 4))
        return -0.5 if (keys == _PIXEL_IS_POINT).all(axis=1).any() else 0.0

    def coarser(self, down: float, across: float) -> Georeference:
        """The same place in pixels that are so many times as large, from the same outer corner."""
        tags, factors = dict(self.tags), np.array([across, down])
        if _PIXEL_SCALE in tags:
            tags[_PIXEL_SCALE] = np.multiply(tags[_PIXEL_SCALE], [across, down, 1])
        if _TIE_POINTS in tags:
            points = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
            points[:, :2] = (points[:, :2] - self._corner) / factors + self._corner
            tags[_TIE_POINTS] = points.ravel()
        if _MATRIX in tags:
            to_finer = np.diag([across, down, 1.0, 1.0])
            to_finer[:2, 3] = self._corner * (1 - factors)
            tags[_MATRIX] = (np.reshape(tags[_MATRIX], (4, 4)) @ to_finer).ravel()
        return Georeference(tags)

    def transform(self) -> Array | None:
        """The matrix that takes (column, row, 1), counted from the outer corner, to (x, y)."""
        if _MATRIX in self.tags:
            matrix = np.reshape(self.tags[_MATRIX], (4, 4))[:2, [0, 1, 3]]
        elif _PIXEL_SCALE in self.tags and _TIE_POINTS in self.tags:
            width, height = self.tags[_PIXEL_SCALE][:2]
            column, row, _, x, y, _ = np.ravel(self.tags[_TIE_POINTS])[:6]
            matrix = np.array([[width, 0, x - column * width], [0, -height, y + row * height]])
        else:
            return None
        return np.asarray(matrix @ [[1, 0, self._corner], [0, 1, self._corner], [0, 0, 1]])

    def lies_apart_from(self, other: Georeference, size: tuple[int, ...]) -> bool:
        """Whether both say where an image of this size lies, and differ by half a pixel or more."""
        mine, theirs = self.transform(), other.transform()
        if mine is None or theirs is None:
            return False
        corners = np.array([[0, size[1]], [0, size[0]], [1, 1]])
        return bool(np.abs((mine - theirs) @ corners).max() >= np.abs(mine[:, :2]).max() / 2)

    def for_tifffile(self) -> list[tuple[int, str, int, Any, bool]]:
        extra_tags = []
        for code, value in self.tags.items():
            values = value.encode() if isinstance(value, str) else np.ravel(value).tolist()
            extra_tags.append((code, _TAG_TYPES[code], len(values), values, True))
        return extra_tags


NOWHERE = Georeference({})


def _checked(value: Any, tag_type: str) -> Any:
    if tag_type == "s":
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    numbers = np.array(np.ravel(value).tolist(), tag_type)
    if not numbers.size or not np.isfinite(numbers).all():
        raise ValueError("its GeoTIFF tags are damaged")
    return numbers
