"""Convolving and pooling with ONNX Runtime or PyTorch, from cnnpipe's artifacts to uncompressed Zarr.

    tune POOL               finds the fastest engine, batch size, threading and feature split
    extract POOL SETTINGS   convolves and pools images.zarr into peer-pooled.zarr
    convolve POOL SETTINGS  stores the convolved maps as float16, then pools them

POOL is JSON with the stride, the pool's size and its op.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import zarr

THREADS = len(os.sched_getaffinity(0))


class Work:
    def __init__(self, stride, size, op):
        self.stride, self.size, self.op = stride, size, op
        self.images, features = zarr.open_array("images.zarr/data"), zarr.open_group("features.zarr", mode="r")
        self.scale = np.float32(self.images.attrs.get("scale_factor", 1))
        filters, self.bias = features["filters"][:], features["bias"][:].astype("f4")
        self.floor, self.alpha = features.attrs["variance_floor"], features.attrs["alpha"]
        if self.floor:
            self.shift, self.spread = features["channel_mean"][:], features["channel_scale"][:]
            filters = filters * self.spread
        self.filters = np.ascontiguousarray(filters.transpose(0, 3, 1, 2), "f4")
        self.patch = list(filters.shape[1:3])

    def scaled(self, raw):
        pixels = raw * self.scale
        return (pixels - self.shift.astype("f4")) / self.spread.astype("f4") if self.floor else pixels

    def slices(self, split):
        return [slice(start, start + split) for start in range(0, len(self.bias), split)]


def onnx_path(split, pooled):
    return f"peer-{split}-{pooled}.onnx"


def save_onnx(work, split, pooled):
    import onnx
    from onnx import helper, numpy_helper

    nodes, constants = [], []

    def node(kind, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value, "f4"), f"c{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def pool(values):
        kind = "MaxPool" if work.op == "max" else "AveragePool"
        return node(kind, values, kernel_shape=work.size, strides=work.size) if pooled else values

    x, strides, sides = node("Transpose", "x", perm=[0, 3, 1, 2]), [work.stride] * 2, []
    if work.floor:
        box = np.full((1, *work.filters.shape[1:]), 1 / work.filters[0].size)
        mean, square = node("Conv", x, box, strides=strides), node("Conv", node("Mul", x, x), box, strides=strides)
        gain = node("Reciprocal", node("Sqrt", node("Add", node("Sub", square, node("Mul", mean, mean)), work.floor)))
    for part in work.slices(split):
        if work.floor:
            z, bias = (
                node("Mul", node("Conv", x, work.filters[part], strides=strides), gain),
                work.bias[part, None, None],
            )
            above, below = node("Add", z, bias - work.alpha), node("Sub", -bias - work.alpha, z)
            sides.append([pool(node("Relu", above)), pool(node("Relu", below))])
        else:
            sides.append([pool(node("Sigmoid", node("Conv", x, work.filters[part], work.bias[part], strides=strides)))])
    joined = node("Concat", *(name for side in zip(*sides, strict=True) for name in side), axis=1)
    y = node("Transpose", joined, perm=[0, 2, 3, 1])
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", *work.images.shape[1:]])
    graph = helper.make_graph(nodes, "peer", [given], [helper.make_tensor_value_info(y, 1, None)], constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), onnx_path(split, pooled)
    )


def onnx_runtime(work, split, inner_threads, pooled=True):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = inner_threads
    session = onnxruntime.InferenceSession(onnx_path(split, pooled), options)
    return lambda pixels: session.run(None, {"x": pixels})[0]


def pytorch(work, split, inner_threads, channels_last=False):
    import torch
    from torch.nn import functional

    torch.set_num_threads(inner_threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    parts = [
        (torch.from_numpy(work.filters[part]).contiguous(memory_format=layout), torch.from_numpy(work.bias[part]))
        for part in work.slices(split)
    ]
    pool = functional.max_pool2d if work.op == "max" else functional.avg_pool2d

    @torch.inference_mode()
    def run(pixels):
        x, sides = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(memory_format=layout), []
        if work.floor:
            mean, square = (functional.avg_pool2d(v.mean(1, True), work.patch, work.stride) for v in (x, x * x))
            gain = torch.rsqrt(square - mean * mean + work.floor)
        for filters, bias in parts:
            if work.floor:
                z, bias = functional.conv2d(x, filters, None, work.stride).mul_(gain), bias[:, None, None]
                below = (-bias - work.alpha - z).relu_()
                sides.append([pool(z.add_(bias - work.alpha).relu_(), work.size), pool(below, work.size)])
            else:
                sides.append([pool(functional.conv2d(x, filters, bias, work.stride).sigmoid_(), work.size)])
        return torch.cat([y for side in zip(*sides, strict=True) for y in side], 1).permute(0, 2, 3, 1).numpy()

    return run


ENGINES = {
    "ONNX Runtime": onnx_runtime,
    "PyTorch": pytorch,
    "PyTorch, channels last": lambda *arguments: pytorch(*arguments, channels_last=True),
}


def in_batches(run, pixels, batch):
    return np.concatenate([run(pixels[start : start + batch]) for start in range(0, len(pixels), batch)])


def seconds_an_image(work, pixels, engine, split, workers, batch):
    run = ENGINES[engine](work, split, THREADS // workers)

    def repeat(_):
        run(pixels[:batch])
        start, n_runs = time.perf_counter(), 0
        while time.perf_counter() - start < 0.15:
            run(pixels[:batch])
            n_runs += 1
        return n_runs * batch / (time.perf_counter() - start)

    with ThreadPoolExecutor(workers) as threads:
        return 1 / sum(threads.map(repeat, range(workers)))


def tune(work):
    """For each engine, one setting at a time."""
    pixels, results = work.scaled(work.images[:32]), []
    most = max(1, 2**26 // (pixels[0, ..., 0].size * len(work.bias)))
    choices = {
        "batch": [batch for batch in (1, 2, 4, 8, 32) if batch <= min(most, len(pixels))],
        "split": [len(work.bias), 128, 32],
        "workers": [THREADS, 1],
    }
    for split in choices["split"]:
        save_onnx(work, split, pooled=True)
    save_onnx(work, len(work.bias), pooled=False)
    for engine in ENGINES:
        settings, fastest = {"engine": engine} | {name: values[0] for name, values in choices.items()}, np.inf
        for name, values in choices.items():
            for trial in (settings | {name: value} for value in values[name != "batch" :]):
                if (seconds := seconds_an_image(work, pixels, **trial)) < fastest:
                    settings, fastest = trial, seconds
        results.append((fastest, settings))
    print(json.dumps(min(results, key=lambda result: result[0])))


def fill(path, source, function, step, workers, dtype="f4"):
    shape = function(source[:1]).shape[1:]
    n_images = source.shape[0]
    out = zarr.create_array(
        path, shape=(n_images, *shape), chunks=(step, *shape), dtype=dtype, compressors=None, overwrite=True
    )

    def block(start):
        out[start : start + step] = function(source[start : start + step])

    with ThreadPoolExecutor(workers) as threads:
        list(threads.map(block, range(0, n_images, step)))
    return out


def extract(work, engine, split, workers, batch):
    run = ENGINES[engine](work, split, THREADS // workers)
    step = max(batch, min(work.images.chunks[0], work.images.shape[0] // (8 * workers)) // batch * batch)
    fill("peer-pooled.zarr", work.images, lambda raw: in_batches(run, work.scaled(raw), batch), step, workers)


def convolve(work, **_):
    import torch  # Its float16 conversions are ten times as fast as NumPy's.

    torch.set_num_threads(1)
    run = onnx_runtime(work, len(work.bias), 1, pooled=False)

    def halves(raw):
        pixels = work.scaled(raw)
        return np.concatenate([torch.from_numpy(run(image[None])).half().numpy() for image in pixels])

    def pooled(values):
        maps = torch.from_numpy(values).permute(0, 3, 1, 2)
        means = [torch.nn.functional.avg_pool2d(image[None].float(), work.size) for image in maps]
        return torch.cat(means).permute(0, 2, 3, 1).numpy()

    stored = fill("peer-convolved.zarr", work.images, halves, 4, THREADS, "f2")
    fill("peer-pooled.zarr", stored, pooled, 8, THREADS)


if __name__ == "__main__":
    task, pool_settings, *tuned = sys.argv[1:]
    tasks = {"tune": tune, "extract": extract, "convolve": convolve}
    tasks[task](Work(**json.loads(pool_settings)), **(json.loads(tuned[0]) if tuned else {}))
