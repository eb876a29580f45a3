"""Accuracy against time on reduced STL-10, from the raw files to the report: python -m benchmarks.accuracy"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import CNNPIPE, ROOT, Run, cnnpipe, peer, process

SEEDS = range(3)
STL10 = inputs.DATA / "stl10-reduced"


def stages(*commands):
    inputs.clear()
    runs = [cnnpipe(*command) for command in (*commands, ["evaluate", "--json"])]
    return sum(runs, Run(0)), json.loads(runs[-1].output)["accuracy"]


def learned(method, seed, source=(STL10,)):
    return stages(
        ["load-images", *source], ["learn-features", "--method", method, "--seed", seed], ["extract"], ["train"]
    )


def recipe(seed):
    inputs.clear()
    sources = f"TRAIN={STL10 / 'train.npz'}", f"TEST={STL10 / 'test.npz'}"
    run = process("make", "-f", ROOT / "examples/accurate.mk", *sources, "WORK=.", f"SEED={seed}")
    return run, json.loads(Path("report.json").read_text())["accuracy"]


def report(name, *results):
    runs, accuracies = zip(*results, strict=True)
    each = f" ({', '.join(f'{accuracy:.1%}' for accuracy in accuracies)})" * (len(results) > 1)
    print(f"| {name} | {statistics.mean(accuracies):.1%}{each} | {max(runs)} |", flush=True)
    return max(runs).seconds


if not STL10.exists():
    sys.exit("set CNNPIPE_DATA to a folder with stl10-reduced/, mnist/ and STL10Features.mat")
os.environ["PATH"] = f"{Path(CNNPIPE).parent}{os.pathsep}{os.environ['PATH']}"
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    print("| Method | Test accuracy | Time and peak memory |\n| --- | --- | --- |")
    report("softmax on raw pixels", stages(["load-images", STL10], ["train", "images.zarr"]))
    features = ["load-features", inputs.DATA / "STL10Features.mat"]
    report("the exercise's features", stages(["load-images", STL10], features, ["extract"], ["train"]))
    for method in ("random", "patches", "autoencoder", "kmeans"):
        report(f"one layer, `--method {method}`", *(learned(method, seed) for seed in SEEDS))
    seconds = report("`examples/accurate.mk`", *map(recipe, SEEDS))
    cnnpipe("load-images", STL10)
    cnn = peer("small_cnn", seconds)
    report("a small CNN in PyTorch", (cnn, float(cnn.output)))
    report("MNIST, `--method kmeans`", learned("kmeans", 0, (inputs.DATA / "mnist", "--holdout", 0.2)))
