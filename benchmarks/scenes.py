"""A class for every pixel: accuracy and speed beside a random forest and ONNX Runtime, and a scene of a gigapixel."""

import json
import runpy
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import CNNPIPE, ROOT, Run, best, cnnpipe, in_process, peer, print_row

SETS = ("blood-cells", "retina", "aerial")
SIDE, HUGE_SIDE = 2048, 32_768
# 1 m pixels in UTM zone 33N.
PLACE = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0))]
PLACE += [(34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633))]


def pairs_in(folder):
    images, masks = (sorted((folder / kind).iterdir()) for kind in ("images", "masks"))
    return [tuple(np.asarray(Image.open(path)) for path in pair) for pair in zip(images, masks, strict=True)]


def mean_iou(segment, folder):
    """Over all the labelled pixels of a folder's scenes together."""
    pixels = [(mask[mask > 0], segment(image)[mask > 0]) for image, mask in pairs_in(folder)]
    truth, found = map(np.concatenate, zip(*pixels, strict=True))
    return np.mean(
        [np.sum((truth == c) & (found == c)) / np.sum((truth == c) | (found == c)) for c in np.unique(truth)]
    )


def scribbles():
    """Segmenting is timed on an array, without start-up."""
    for folder in (inputs.DATA / "scribbles" / name for name in SETS if inputs.DATA.exists()):
        inputs.clear()
        fitting = cnnpipe("fit", folder / "train", "--ignore", 0)
        image = pairs_in(folder / "test")[0][0]
        scene = np.pad(image, [(0, SIDE - image.shape[0]), (0, SIDE - image.shape[1]), (0, 0)], "wrap")
        Image.fromarray(scene).save("scene.tif")
        score = mean_iou(api.segment, folder / "test")
        ours = best(3, lambda scene=scene: in_process(lambda: api.segment(scene)))
        their_score, training, segmenting = json.loads(peer("forest", folder, "scene.tif").output)
        print_row(
            f"`fit` on {folder.name}: mean IoU {score:.1%}", fitting, f"the forest: {their_score:.1%}", Run(training)
        )
        work = f"`segment` {SIDE}×{SIDE} with that model"
        print_row(work, ours, "the forest", Run(segmenting))
        print_row(work, ours, "ONNX Runtime, tuned", Run(float(peer("onnx_segmenter", "scene.tif").output)))


def save_scene(path, picture, side):
    """A picture repeated, as a tiled GeoTIFF. Each distinct tile is compressed once."""
    from imagecodecs import zlib_encode

    encoded = [
        [zlib_encode(np.ascontiguousarray(tile), 1) for tile in np.hsplit(row, 2)] for row in np.vsplit(picture, 2)
    ]
    tiles = (encoded[row % 2][column % 2] for row, column in np.ndindex(side // 512, side // 512))
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (512, 512), "compression": "zlib", "bigtiff": True}
    tifffile.imwrite(path, tiles, photometric="rgb", extratags=PLACE, **layout)


def huge_scene():
    """It is killed part of the way, and resumed. A scene of a sixteenth the size shows how time grows."""
    import rasterio

    inputs.clear()
    assert shutil.disk_usage(".").free > 6e9, "this needs 6 GB of disk"
    picture, _, strokes = runpy.run_path(str(ROOT / "examples/draw_scene.py"))["draw"](1024, 1024)
    api.fit(picture, masks=strokes, ignore=0)
    save_scene("part.tif", picture, HUGE_SIDE // 4)
    save_scene("huge.tif", picture, HUGE_SIDE)
    api.segment(picture)  # The kernels are compiled once for each machine.
    part = cnnpipe("segment", "part.tif", "-o", "part-map.tif")

    start = time.perf_counter()
    with subprocess.Popen([CNNPIPE, "-q", "segment", "huge.tif"]) as first:
        time.sleep(4 * part.seconds)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    n_kept = len(list(Path().glob("map.tif.blocks.partial-*/data/c.*")))
    both = Run(time.perf_counter() - start) + cnnpipe("segment", "huge.tif")

    with rasterio.open("huge.tif") as scene, rasterio.open("map.tif") as found, rasterio.open("part-map.tif") as small:
        assert (found.crs, found.transform, found.shape) == (scene.crs, scene.transform, scene.shape)
        last, same = (
            file.read(1, window=((side - 2048, side),) * 2) for file in (found, small) for side in file.shape[:1]
        )
        assert np.array_equal(last, same)
    work = f"`segment` {HUGE_SIDE:,}×{HUGE_SIDE:,}, killed after {n_kept} blocks and resumed"
    print_row(work, both, "16 times a sixteenth of it", Run(16 * part.seconds, part.megabytes))
