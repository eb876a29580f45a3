"""Runs the real command, makes small inputs, and reads results with plain zarr."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

import cnnpipe
from tests.forked import run_forked

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("CNNPIPE_DATA", ROOT.parent / "shared" / "data"))
_TIMEOUT = 280
_MAY_SKIP = not DATA.exists() and not os.environ.get("CI")  # In CI, such tests run and fail.
needs_data = pytest.mark.skipif(_MAY_SKIP, reason="the real data sets are absent; set CNNPIPE_DATA")


def start(*arguments, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(["cnnpipe", *map(str, arguments)], **pipes | settings)


def _checked(done, code):
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def shell(*command, code=0, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=_TIMEOUT, **settings)
    return _checked(done, code)


def run(*arguments, code=0, **settings):
    """Any of `subprocess.run`'s settings make it start afresh, as `start` and the examples always do."""
    if settings:
        return shell("cnnpipe", *arguments, code=code, **settings)
    return _checked(run_at_once([arguments])[0], code)


def run_at_once(commands):
    return run_forked([["cnnpipe", *map(str, arguments)] for arguments in commands], _TIMEOUT)


def refused(*arguments, **settings):
    """The one error message of a command that must fail and leave nothing behind."""
    before = sorted(Path().iterdir())
    done = run(*arguments, code=1, **settings)
    assert done.stdout == ""
    assert done.stderr.count("Error:") == 1
    assert sorted(Path().iterdir()) == before
    return done.stderr[done.stderr.index("Error:") :]


def peak_memory(*arguments):
    """In bytes. A small process starts the command, since a child's peak counts its parent's."""
    launcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    return 1024 * int(shell(sys.executable, "-c", launcher, "cnnpipe", *arguments).stdout.split()[-1])


def read(artifact, name="data"):
    return zarr.open_array(Path(artifact, name), mode="r")[:]


def column(artifact, name):
    return read(artifact, name).tolist()


def attributes(artifact):
    return dict(zarr.open_group(artifact, mode="r").attrs)


def chunk_files(artifact):
    return {str(path.relative_to(artifact)): path.read_bytes() for path in Path(artifact).rglob("c.*")}


def names():
    return sorted(path.name for path in Path().iterdir())


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def stripes(n_images, side=16, n_classes=3, seed=0):
    """Noisy colour gratings, at one angle a class."""
    rng, labels = np.random.default_rng(seed), np.arange(n_images) % n_classes
    y, x = np.indices((side, side))
    angles, phases = (np.pi * labels / n_classes)[:, None, None], rng.uniform(0, 7, (n_images, 1, 1))
    waves = np.sin(x * np.cos(angles) + y * np.sin(angles) + phases)[..., None]
    return (128 + 70 * waves + rng.normal(0, 35, (n_images, side, side, 3))).clip(0, 255).astype(np.uint8), labels


def load_array(images, output="images.zarr", **columns):
    """Training images, unless a `split` column says otherwise."""
    columns = columns or {"labels": np.arange(len(images)) % 2}
    np.savez("array.npz", images=images, **columns)
    cnnpipe.load_images("array.npz", layout="nhwc", output=output)
    Path("array.npz").unlink()
    return output


def load_filters(count, patch, n_channels, output="features.zarr", seed=0):
    rng = np.random.default_rng(seed)
    filters = rng.normal(size=(count, *patch, n_channels)) * 3 / np.sqrt(patch[0] * patch[1] * n_channels)
    bias = rng.normal(size=count) - 0.5 * filters.sum(axis=(1, 2, 3))
    np.savez("filters.npz", W=filters, b=bias)
    cnnpipe.load_features("filters.npz", output=output)
    Path("filters.npz").unlink()
    return filters, bias


def save_picture(path, pixels, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **settings)


def save_class_folders(root, images, labels):
    paths = [f"{root}/{label}/{index}.png" for index, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        save_picture(path, image)
    return paths
