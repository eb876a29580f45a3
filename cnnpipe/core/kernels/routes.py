"""Chooses between the direct route, and Fourier or Winograd tiles of each size, from shapes alone.

Costs are in units of one tap of the direct route for a pack of 32 features. They were fitted to
timings of 45 shapes, and only rank the choices.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace

from cnnpipe.core.regions import Size, ceil_div

LENGTHS = (8, 12, 16, 20, 24, 32, 36, 48, 64, 96, 128)
ONE_ROW_LENGTHS = (*LENGTHS, 192, 256, 512, 1024)
WINOGRAD_TILES_AT_ONCE = 48
_LONGEST_WINOGRAD = 6
_FEWEST_WINOGRAD_PLANES = 4
_COMMON_TILES = (6, 6), (32, 32)
PACK = 32
QUAD = 4
_PACK_BYTES = 4 * PACK
_CACHE_BYTES = 2**19
_MOST_SPECTRA_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Route:
    size: Size  # The output positions of one call, for each image.
    patch: Size
    stride: Size
    n_channels: int
    tile: Size | None = None  # None is the direct route.
    is_winograd: bool = False

    @property
    def n_planes(self) -> int:
        return self.n_channels * self.stride[0] * self.stride[1]

    @property
    def reach(self) -> Size:
        """The patch's size on the planes."""
        return ceil_div(self.patch[0], self.stride[0]), ceil_div(self.patch[1], self.stride[1])

    @property
    def step(self) -> Size:
        """The outputs that one tile gives."""
        assert self.tile
        return self.tile[0] - self.reach[0] + 1, self.tile[1] - self.reach[1] + 1

    @property
    def rounding(self) -> float:
        """How many times float32's precision a response may be off, beside the other routes."""
        return 3.0 if self.is_winograd else 1.0

    @property
    def n_tiles(self) -> int:
        return ceil_div(self.size[0], self.step[0]) * ceil_div(self.size[1], self.step[1])

    @property
    def filter_values(self) -> int:
        """The vectors that the kernel keeps for one pack's filters."""
        return math.prod(self.tile) * self.n_planes if self.tile else math.prod(self.patch) * self.n_channels

    @property
    def tiles_at_once(self) -> int:
        """The tiles that share each load of the filter spectra."""
        return 4 * QUAD if self.n_planes > 32 and self.tile and self.tile[0] > 1 else QUAD

    def padded(self, pixels: Size) -> Size:
        """The rows and columns that the kernel reads. Winograd's takes whole tiles, and a little past the last."""
        if not self.is_winograd:
            return pixels
        lengths = zip(pixels, self.patch, self.stride, self.step, self.reach, strict=True)
        rows, columns = (
            ((length - patch) // stride // step * step + step + reach - 1) * stride
            for length, patch, stride, step, reach in lengths
        )
        return rows, columns + ceil_div(PACK // 2, self.n_channels)

    def scratch_bytes(self, n_images: int) -> int:
        """What one call needs beside the pixels: gains and offsets, and any spectra and grids."""
        per_position = 4 * n_images + 16 * math.prod(self.stride) + _PACK_BYTES // self.size[0]
        n_bytes = math.prod(self.size) * per_position
        if self.tile and self.is_winograd:
            margins = _LONGEST_WINOGRAD * (sum(self.size) + 3 * _LONGEST_WINOGRAD + PACK) * self.n_planes
            n_bytes += 4 * n_images * (margins + 12 * self.n_tiles)
            n_bytes += 4 * WINOGRAD_TILES_AT_ONCE * (math.prod(self.tile) + 2) * (self.n_planes + 2 * PACK)
        elif self.tile:
            spectra = (n_images * self.n_tiles + QUAD) * math.prod(self.tile) * (self.n_planes + 3) * 8
            n_bytes += spectra + (self.tiles_at_once + 2 * QUAD) * math.prod(self.tile) * _PACK_BYTES
        return n_bytes

    def cost(self, n_packs: int) -> float:
        rows, columns = self.size
        if self.tile is None:
            return rows * ceil_div(columns, 6) * 6 * self.filter_values
        tile_rows, tile_columns = self.tile
        if self.is_winograd:
            n_transforms = self.stride[0] * ceil_div(self.stride[1] * self.n_channels, PACK // 4)
            per_point = 1.1 * self.n_planes + 7 + 2.5 * n_transforms / n_packs
            return self.n_tiles * tile_rows * tile_columns * per_point
        working_bytes = (self.filter_values + QUAD * self.step[0] * tile_columns) * _PACK_BYTES
        overflow = max(0, math.log2(working_bytes / _CACHE_BYTES))
        # Each plane is multiplied for every pack, and transformed once for them all.
        per_frequency = self.n_planes * (2.1 + 5 / n_packs + 0.05 * overflow) + 1.4 * overflow
        per_tile = tile_columns * (tile_rows * per_frequency + _transform_cost(tile_rows))
        return self.n_tiles * per_tile + rows * ceil_div(columns, self.step[1]) * _transform_cost(tile_columns)


def _transform_cost(length: int) -> float:
    """Long transforms overflow the first cache."""
    return (1.4 + length / 1500) * length * math.log2(length)


def candidates(like: Route) -> list[Route]:
    """Every route for the same shapes, the direct one first."""
    tiles = [(1, length) for length in ONE_ROW_LENGTHS] + list(itertools.product(LENGTHS, LENGTHS))
    routes = [replace(like, tile=tile, is_winograd=False) for tile in tiles]
    if like.n_planes >= _FEWEST_WINOGRAD_PLANES:
        lengths = (range(reach, _LONGEST_WINOGRAD + 1) for reach in like.reach)
        routes += [
            replace(like, tile=(rows, columns), is_winograd=True) for rows, columns in itertools.product(*lengths)
        ]
    return [replace(like, tile=None, is_winograd=False), *(route for route in routes if min(route.step) > 0)]


@functools.lru_cache(maxsize=256)  # Each view of an image, and each stage of a stack, asks again.
def choose_route(direct: Route, n_features: int, batch: int, is_one_of_many: bool = False) -> Route:
    """Each new size of tile is compiled, so shapes that come in great variety share two."""
    n_packs = ceil_div(batch, PACK)
    most_values = _MOST_SPECTRA_BYTES // (ceil_div(n_features, batch) * n_packs * _PACK_BYTES)
    tiled = (route for route in candidates(direct)[1:] if route.filter_values <= most_values)
    allowed = (route for route in tiled if route.tile in _COMMON_TILES or not is_one_of_many)
    return min((direct, *allowed), key=lambda route: route.cost(n_packs))
