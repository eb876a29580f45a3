"""The exercise's self-check: single values of a layer, the slow way, with nothing folded or tiled."""

import math

import numpy as np

from cnnpipe.core.features import Features
from cnnpipe.core.layer import PLAIN_VALUES, Layer
from cnnpipe.core.regions import Array, Shape, fit_block, pieces, shape_of
from cnnpipe.core.steps.convolution import Maps

_MOST_PRODUCTS = 5e10


def choose_points(shape: Shape, layer: Layer, n_points: int, rng: np.random.Generator) -> list[tuple[Shape, Array]]:
    """Random cells (image, row, column), each with channels. Costly cells are fewer, with more channels each."""
    area = math.prod(int((cells.stops - cells.starts).max()) for cells in layer.cells)
    filters = layer.convolution.bank.filters if layer.convolution else np.empty((1, 1))
    cost = area * (filters[0].size ** 2 + filters.size + 100 * shape[3])
    n_cells = max(1, min(n_points, int(_MOST_PRODUCTS / cost)))
    cells = sorted(map(tuple, rng.integers(0, shape[:3], (n_cells, 3)).tolist()))
    return list(zip(cells, np.array_split(rng.integers(0, shape[3], n_points), n_cells), strict=True))


def recompute(layer: Layer, features: Features | None, maps: Maps, cell: Shape) -> Array:
    """Every channel of one cell, before any power: cut each patch, preprocess it, feed it forward, pool."""
    image, *place = cell
    spans = (slice(int(cells.starts[at]), int(cells.stops[at])) for cells, at in zip(layer.cells, place, strict=True))
    region = slice(image, image + 1), *spans
    _, n_rows, n_columns = shape_of(region)
    is_max = layer.pooling is not None and layer.pooling.op == "max"
    width = layer.output_shape[2] + (math.prod(features.patch_shape) if features else 0)
    partial = []
    for window in pieces(region, fit_block((n_rows, n_columns), 4 * PLAIN_VALUES // width)):
        if layer.convolution and features:
            patches = layer.convolution.cut_patches(
                maps.read_padded(layer.convolution.source_region(window)), maps.scale
            )
            values = features.feed_forward(patches.reshape(-1, patches.shape[-1]))
        else:
            values = maps.read((*window, slice(0, maps.shape[3]))).reshape(-1, maps.shape[3]) * np.float64(maps.scale)
        partial.append(values.max(axis=0) if is_max else values.sum(axis=0) / (n_rows * n_columns))
    pooled: Array = np.max(partial, axis=0) if is_max else np.sum(partial, axis=0)
    return pooled
