"""Accuracy against time, from the raw files to the report: python -m benchmarks.accuracy [fit|stl10] [SEED...]"""

import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage

from benchmarks import inputs
from benchmarks.measuring import ROOT, Run, cnnpipe, peer

STL10 = inputs.DATA / "stl10-reduced"
FEW_LABELS = "eurosat", "eurosat-13-bands", "histology", "flowers"


def stages(*commands):
    """The run and its test score."""
    inputs.clear()
    runs = [cnnpipe(*command) for command in (*commands, ["evaluate", "--json"])]
    scores = json.loads(runs[-1].output)
    return sum(runs, Run(0)), scores.get("accuracy", scores.get("r2"))


def report(name, results, remark=""):
    runs, scores = zip(*results, strict=True)
    each = f" ({', '.join(f'{score:.1%}' for score in scores)})" * (len(results) > 1)
    print(f"| {name} | {statistics.mean(scores):.1%}{each} | {max(runs)} | {remark} |", flush=True)
    return statistics.mean(scores), max(runs).seconds


def rough_tiles(path):
    """13 bands of noise, each tile blurred by its own amount. The target is the inverse of that."""
    rng = np.random.default_rng(0)
    roughness = rng.uniform(0.3, 1.5, 400)
    tiles = [scipy.ndimage.gaussian_filter(rng.normal(size=(32, 32, 13)), (1 / r, 1 / r, 0)) for r in roughness]
    np.savez(path, images=(5000 + 900 * np.array(tiles)).astype(np.uint16), targets=roughness)
    return path


def fitted(name, source, seeds):
    results = [stages(["fit", *source, "--seed", seed]) for seed in seeds]
    choice = Path("model.work/stack.toml").read_text().splitlines()[0].partition("chose: ")[2].rstrip(".")
    baseline = stages(
        ["load-images", *source, "--size", 64],
        ["pool", "images.zarr", "--op", "statistics", "--grid", 1],
        ["train", "--loss", "ridge"],
    )
    return report(name, results, f"{choice}; band statistics alone: {baseline[1]:.1%}")[0]


def fit(seeds):
    scores = [fitted(name, [inputs.DATA / "few-labels" / name], seeds) for name in FEW_LABELS]
    print(f"| The mean of those four | {statistics.mean(scores):.1%} | | |", flush=True)
    fitted("reduced STL-10", [STL10], seeds)
    fitted("MNIST, a fifth held out", [inputs.DATA / "mnist", "--holdout", 0.2], seeds)
    with tempfile.TemporaryDirectory() as elsewhere:
        fitted("13-band noise tiles (R²)", [rough_tiles(Path(elsewhere, "tiles.npz")), "--holdout", 0.25], seeds)


def stl10(seeds):
    loading = ["load-images", STL10]
    report("softmax on raw pixels", [stages(loading, ["train", "images.zarr"])])
    features = ["load-features", inputs.DATA / "STL10Features.mat"]
    report("the exercise's features", [stages(loading, features, ["extract"], ["train"])])
    for method in ("random", "patches", "autoencoder", "kmeans"):
        learning = [["learn-features", "--method", method, "--seed", seed] for seed in seeds]
        report(
            f"one layer, `--method {method}`", [stages(loading, learn, ["extract"], ["train"]) for learn in learning]
        )
    stack = "fit", STL10, "--flip", "--stack", ROOT / "examples/accurate.toml"
    _, seconds = report("`examples/accurate.toml`", [stages([*stack, "--seed", seed]) for seed in seeds])
    cnnpipe(*loading)
    cnn = peer("small_cnn", seconds)
    report("a small CNN in PyTorch", [(cnn, float(cnn.output))])


if not STL10.exists():
    sys.exit("set CNNPIPE_DATA to a folder with few-labels/, stl10-reduced/, mnist/ and STL10Features.mat")
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    print("| Data or method | Test score | Time and peak memory | Remark |\n| --- | --- | --- | --- |")
    for table in [table for table in (fit, stl10) if table.__name__ in sys.argv] or (fit, stl10):
        table([int(word) for word in sys.argv if word.isdecimal()] or range(3))
