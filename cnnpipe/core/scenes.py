"""A scene is maps of one image, of any size. These are the ways to look at one without holding it."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array, Region, Shape, Size, ceil_div, grid_cells, overlap, shape_of, whole, within

_READ_SIDE, _READ_VALUES = 1024, 2**22
_SQUARE, _MOST_SQUARES = 256, 128


def mirrored(scene: Maps) -> Maps:
    """It can be read past its edges, where it continues as its mirror image."""

    def read(region: Region) -> Array:
        inside = mirrored_extent(region, scene.shape)
        values = scene.read(inside)
        for axis in (1, 2):
            if region[axis].start < 0 or region[axis].stop > scene.shape[axis]:
                values = _along(values, _reflected(region[axis], scene.shape[axis]) - inside[axis].start, axis)
        return values

    return replace(scene, read=read, derived=None)


def mirrored_extent(region: Region, shape: Shape) -> Region:
    """The part of a scene that a region of its mirrored form shows."""
    reflections = (_reflected(region[axis], shape[axis]) for axis in (1, 2))
    return region[0], *(slice(int(indices.min()), int(indices.max()) + 1) for indices in reflections), region[3]


def _reflected(span: slice, length: int) -> Array:
    in_period = np.arange(span.start, span.stop) % (2 * length)
    return np.where(in_period < length, in_period, 2 * length - 1 - in_period)


def _along(values: Array, indices: Array, axis: int) -> Array:
    """`take`, for indices that mostly rise by one. Whole runs are copied far faster than single pixels."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return np.concatenate([values[*[slice(None)] * axis, run[0] : run[-1] + 1] for run in runs], axis)


def held(scene: Maps, values: Array, region: Region) -> Maps:
    """The same scene, of which only this region, whose values these are, can be read."""
    return replace(scene, read=lambda part: values[within(part, region)], derived=None)


def enlarged_region(region: Region, factor: int) -> Region:
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in region[1:3])
    return region[0], rows, columns, region[3]


def shrinking(scene: Maps, factor: int) -> Maps:
    """The mean of each square of `factor` pixels of a mirrored scene."""
    if factor == 1:
        return scene
    shape = scene.shape[0], ceil_div(scene.shape[1], factor), ceil_div(scene.shape[2], factor), scene.shape[3]
    return Maps(shape, lambda region: _shrunk(scene.read(enlarged_region(region, factor)), factor), scene.scale)


def _shrunk(values: Array, factor: int) -> Array:
    from cnnpipe.core.kernels.resampling import shrink

    n_images, rows, columns, n_channels = values.shape
    dtype = np.result_type(values, np.float32)
    source = np.require(values, np.uint8 if values.dtype == np.uint8 else dtype, ["C", "W"])
    means = np.empty((n_images * rows // factor, columns // factor, n_channels), dtype)
    shrink(source.reshape(n_images * rows, -1), factor, np.empty(columns * n_channels, dtype), means)
    return means.reshape(n_images, -1, *means.shape[1:])


def thinned(scene: Maps, step: int) -> Maps:
    """Every `step`th pixel. It is read in bounded pieces, however large the step."""
    if step == 1:
        return scene
    n_images, n_rows, n_columns, n_channels = scene.shape
    piece_size = scene.chunks[1:3] if scene.chunks else (_READ_SIDE, _READ_SIDE)

    def read(region: Region) -> Array:
        source = overlap(enlarged_region(region, step), whole(scene.shape))[1:3]
        kept = np.empty(0)
        for cell in grid_cells(source, piece_size):
            piece = overlap(cell, source)
            target = tuple(slice(ceil_div(span.start, step), ceil_div(span.stop, step)) for span in piece)
            if 0 in shape_of(target):
                continue
            rows, columns = (slice(first.start * step, span.stop) for first, span in zip(target, piece, strict=True))
            values = scene.read((region[0], rows, columns, region[3]))[:, ::step, ::step]
            kept = kept if kept.size else np.empty(shape_of(region), values.dtype)
            kept[:, *within(target, region[1:3])] = values
        return kept

    shape = n_images, ceil_div(n_rows, step), ceil_div(n_columns, step), n_channels
    return Maps(shape, read, scene.scale, (1, _READ_SIDE, _READ_SIDE, n_channels))


def neighbourhoods(points: Array, side: int) -> list[Array]:
    """The indices of the points (row, column) in each square of a grid that holds any."""
    squares = points // side
    order = np.lexsort(squares.T[::-1])
    changes = np.flatnonzero(np.diff(squares[order], axis=0).any(axis=1)) + 1
    return np.split(order, changes) if len(points) else []


def patches_at(scene: Maps, points: Array, patch: Size = (1, 1), factor: int = 1) -> Array:
    """The patches (point, row, column, channel) around some points, in the scene shrunk by `factor`."""
    corners = points // factor - (np.array(patch) - 1) // 2
    groups, parts = neighbourhoods(corners, max(1, reading_side(scene.shape[3]) // factor)), []
    for near in groups:
        low, high = corners[near].min(axis=0), corners[near].max(axis=0) + patch
        region = slice(0, 1), *map(slice, low.tolist(), high.tolist(), strict=True), slice(0, scene.shape[3])
        pixels = shrinking(mirrored(scene), factor).read(region)[0]
        parts.append(sliding_window_view(pixels, (*patch, scene.shape[3]))[*(corners[near] - low).T, 0])
    return np.concatenate(parts)[np.argsort(np.concatenate(groups))]


def reading_side(n_channels: int) -> int:
    """The side of a square that is worth reading at once."""
    return min(_READ_SIDE, math.isqrt(_READ_VALUES // n_channels))


def scatter(sizes: Array, n_points: int, rng: np.random.Generator, favoured: Array | None = None) -> Array:
    """Random points (scene, row, column) in scenes of these sizes. They lie in few squares, so little is read.

    Where the scenes are too large to visit all over, half of the squares hold `favoured` points.
    """
    grids = -(-sizes // _SQUARE)
    ends = np.cumsum(grids.prod(axis=1))
    numbers = rng.choice(ends[-1], min(ends[-1], _MOST_SQUARES), replace=False)
    scenes = np.searchsorted(ends, numbers, "right")
    squares = np.column_stack([scenes, *np.divmod(numbers - np.append(0, ends)[scenes], grids[scenes, 1])])
    if favoured is not None and ends[-1] > _MOST_SQUARES:
        preferred = rng.permutation(np.unique(favoured // [1, _SQUARE, _SQUARE], axis=0))[: _MOST_SQUARES // 2]
        squares[: len(preferred)] = preferred

    corners = squares[:, 1:] * _SQUARE
    sides = np.minimum(_SQUARE, sizes[squares[:, 0]] - corners)
    ends = np.cumsum(sides.prod(axis=1))
    numbers = np.sort(rng.choice(ends[-1], min(ends[-1], n_points), replace=False))
    drawn = np.searchsorted(ends, numbers, "right")
    offsets = np.column_stack(np.divmod(numbers - np.append(0, ends)[drawn], sides[drawn, 1]))
    return np.column_stack([squares[drawn, 0], corners[drawn] + offsets])
