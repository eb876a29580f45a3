"""Opens masks of either kind. A file of shapes is read once, however many scenes it lies on."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.scenes.masks import SHAPE_SUFFIXES, Mask, open_raster_mask
from cnnpipe.formats.scenes.rasters import Raster
from cnnpipe.running.progress import log

if TYPE_CHECKING:
    from cnnpipe.formats.scenes.shapes import Shapes


class MaskOpener:
    def __init__(self, label_column: str | None) -> None:
        self._label_column = label_column
        self._shapes: dict[Path, Shapes] = {}
        self._first_scenes: dict[Path, str] = {}
        self._are_inside: dict[Path, Array] = {}

    def open(self, path: Path, scene: Raster) -> Mask:
        if path.suffix.lower() not in SHAPE_SUFFIXES:
            return open_raster_mask(path, scene)
        from cnnpipe.formats.scenes.shapes import place_shapes, read_shapes

        if path not in self._shapes:
            self._shapes[path], self._first_scenes[path] = read_shapes(path, self._label_column), scene.name
        placed = place_shapes(self._shapes[path], scene)
        if not placed.is_by_place and self._first_scenes[path] != scene.name:
            raise CnnpipeError(
                f"{path} counts pixels, so it is unclear which scene it is for; give a folder of masks, named like "
                "their scenes"
            )
        self._are_inside[path] = placed.is_inside | self._are_inside.get(path, False)
        return placed.mask

    def require_shapes_inside(self) -> None:
        """Once every scene has been seen."""
        for path, are_inside in self._are_inside.items():
            if not are_inside.any():
                scene = self._first_scenes[path]
                raise CnnpipeError(f"every shape in {path} lies outside {scene}; check that both have the right CRS")
            if n_outside := np.count_nonzero(~are_inside):
                log.warning(f"{n_outside:,} of the {len(are_inside):,} shapes in {path} lie outside")
