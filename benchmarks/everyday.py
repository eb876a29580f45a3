"""Loading files, and how soon small commands answer."""

import sys
from pathlib import Path

from PIL import Image

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import best, cnnpipe, peer, print_row, process


def jpegs():
    inputs.clear()
    for index, (image, label) in enumerate(zip(*inputs.textures(50_000, (32, 32, 3), 10), strict=True)):
        Path(f"jpegs/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"jpegs/{label}/{index}.jpg")
    ours = best(3, lambda: cnnpipe("load-images", "jpegs", output="images.zarr"))
    print_row("`load-images`, 50,000 JPEGs of 32×32", ours, "a Pillow loop", best(3, lambda: peer("pillow_loop")))


def start_up():
    inputs.exercise()
    api.extract()
    api.train()
    Image.fromarray(inputs.textures(1, (64, 64, 3))[0][0]).save("one.png")
    for command, module in ((["--help"], "click"), (["predict", "one.png"], "zarr"), (["info", "pooled.zarr"], "zarr")):
        ours = best(10, lambda command=command: cnnpipe(*command))
        importing = best(10, lambda module=module: process(sys.executable, "-c", f"import {module}"))
        print_row(f"`cnnpipe {' '.join(command)}`", ours, f"`import {module}`", importing)
