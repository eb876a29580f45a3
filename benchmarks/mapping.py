"""`extract`, `convolve` and `pool` beside ONNX Runtime, PyTorch and the bare disk."""

import itertools
import json
import math
import shutil
import statistics
from typing import NamedTuple

import numpy as np
import zarr

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import Run, best, cnnpipe, in_process, peer, print_row, released

PEER_SECONDS = 10


class Shape(NamedTuple):
    image: tuple[int, int, int]
    patch: tuple[int, int]
    count: int = 400
    stride: int = 1
    op: str = "mean"
    contrast: bool = False

    @property
    def pool_size(self):
        """About a third of the map each way."""
        return [max(1, ((n - p) // self.stride + 1) // 3) for n, p in zip(self.image, self.patch, strict=False)]

    @property
    def for_peer(self):
        return json.dumps({"stride": self.stride, "size": self.pool_size, "op": self.op})

    @property
    def options(self):
        return ["--stride", self.stride, "--pool-size", "{}x{}".format(*self.pool_size), "--op", self.op]

    def __str__(self):
        kind = "contrast-normalized " * self.contrast + "×".join(map(str, self.patch))
        extras = f", stride {self.stride}" * (self.stride > 1) + ", max pooling" * (self.op == "max")
        return f"{'×'.join(map(str, self.image))}, {self.count:,} of {kind}{extras}"


EXERCISE = Shape((64, 64, 3), (8, 8))
SHAPES = [
    Shape((96, 96, 3), (8, 8)),
    Shape((32, 32, 3), (6, 6), 1600, contrast=True),
    Shape((28, 28, 1), (5, 5)),
    Shape((256, 256, 13), (3, 3)),
    Shape((19, 19, 64), (3, 3), 1000),
    Shape((480, 640, 3), (11, 11)),
    Shape((1, 16_000, 1), (1, 64)),
    EXERCISE._replace(op="max"),
    EXERCISE._replace(stride=2),
]
# What `fit` spends most on, and then `segment`.
DEEP_SHAPES = [
    Shape((30, 30, 48), (2, 2), 832, contrast=True),
    Shape((30, 30, 48), (3, 3), 64, contrast=True),
    Shape((13, 13, 128), (2, 2), 832, contrast=True),
    Shape((64, 64, 3), (5, 5), 208, contrast=True),
    Shape((512, 512, 3), (3, 3), 32),
    Shape((512, 512, 3), (5, 5), 32, contrast=True),
]
# The cost model was not fitted to these.
OTHER_SHAPES = [
    Shape((50, 70, 4), (7, 7), 200),
    Shape((128, 128, 1), (16, 16), 100),
    Shape((224, 224, 3), (7, 7), 96, stride=4),
    Shape((12, 12, 200), (2, 2), 512),
    Shape((80, 300, 2), (3, 9), 40, contrast=True),
]


def _tuned(shape):
    seconds_an_image, settings = json.loads(peer("convolution", "tune", shape.for_peer).output)
    return seconds_an_image, settings


def _require_same(shape, tolerance=1e-4):
    ours, theirs = zarr.open_array("pooled.zarr/data")[-4:], zarr.open_array("peer-pooled.zarr")[-4:]
    if shape.contrast:  # The peer puts the two sides one after the other.
        ours = np.concatenate([ours[..., 0::2], ours[..., 1::2]], axis=-1)
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


def _compare(name, shape, settings):
    ours = best(2, lambda: cnnpipe("extract", *shape.options, output="pooled.zarr"))
    theirs = best(2, lambda: peer("convolution", "extract", shape.for_peer, json.dumps(settings)))
    _require_same(shape)
    return print_row(f"`extract`, {name}", ours, settings["engine"], theirs), theirs


def exercise():
    inputs.exercise()
    _compare("the exercise", EXERCISE, _tuned(EXERCISE)[1])
    _threads("the exercise")
    inputs.load(np.tile(zarr.open_array("images.zarr/data"), (2, 1, 1, 1)))
    _threads("twice the images")


def first_release():
    """The exercise by 0.1.0 and by this code, in turn, from the same images and features."""
    inputs.exercise()
    images = zarr.open_group("images.zarr", mode="r")
    np.savez(
        "images.npz", images=images["data"][:], labels=images["label"][:].tolist(), split=images["split"][:].tolist()
    )
    api.export("features.zarr", output="features.mat")
    released("load-images", "images.npz", output="images.zarr")
    released("load-features", "features.mat", output="features.zarr")
    for work, commands, n_runs in (
        ("`extract`", [("extract", "--pool-size", 19, "pooled.zarr")], 5),
        ("`train`", [("train", "model.zarr")], 3),
        (
            "`convolve` then `pool` in float16",
            [("convolve", "--dtype", "float16", "convolved.zarr"), ("pool", "--size", 19, "pooled.zarr")],
            2,
        ),
    ):
        runs = {cnnpipe: [], released: []}
        for _, program in itertools.product(range(n_runs), runs):
            runs[program].append(sum((program(*command, output=output) for *command, output in commands), Run(0)))
        print_row(f"{work}, the exercise", min(runs[cnnpipe]), "cnnpipe 0.1.0", min(runs[released]))
    shutil.rmtree("convolved.zarr")


def _threads(name):
    times = {n: best(3, lambda n=n: cnnpipe("extract", "--threads", n, output="pooled.zarr")) for n in (1, 2)}
    print_row(f"`extract` on two threads, {name}", times[2], "one thread", times[1])


def _shape(shape):
    inputs.clear()
    inputs.load(inputs.textures(32, shape.image)[0])
    if shape.contrast:
        api.learn_features(method="patches", count=shape.count, patch=shape.patch, samples=10_000)
    else:
        inputs.sigmoid_features(shape.count, shape.patch, shape.image[2])
    seconds_an_image, settings = _tuned(shape)
    n_images = 2 * math.ceil(PEER_SECONDS / seconds_an_image / 2)
    inputs.load(inputs.textures(n_images, shape.image)[0])
    return _compare(f"{n_images:,} × {shape}", shape, settings), settings


def shapes():
    ratios = [_shape(shape)[0][0] for shape in SHAPES]
    print(f"| Geometric mean of these {len(ratios)} shapes | | | | {statistics.geometric_mean(ratios):.2f}× |")


def deep_shapes():
    for shape in DEEP_SHAPES:
        _shape(shape)


def other_shapes():
    for shape in OTHER_SHAPES:
        (_, theirs), settings = _shape(shape)

        def through_python(shape=shape):
            shutil.rmtree("pooled.zarr")
            return in_process(lambda: api.extract(stride=shape.stride, pool_size=shape.pool_size, op=shape.op))

        print_row("  the same through the Python API", best(2, through_python), settings["engine"], theirs)


def _convolve_and_pool(dtype):
    convolving = cnnpipe("convolve", "--dtype", dtype, output="convolved.zarr")
    pooling = cnnpipe("pool", "--size", 19, output="pooled.zarr")
    shutil.rmtree("convolved.zarr")
    return convolving + pooling


def _bare_disk(dtype, way):
    plan = api.convolve(dtype=dtype, dry_run=True)
    run = peer("disk", plan["blocks"], plan["bytes"] // plan["blocks"], way)
    shutil.rmtree("floor")
    return run


def disk():
    inputs.exercise()
    ours = best(2, lambda: _convolve_and_pool("float32"))
    for way, name in (("cached", "through the page cache"), ("direct", "with direct I/O")):
        floor = best(2, lambda way=way: _bare_disk("float32", way))
        print_row("`convolve` then `pool`, 27 GB", ours, f"the bytes alone, {name}", floor)

    _, settings = _tuned(EXERCISE)
    ours = best(2, lambda: _convolve_and_pool("float16"))
    floor = best(2, lambda: _bare_disk("float16", "direct"))
    print_row("the same in float16", ours, "the bytes alone, with direct I/O", floor)
    theirs = peer("convolution", "convolve", EXERCISE.for_peer, json.dumps(settings))
    shutil.rmtree("peer-convolved.zarr")
    _require_same(EXERCISE)
    print_row("the same in float16", ours, "ONNX Runtime and Zarr", theirs)
