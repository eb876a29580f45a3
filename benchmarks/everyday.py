"""Loading files, and how soon small commands answer."""

import shutil
import sys
from pathlib import Path

from PIL import Image

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import best, cnnpipe, in_process, peer, print_row, process
from cnnpipe.estimators import PatchFeatures


def jpegs():
    inputs.clear()
    for index, (image, label) in enumerate(zip(*inputs.textures(50_000, (32, 32, 3), 10), strict=True)):
        Path(f"jpegs/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"jpegs/{label}/{index}.jpg")
    ours = best(3, lambda: cnnpipe("load-images", "jpegs", output="images.zarr"))
    print_row("`load-images`, 50,000 JPEGs of 32×32", ours, "a Pillow loop", best(3, lambda: peer("pillow_loop")))


def replay(n_images=10_000):
    """A `fit` model on files, and the estimator on an array, beside the stages that give the same values."""
    inputs.clear()
    images, labels = inputs.textures(n_images, (32, 32, 3))
    api.fit(images[:200], labels=labels[:200])
    Path("new").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"new/{index}.png")
    ours = cnnpipe("predict", "new", "-o", "predictions.csv")
    staged = process(sys.executable, "-m", "benchmarks.peers.stages", "new")
    print_row(f"`predict`, {n_images:,} files with a `fit` model", ours, "the stages, in one process", staged)

    learning = {"method": "kmeans", "count": 200, "patch": 6}
    estimator = PatchFeatures(**learning).fit(images[:200])
    api.learn_features(api.load_images(images[:200]), **learning)

    def stages():
        shutil.rmtree("pooled.zarr", ignore_errors=True)
        return in_process(lambda: api.extract(api.load_images(images)))

    ours = best(3, lambda: in_process(lambda: estimator.transform(images)))
    print_row(f"`PatchFeatures.transform`, {n_images:,} images", ours, "`load_images` and `extract`", best(3, stages))


def start_up():
    inputs.exercise()
    api.extract()
    api.train()
    Image.fromarray(inputs.textures(1, (64, 64, 3))[0][0]).save("one.png")
    for command, module in ((["--help"], "click"), (["predict", "one.png"], "zarr"), (["info", "pooled.zarr"], "zarr")):
        ours = best(10, lambda command=command: cnnpipe(*command))
        importing = best(10, lambda module=module: process(sys.executable, "-c", f"import {module}"))
        print_row(f"`cnnpipe {' '.join(command)}`", ours, f"`import {module}`", importing)
