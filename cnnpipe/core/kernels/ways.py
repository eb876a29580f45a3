"""For each route: how filters and scratch space are laid out, and the call to its kernel."""

import math
from typing import Protocol

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.kernels.activations import Response
from cnnpipe.core.kernels.compiler import LANES
from cnnpipe.core.kernels.direct import LINE_LENGTH, convolve_directly
from cnnpipe.core.kernels.fourier import emit_fourier
from cnnpipe.core.kernels.routes import QUAD, WINOGRAD_TILES_AT_ONCE, Route
from cnnpipe.core.kernels.routines import routine_address
from cnnpipe.core.kernels.simd import WIDTH
from cnnpipe.core.kernels.sinks import Sinks
from cnnpipe.core.kernels.spectral import PLANES_A_BLOCK, Tiling, convolve_spectra, transform_tiles
from cnnpipe.core.kernels.toom_cook import emit_outputs, emit_points, matrices
from cnnpipe.core.kernels.winograd import Tiles, convolve_tiles
from cnnpipe.core.regions import Array, ceil_div

_LINE_VALUES = 4096  # Rows of responses wait in half of the first cache.


class Way(Protocol):
    """It is made from a route and the filters in packs: (pack, lane, row, column, channel)."""

    def convolve(self, pixels: Array, images: Array, response: Response, sinks: Sinks) -> None: ...


def floats(*shape: int) -> Array:
    return aligned_empty(shape, np.float32)


class DirectWay:
    def __init__(self, packs: Array, route: Route) -> None:
        n_packs, _, rows, columns, n_channels = packs.shape
        self._route, self._taps = route, floats(n_packs, rows, columns * n_channels, WIDTH)
        self._taps[:] = np.moveaxis(packs, 1, -1).reshape(self._taps.shape)

    def convolve(self, pixels: Array, images: Array, response: Response, sinks: Sinks) -> None:
        line = floats(1, LINE_LENGTH * WIDTH)
        convolve_directly(pixels, images, self._taps, self._route.stride, line, response, sinks)


class FourierWay:
    def __init__(self, packs: Array, route: Route) -> None:
        """The spectra are scaled so that the kernels' transforms need no division."""
        assert route.tile
        self._route, self._tile = route, route.tile
        self._transforms = [
            tuple(routine_address(emit_fourier, *sizes) for sizes in zip(route.tile, kept, strict=True))
            for kept in (route.tile, route.step)
        ]
        down, along = (
            (np.exp(2j * np.pi * np.outer(np.arange(length), np.arange(taps)) / length) / length).astype(np.complex64)
            for length, taps in zip(route.tile, route.reach, strict=True)
        )
        self._spectra = floats(len(packs), math.prod(route.tile), route.n_planes, WIDTH)
        for pack, spectrum in zip(packs, self._spectra, strict=True):
            transformed = _transformed((pack[:LANES] + 1j * pack[LANES:]).astype(np.complex64), route, down, along)
            spectrum[..., :LANES], spectrum[..., LANES:] = transformed.real, transformed.imag

    def convolve(self, pixels: Array, images: Array, response: Response, sinks: Sinks) -> None:
        route, (rows, columns), origins = self._route, self._tile, _origins(images, self._route, sinks)
        tiling = Tiling(origins, self._tile, route.step, route.stride, *self._transforms)
        spectra = floats(ceil_div(len(origins), QUAD), rows * columns, ceil_div(route.n_planes, PLANES_A_BLOCK), WIDTH)
        # The spare column keeps a column's values from all falling in one cache set.
        grids = floats(route.tiles_at_once, route.step[0], columns + 1, WIDTH)
        products = floats(columns if rows == 1 else rows, QUAD, WIDTH)
        lines = floats(ceil_div(_LINE_VALUES, WIDTH * route.step[1]), route.step[1] * WIDTH)
        transform_tiles(pixels, tiling, floats(rows, columns + 1, WIDTH), spectra)
        convolve_spectra(spectra, tiling, self._spectra, products, grids, lines, response, sinks)


class WinogradWay:
    def __init__(self, packs: Array, route: Route) -> None:
        assert route.tile
        self._route, self._tile = route, route.tile
        down, along = map(matrices, route.tile, route.reach, strict=True)
        to_points = routine_address(emit_points, *route.tile, 4 * route.stride[1] * route.n_channels)
        self._transforms = to_points, routine_address(emit_outputs, *route.tile, *route.reach)
        self._filters = floats(len(packs), math.prod(route.tile), route.n_planes, WIDTH)
        for pack, points in zip(packs, self._filters, strict=True):
            by_column = _transformed(pack, route, down.filters, along.filters).reshape(*route.tile[::-1], -1)
            points[:] = by_column.swapaxes(0, 1).reshape(points.shape)

    def convolve(self, pixels: Array, images: Array, response: Response, sinks: Sinks) -> None:
        route, at_once, n_points = self._route, WINOGRAD_TILES_AT_ONCE, math.prod(self._tile)
        tiles = Tiles(_origins(images, route, sinks), route.step, route.stride, *self._transforms)
        # A spare vector takes stray lanes, and an odd number keeps a tile's points from all falling in one cache set.
        n_vectors = (ceil_div(at_once * route.n_planes, WIDTH) + 1) | 1
        points = floats(n_points, n_vectors * WIDTH)
        if len(tiles.origins) < at_once:
            points.fill(0)  # Six tiles go at once, and stray subnormals would slow them all.
        products = floats(n_points + 1, at_once + 1, WIDTH)
        lines = floats(route.step[0], (at_once * route.step[1] + 1) * WIDTH)
        convolve_tiles(pixels, tiles, self._filters, points, products, lines, response, sinks)


def _origins(images: Array, route: Route, sinks: Sinks) -> Array:
    """(tile, 3): the image, row and column of each tile's first output."""
    tops = np.arange(0, len(sinks[0].row_cells), route.step[0])
    lefts = np.arange(0, len(sinks[0].column_cells), route.step[1])
    origins = np.empty((len(images), len(tops), len(lefts), 3), int)
    origins[..., 0], origins[..., 1], origins[..., 2] = images[:, None, None], tops[:, None], lefts
    return origins.reshape(-1, 3)


def _transformed(filters: Array, route: Route, down: Array, along: Array) -> Array:
    """(point, plane, filter), ordered by column and then by row, from (filter, row, column, channel)."""
    (rows, columns), (row_stride, column_stride) = route.reach, route.stride
    padded = np.zeros((rows * row_stride, columns * column_stride, route.n_channels, len(filters)), filters.dtype)
    padded[: route.patch[0], : route.patch[1]] = np.moveaxis(filters, 0, -1)
    phases = padded.reshape(rows, row_stride, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)
    transformed: Array = down @ (along @ phases).swapaxes(0, 1)
    return transformed.reshape(-1, route.n_planes, len(filters))
