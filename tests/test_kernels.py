"""The compiled routes against the plain one and against loops, over seeded random shapes."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from cnnpipe.core.features import Activation, Contrast, Features
from cnnpipe.core.kernels import halves
from cnnpipe.core.kernels.routes import LENGTHS, ONE_ROW_LENGTHS, candidates
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import pieces, whole
from cnnpipe.core.steps.convolution import Convolution, ConvolutionLayer
from cnnpipe.core.steps.pooling import Pooling
from cnnpipe.core.steps.step import Task
from tests import reference
from tests.helpers import ROOT, shell


class Layer(ConvolutionLayer):
    def __init__(self, shape, convolution, pooling, dtype=np.float32, batch=None):
        super().__init__(convolution, pooling, Task(shape, np.dtype(dtype).name, batch))

    def apply(self, maps):
        return self.compute(maps, whole((maps.shape[0], *self.output_shape)))


def random_bank(rng, count, patch, n_channels, activation="sigmoid", level=0.5):
    size = patch[0] * patch[1] * n_channels
    contrast = (
        None
        if activation == "sigmoid"
        else Contrast(np.full(n_channels, level), rng.uniform(0.7, 1.4, n_channels), 10 / 255**2)
    )
    weights, mean = rng.normal(size=(count, size)) / np.sqrt(size), np.full(size, 0.0 if contrast else level)
    nonlinearity = Activation(activation, 0.3 * (activation == "threshold"))
    return Features((*patch, n_channels), weights, rng.normal(size=count), None, mean, nonlinearity, contrast).fold()


def random_pooling(rng, size):
    def up_to(limits):
        return tuple(int(rng.integers(1, limit + 1)) for limit in limits)

    op = rng.choice(["mean", "max"])
    return [None, Pooling(op, grid=up_to(size)), Pooling(op, up_to(size), up_to((5, 5)))][rng.integers(3)]


def in_blocks(layer, maps, block):
    out = np.full((maps.shape[0], *layer.output_shape), np.nan)
    for region in pieces(whole(out.shape), (*block, layer.block_channels)):
        out[region] = layer.compute(maps, region)
    return out


def assert_close_to_plain(images, bank, tolerance):
    convolution = Convolution(bank)
    expected = Layer(images.shape[1:], convolution, None, np.float64).apply(Maps.of(images))
    layer = Layer(images.shape[1:], convolution, None)
    for route in (route for route in candidates(layer.route) if route.tile in (None, (32, 32))):
        layer = Layer(images.shape[1:], convolution, None)
        layer.route = route
        np.testing.assert_allclose(layer.apply(Maps.of(images)), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("seed", range(60))
def test_fast_routes_match_the_plain_one(seed):
    rng = np.random.default_rng(seed)
    patch, stride = (tuple(rng.integers(1, most, 2).tolist()) for most in (8, 4))
    shape = patch[0] + int(rng.integers(30)), patch[1] + int(rng.integers(30)), int(rng.choice([1, 2, 3, 5, 9]))
    count, activation = int(rng.integers(1, 70)), rng.choice(["sigmoid", "threshold", "abs", "relu"])
    convolution = Convolution(
        random_bank(rng, count, patch, shape[2], activation), rng.choice(["valid", "same", "full"]), stride
    )
    pooling = random_pooling(rng, convolution.output_size(shape[:2]))
    maps = Maps.of(rng.integers(0, 256, (rng.integers(1, 7), *shape), np.uint8), 1 / 255)
    expected = Layer(shape, convolution, pooling, np.float64).apply(maps)

    routes = candidates(Layer(shape, convolution, pooling).route)
    tiled = [route for route in routes[1:] if max(route.tile) <= 20]
    for route in (routes[0], tiled[rng.integers(len(tiled))]):
        layer = Layer(shape, convolution, pooling, batch=int(rng.integers(1, count + 1)))
        layer.route, layer.window = route, tuple(rng.integers(2, 30, 3).tolist())
        np.testing.assert_allclose(in_blocks(layer, maps, rng.integers(3, 30, 3)), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("tile", [(1, n) for n in ONE_ROW_LENGTHS] + [(n, 8) for n in LENGTHS], ids=str)
def test_every_transform_length(tile):
    rng = np.random.default_rng(tile)
    patch = [n // 4 + 1 for n in tile]
    bank, images = random_bank(rng, 5, patch, 2), rng.random((3, *(2 * n - 1 for n in tile), 2))
    layer = Layer(images.shape[1:], Convolution(bank), None)
    layer.route = next(route for route in candidates(layer.route) if route.tile == tile)
    np.testing.assert_allclose(
        layer.apply(Maps.of(images)), reference.convolve(images, bank.filters, bank.bias), atol=1e-6
    )


@pytest.mark.parametrize("seed", range(24))
def test_winograd_tiles_match_loops(seed):
    rng = np.random.default_rng(seed)
    stride = tuple(rng.integers(1, 3, 2).tolist())
    patch, n_channels = tuple(int(rng.integers(1, 5)) * step for step in stride), int(rng.choice([8, 16, 37]))
    bank, images = random_bank(rng, 3, patch, n_channels), rng.random((2, *rng.integers(9, 40, 2), n_channels))
    layer = Layer(images.shape[1:], Convolution(bank, stride=stride), None)
    routes = [route for route in candidates(layer.route) if route.is_winograd]
    layer.route = routes[rng.integers(len(routes))]
    expected = reference.convolve(images, bank.filters, bank.bias, stride=stride)
    np.testing.assert_allclose(layer.apply(Maps.of(images)), expected, atol=1e-6)


def test_a_cached_kernel_loads_without_the_compiler():
    """The cache extends Numba's private classes. Were they to change, every run would compile again."""
    program = (
        "import numpy as np; from cnnpipe.core.kernels import compiler, halves; halves.widen(np.ones(2, 'f2')); "
        "print(compiler._announce.cache_info().misses)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    assert [shell(sys.executable, "-c", program, env=environment).stdout for _ in range(2)] == ["1\n", "0\n"]


@pytest.mark.parametrize("seed", range(12))
def test_the_plain_route_matches_loops(seed):
    rng = np.random.default_rng(seed)
    patch, stride = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(2))
    bank, padding, images = (
        random_bank(rng, 3, patch, 2),
        rng.choice(["valid", "same", "full"]),
        rng.random((2, 13, 11, 2)),
    )
    expected = reference.convolve(images, bank.filters, bank.bias, padding, stride)
    if pooling := random_pooling(rng, expected.shape[1:3]):
        expected = reference.pool(expected, pooling.op, pooling.size, pooling.stride, pooling.grid)
    layer = Layer(images.shape[1:], Convolution(bank, padding, stride), pooling, np.float64)
    np.testing.assert_allclose(layer.apply(Maps.of(images)), expected, atol=1e-12)


@pytest.mark.parametrize("activation", ["sigmoid", "threshold"])
def test_data_far_from_zero(activation):
    rng = np.random.default_rng(0)
    assert_close_to_plain(1e6 + rng.random((2, 40, 40, 3)), random_bank(rng, 8, (6, 6), 3, activation, 1e6 + 0.5), 1e-5)


@pytest.mark.parametrize("brightness", [1, 10, 30, 1e3, 1e7, 1e40])
@pytest.mark.parametrize("activation", ["sigmoid", "threshold"])
def test_a_flat_region_beside_a_bright_one(activation, brightness):
    rng = np.random.default_rng(0)
    images = 0.002 * rng.random((2, 48, 48, 3))
    images[0, :20, :20] = brightness * rng.random((20, 20, 3))
    assert_close_to_plain(images, random_bank(rng, 8, (6, 6), 3, activation), 1e-4)


@pytest.mark.parametrize("bias", [-1e4, -88, -80, 80, 88, 1e4])
def test_a_saturated_sigmoid(bias):
    rng = np.random.default_rng(0)
    bank = random_bank(rng, 2, (3, 3), 1)
    assert_close_to_plain(20 * rng.random((1, 40, 40, 1)), replace(bank, bias=np.array([0.0, bias])), 1e-5)


@pytest.mark.parametrize("size", [(1500, 1500), (1, 400_000), (400_000, 1)])
def test_a_long_mean_does_not_drift(size):
    rng = np.random.default_rng(0)
    bank, image = random_bank(rng, 2, (1, 1), 1), np.full((1, *size, 1), 0.7, np.float32)
    pooled = Layer(image.shape[1:], Convolution(bank), Pooling(grid=(1, 1))).apply(Maps.of(image))
    np.testing.assert_allclose(pooled.ravel(), bank.respond(image[0, 0, :1]).ravel(), rtol=1e-5)


def test_float16_conversions_match_numpy():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = every[np.isfinite(every)]
    np.testing.assert_array_equal(halves.widen(finite), finite.astype(np.float32))
    ordered = np.sort(finite.astype(np.float32))
    ties = (ordered[1:] + ordered[:-1]) / 2
    values = np.concatenate([ordered, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    narrowed = np.empty(len(values), np.float16)
    assert halves.narrow(values, narrowed)
    np.testing.assert_array_equal(narrowed.view(np.uint16), values.astype(np.float16).view(np.uint16))
    assert not halves.narrow(np.float32([1, 65520]), narrowed[:2])


@pytest.mark.parametrize(
    "target",
    [{"NUMBA_CPU_NAME": "generic"}, {"CNNPIPE_LANES": "4"}, {"CNNPIPE_LANES": "8"}, {"CNNPIPE_LANES": "16"}],
    ids=str,
)
def test_other_cpus_and_vector_widths(target):
    chosen = "(fast_routes and not (3 or 4 or 5)) or (length and (32 or 96)) or (winograd and 1) or float16"
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen
    assert " passed" in shell(*command, cwd=ROOT, env=os.environ | target).stdout
