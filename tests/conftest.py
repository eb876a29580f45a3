import contextlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from tests.helpers import load_filters, stripes

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# Without bytecode, each of hundreds of commands would compile its modules again.
for inherited in ("MAKEFLAGS", "MAKELEVEL", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(inherited, None)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def finished_pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    with contextlib.chdir(folder):
        for name, n_images, seed in (("train", 45, 0), ("test", 30, 1)):
            images, labels = stripes(n_images, seed=seed)
            np.savez(name, images=images, labels=labels, class_names=["ant", "bee", "cow"])
        cnnpipe.load_images(train="train.npz", test="test.npz")
        load_filters(20, (4, 4), 3)
        cnnpipe.convolve(batch=8)
        cnnpipe.pool(op="max")
        cnnpipe.train()
        cnnpipe.evaluate()
    return folder


@pytest.fixture
def pipeline(finished_pipeline, in_empty_folder):
    """One artifact from each stage, under its default name."""
    shutil.copytree(finished_pipeline, ".", dirs_exist_ok=True)
