"""The stack that `fit` runs on whole images, as a function of their shape and of a few choices.

Three shallow banks see edges, texture and colour. Two towers go deeper: one normalizes each patch's contrast, which
suits objects, and one keeps its level, which suits measured data. In a tower, a narrow bank and an overlapping pool
make the next depth's maps, and at each depth a wide bank feeds the classifier. The narrow maps are deferred.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cnnpipe.core.regions import Shape, Size
from cnnpipe.core.settings import Symmetry
from cnnpipe.pipeline.stacks import Stack, Table

IMAGES, STATISTICS = "images", "statistics"

_LEARNING = {"stage": "learn-features", "method": "kmeans", "iterations": 6, "samples": 30_000}
_SHALLOW: dict[str, tuple[int, Table]] = {  # Each bank's patch side and settings.
    "edges": (5, {"alpha": 0.5}),
    "texture": (3, {"normalize": False, "epsilon": 0.002, "alpha": 0.25}),
    "colours": (1, {"normalize": False, "epsilon": 0.001, "alpha": 0.5}),
}
_TOWERS: dict[str, tuple[int, Table]] = {
    "level": (4, {"count": 24, "normalize": False, "epsilon": 0.001, "alpha": 0.2}),
    "shape": (5, {"count": 48, "activation": "abs", "epsilon": 0.15, "variance_floor": 0.0015}),
}
# Strong whitening and normalization amplify noise, so the deeper banks get little of either.
_MIDDLE = {"count": 64, "alpha": 0.0, "epsilon": 0.5, "variance_floor": 0.015}
_WIDE = {"alpha": 0.4, "epsilon": 0.3, "variance_floor": 0.015}

_WIDTHS = {"none": 640, "mirror": 640, "all": 256}  # Of a wide bank. Each view is a pass of its own.
_FINEST_GRIDS = {1: 4, 2: 3, 3: 2}  # By depth. Deeper features see more of the image.
_LEAST_WIDTH = 32
_COMPANIONS, _COMPANION_WIDTH = (STATISTICS, "texture", "colours", "level2"), 512
_SECOND_SIDE = 32  # About how long the maps of the second depth are.
_MOST_PATCH_VALUES = 512
_MOST_MATRIX_VALUES, _COLUMN_BOUNDS = 256_000_000, (8_000, 64_000)


@dataclass(frozen=True)
class Choice:
    symmetry: Symmetry = "none"
    grid: int = 1
    op: str = "mean"

    def describe(self) -> str:
        views = {"none": "no symmetry", "mirror": "mirrors", "all": "turns and mirrors"}[self.symmetry]
        return f"{views}, {self.op.replace(',', ' and ')} over a {self.grid}x{self.grid} grid"


class Design(NamedTuple):
    stack: Stack
    outputs: dict[str, int]  # The tables that the classifier may join, each with its depth. Statistics have depth 0.
    n_columns: int = 0


def design(shape: Shape, choice: Choice, n_images: int) -> Design:
    """With many training images the banks are narrower, so that the classifier's matrix stays in memory."""
    most_columns = min(max(_MOST_MATRIX_VALUES // n_images, _COLUMN_BOUNDS[0]), _COLUMN_BOUNDS[1])
    width = min(_WIDTHS[choice.symmetry], _LEAST_WIDTH * (2 + n_images // 16))  # A few images repay few filters.
    while (builder := _Builder(shape, choice, width)).n_columns > most_columns and width > _LEAST_WIDTH:
        width -= _LEAST_WIDTH if width <= 256 else 2 * _LEAST_WIDTH
    return Design(builder.stack, builder.outputs, builder.n_columns)


def probe_design(shape: Shape) -> Design:
    """A small part of the stack, which is enough to compare symmetries, poolings and sizes. It has one output."""
    builder = _Builder(shape, Choice(), 3 * _LEAST_WIDTH)
    name = next(name for name in ("level2", "texture") if name in builder.outputs)
    return Design(builder.stack, {name: builder.outputs[name]})


def companion_design(shape: Shape) -> Design:
    """The cheap part of the stack that adds most to a pretrained network: it keeps the levels of every band."""
    builder = _Builder(shape, Choice(), _COMPANION_WIDTH)
    return Design(builder.stack, {name: depth for name, depth in builder.outputs.items() if name in _COMPANIONS})


def can_turn(shape: Shape) -> bool:
    """Whether the stack takes these images on their side too."""
    rows, columns, n_channels = shape
    return _Builder(shape, Choice(grid=4), 1).stack == _Builder((columns, rows, n_channels), Choice(grid=4), 1).stack


class _Builder:
    def __init__(self, shape: Shape, choice: Choice, width: int) -> None:
        self.stack: Stack = {STATISTICS: {"stage": "pool", "maps": IMAGES, "op": "statistics", "grid": 1}}
        self.outputs, self.n_columns = {STATISTICS: 0}, 0
        self._choice, self._shapes = choice, {IMAGES: shape}
        shrink = max(2, round(math.sqrt(shape[0] * shape[1]) / _SECOND_SIDE))
        is_sparse = choice.symmetry == "all"  # Eight views cost eight passes, and sample the positions that one skips.
        shrink += shrink % 2 * is_sparse
        deepest_width = width if is_sparse else 3 * width  # Its maps are small, so its filters are cheap.
        shallow_stride = shrink if is_sparse else shrink // 2
        for name, (side, settings) in _SHALLOW.items():
            if side > 1 or shape[2] > 1:  # One band has no colours.
                count = max(_LEAST_WIDTH, min(width // 4, 64 if side == 1 else 256))
                self._add_output(name, 1, IMAGES, side, settings | {"count": count}, shallow_stride)
        for name, (side, settings) in _TOWERS.items():
            if self._add_narrow(f"{name}-maps2", IMAGES, side, settings, shrink, shrink // 2 if is_sparse else 1):
                if not (is_sparse and name == "shape"):  # It adds least for its time.
                    self._add_output(f"{name}2", 2, f"{name}-maps2", 2, _WIDE | {"count": width}, 1 + is_sparse)
                if self._add_narrow(f"{name}-maps3", f"{name}-maps2", 3, _MIDDLE, 2):
                    self._add_output(f"{name}3", 3, f"{name}-maps3", 2, _WIDE | {"count": deepest_width})

    def _add_bank(self, name: str, maps: str, side: int, settings: Table, stride: int = 1) -> tuple[Table, Shape]:
        """The start of the table that applies the bank, and the shape of its convolved maps."""
        rows, columns, n_channels = self._shapes[maps]
        side = max(1, min(side, math.isqrt(_MOST_PATCH_VALUES // n_channels)))
        # A signal's patch lies along its one row.
        patch = (1, side * side) if rows == 1 else (side * side, 1) if columns == 1 else (side, side)
        patch = min(patch[0], max(1, rows // 2)), min(patch[1], max(1, columns // 2))
        if math.prod(patch) * n_channels < 4:  # Normalizing would leave nothing.
            settings = {key: value for key, value in settings.items() if key != "variance_floor"} | {"normalize": False}
        self.stack[f"{name}-filters"] = {**_LEARNING, "maps": maps, "patch": _size(patch), **settings}
        table: Table = {"stage": "extract", "maps": maps, "features": f"{name}-filters"}
        table |= {"stride": stride} if stride > 1 else {}
        n_outputs = settings["count"] * (1 if "activation" in settings else 2)
        return table, ((rows - patch[0]) // stride + 1, (columns - patch[1]) // stride + 1, n_outputs)

    def _add_narrow(self, name: str, maps: str, side: int, settings: Table, shrink: int, stride: int = 1) -> bool:
        """The bank's stride and the pool's make up `shrink`. False if the maps are too small for it."""
        if max(self._shapes[maps][:2]) < 4 * shrink:
            return False
        table, (rows, columns, n_channels) = self._add_bank(name, maps, side, settings, stride)
        step = shrink // stride
        size = min(rows, 3 * step // 2), min(columns, 3 * step // 2)
        self.stack[name] = table | {"pool_size": _size(size), "pool_stride": step, "power": 0.5, "defer": True}
        self._shapes[name] = (rows - size[0]) // step + 1, (columns - size[1]) // step + 1, n_channels
        return True

    def _add_output(self, name: str, depth: int, maps: str, side: int, settings: Table, stride: int = 1) -> None:
        cells = min(self._choice.grid, _FINEST_GRIDS[depth])
        is_orderless = side == cells == 1  # Where one cell gathers every single pixel, all views give the same.
        table, (rows, columns, n_channels) = self._add_bank(name, maps, side, settings, 1 if is_orderless else stride)
        grid = min(cells, rows), min(cells, columns)
        symmetry = "none" if is_orderless else self._choice.symmetry
        self.stack[name] = table | {"grid": _size(grid), "op": self._choice.op, "power": 0.5, "symmetry": symmetry}
        self.outputs[name] = depth
        self.n_columns += math.prod(grid) * n_channels * len(self._choice.op.split(","))


def _size(size: Size) -> int | str:
    return size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"
