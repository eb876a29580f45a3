"""Pretrained networks: `fit --network` against the usual script, and `extract` against a bare ONNX Runtime loop.

python -m benchmarks.networks [--sets NAME...] [--seeds N...] [--precision float32] [--no-peer] runs the first alone.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import Run, cnnpipe, peer, print_header, print_row

DINOV2, RESNET18 = "hf:facebook/dinov2-small", "hf:timm/resnet18.a1_in1k"
FEW_LABELS = tuple(f"few-labels/{name}" for name in ("eurosat", "eurosat-13-bands", "histology", "flowers"))


def network_fit(sets=FEW_LABELS, seeds=(0,), options=(), with_peer=True):
    """Whole process against whole process, from the files to the test accuracy, with the weights already fetched."""
    if not inputs.DATA.exists():
        return
    api.load_features(DINOV2)
    batch_size = peer("usual_network", "tune").output if with_peer else None
    ours, theirs = [], []
    for name in sets:
        runs, accuracies = zip(*(_fit_and_evaluate(inputs.DATA / name, seed, options) for seed in seeds), strict=True)
        ours.append((max(runs), statistics.mean(accuracies)))
        if with_peer:
            run = peer("usual_network", inputs.DATA / name, batch_size)
            theirs.append((run, float(run.output)))
        _report(Path(name).name, ours[-1:], theirs[-1:], batch_size)
    if len(sets) > 1:
        _report(f"all {len(sets)} sets", ours, theirs, batch_size)


def network_stl10():
    network_fit(["stl10-reduced"], with_peer=False)


def network_extract(n_images=800):
    """The same graph at the same size and precision. The loop has its best batch size, found on a tenth as many."""
    cases = (RESNET18, 224, "float32"), (DINOV2, 112, "float32"), (DINOV2, 140, "int8")
    for source, size, precision in cases:
        inputs.clear()
        images, _ = inputs.textures(n_images, (size, size, 3))
        inputs.load(images)
        api.load_features(source, precision=precision)
        api.export("features.zarr", output="graph.onnx")
        np.save("images.npy", images[: n_images // 10])
        batch_size = min((1, 4, 16), key=lambda batch_size: peer("network_loop", batch_size))
        np.save("images.npy", images)
        ours = cnnpipe("extract", "--grid", 1)
        work = f"`extract`, {n_images} images of {size}×{size}, {source.partition('/')[2]} in {precision}"
        print_row(work, ours, f"ONNX Runtime, batches of {batch_size}", peer("network_loop", batch_size))


def _fit_and_evaluate(source, seed, options):
    inputs.clear()
    fitting = cnnpipe("fit", source, "--network", DINOV2, "--seed", seed, *options)
    evaluation = cnnpipe("evaluate", "--json")
    return fitting + evaluation, json.loads(evaluation.output)["accuracy"]


def _report(name, ours, theirs, batch_size):
    def summed(results):
        runs, accuracies = zip(*results, strict=True)
        return sum(runs, Run(0)), statistics.mean(accuracies)

    our_run, our_accuracy = summed(ours)
    work = f"`fit --network` and `evaluate`, {name}: {our_accuracy:.1%}"
    if theirs:
        their_run, their_accuracy = summed(theirs)
        print_row(work, our_run, f"the usual script, batches of {batch_size}: {their_accuracy:.1%}", their_run)
    else:
        print(f"| {work} | {our_run} | | | |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=FEW_LABELS, help="folders, relative to CNNPIPE_DATA")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--precision")
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print_header()
        network_fit(
            given.sets, given.seeds, ["--precision", given.precision] * bool(given.precision), not given.no_peer
        )
