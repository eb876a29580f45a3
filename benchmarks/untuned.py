"""Whole jobs on inputs that no setting was chosen on, through the command and through the Python API."""

import shutil
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from sklearn.datasets import load_digits

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import best, cnnpipe, in_process, print_row
from benchmarks.networks import RESNET18
from cnnpipe.estimators import PatchFeatures


def _both_ways(work, stage, source, output, **options):
    """The API goes first and last, so that neither of the times kept includes compiling."""
    arguments = [word for name, value in options.items() for word in (f"--{name}", value)]

    def from_nothing(measure):
        for folder in (Path(output).with_suffix(".work"), output):
            shutil.rmtree(folder, ignore_errors=True)
        return measure()

    def through_python():
        return in_process(lambda: getattr(api, stage)(source, output=output, **options))

    first = from_nothing(through_python)
    command = from_nothing(lambda: cnnpipe(stage, source, *arguments, "-o", output))
    print_row(work, command, "the Python API", min(first, from_nothing(through_python)))


def _photographs(n_images=120, shape=(1200, 1600, 3)):
    for index, (image, label) in enumerate(zip(*inputs.textures(n_images, shape), strict=True)):
        Path(f"photographs/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photographs/{label}/{index}.jpg")
    return "photographs"


def _image_sets():
    digits = load_digits()
    np.savez("digits.npz", images=digits.images, labels=digits.target)
    sets = {"1,797 digits of 8×8": "digits.npz", "120 JPEGs of 1,200×1,600": _photographs()}
    if inputs.DATA.exists():
        sets["150 CIFAR-10 images"] = inputs.DATA / "cifar10-binary-sample"
    return sets


def untuned_fit():
    inputs.clear()
    for name, source in _image_sets().items():
        _both_ways(f"`fit`, {name}", "fit", source, "model.zarr")
        _both_ways("  with ResNet-18", "fit", source, "model.zarr", network=RESNET18)


def untuned_segment():
    """Each generated scene has a stroke of each class along a row."""
    inputs.clear()
    for shape, dtype, n_classes in (((300, 400, 1), "u1", 2), ((3000, 3000, 8), "u2", 6), ((8192, 8192, 3), "u1", 3)):
        bands, _ = inputs.textures(n_classes, (shape[0] // n_classes, *shape[1:]), n_classes)
        scene = bands.reshape(-1, *shape[1:]).astype(dtype) * np.iinfo(dtype).dtype.type(np.iinfo(dtype).max // 255)
        strokes = np.zeros(scene.shape[:2], np.uint8)
        strokes[bands.shape[1] // 2 :: bands.shape[1], 50:350] = np.arange(1, n_classes + 1)[:, None]
        tifffile.imwrite("scene.tif", scene.squeeze(), tile=(512, 512), planarconfig="contig" if shape[2] > 1 else None)
        tifffile.imwrite("strokes.tif", strokes, tile=(512, 512), compression="zlib")
        name = f"{'×'.join(f'{length:,}' for length in shape)}, {n_classes} classes"
        _both_ways(f"`fit`, a scene of {name}", "fit", "scene.tif", "model.zarr", masks="strokes.tif", ignore=0)
        _both_ways("  `segment`", "segment", "scene.tif", "map.tif")


def untuned_estimator():
    inputs.clear()
    learning = {"method": "kmeans", "count": 100, "patch": 5}
    for n_images, shape in ((100, (16, 16, 1)), (30_000, (24, 40, 2)), (200, (400, 300, 3))):
        images, _ = inputs.textures(n_images, shape)

        def stages(images=images):
            inputs.clear()
            return in_process(lambda: api.extract(features=api.learn_features(api.load_images(images), **learning)))

        ours = best(2, lambda images=images: in_process(lambda: PatchFeatures(**learning).fit_transform(images)))
        work = f"`PatchFeatures.fit_transform`, {n_images:,} × {'×'.join(map(str, shape))}"
        print_row(work, ours, "the stages", best(2, stages))
