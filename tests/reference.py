"""The method in loops, sharing no code with the product."""

import numpy as np
from scipy.signal import correlate2d
from scipy.special import expit


def convolve(images, filters, bias, padding="valid", stride=(1, 1)):
    margins = [
        {"valid": (0, 0), "same": ((n - 1) // 2, n // 2), "full": (n - 1, n - 1)}[padding] for n in filters.shape[1:3]
    ]
    padded = np.pad(images, [(0, 0), *margins, (0, 0)])
    responses = [
        [sum(correlate2d(image[..., c], f[..., c], "valid") for c in range(f.shape[2])) for f in filters]
        for image in padded
    ]
    return expit(np.moveaxis(responses, 1, -1) + bias)[:, :: stride[0], :: stride[1]]


def pool(maps, op="mean", size=None, stride=None, grid=None):
    def spans(axis):
        length = maps.shape[1 + axis]
        if grid:
            return [(i * length // grid[axis], (i + 1) * length // grid[axis]) for i in range(grid[axis])]
        return [(at, at + size[axis]) for at in range(0, length - size[axis] + 1, (stride or size)[axis])]

    cells = [[getattr(np, op)(maps[:, a:b, c:d], axis=(1, 2)) for c, d in spans(1)] for a, b in spans(0)]
    return np.moveaxis(cells, 2, 0)
