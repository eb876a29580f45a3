"""Every example, and the commands of the tutorial, as a user would run them."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image

import cnnpipe
from tests.helpers import ROOT, chunk_files, column, noise, run, save_class_folders, save_picture, shell, stripes

EXAMPLES = ROOT / "examples"


def code_blocks(page, language):
    return "".join(
        re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    )


def test_the_demo():
    accuracy = re.search(r"Accuracy +([\d.]+)%", shell("make", "-f", EXAMPLES / "demo.mk").stdout)[1]
    assert float(accuracy) > 96
    assert len(list(Path("work/demo").glob("*.png"))) == 10
    truth, found = (np.array(Image.open(f"work/demo/{name}")) for name in ("truth.png", "map.tif"))
    assert np.mean(found[truth > 0] == truth[truth > 0]) > 0.85


def test_the_exercise_makefile_survives_a_kill_and_then_does_nothing():
    for split, seed in (("Train", 0), ("Test", 1)):
        images, labels = stripes(24, side=64, seed=seed)
        variables = {"Images": images.transpose(1, 2, 3, 0) / 255, "Labels": labels[:, None] + 1}
        scipy.io.savemat(f"stl{split}Subset.mat", {split.lower() + name: value for name, value in variables.items()})
    scipy.io.savemat("STL10Features.mat", {"W": np.random.default_rng(0).normal(size=(200, 192)), "b": np.zeros(200)})
    make = "make", "-f", str(EXAMPLES / "exercise.mk")
    with subprocess.Popen(make, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not list(Path().glob("convolved.zarr.partial-*/data/c.*")):
            time.sleep(0.001)
        os.killpg(first.pid, signal.SIGKILL)
    assert not Path("pooled.zarr").exists()
    assert "Accuracy" in shell(*make).stdout
    assert "up to date" in shell(*make).stdout
    assert chunk_files(cnnpipe.convolve(output="undisturbed.zarr")) == chunk_files("convolved.zarr")
    run("verify", "pooled.zarr")


def test_the_stl10_download_is_checked():
    Path("stl10_binary").mkdir()
    for seed, split in enumerate(("train", "test")):
        noise(8, 3, 96, 96, seed=seed).tofile(f"stl10_binary/{split}_X.bin")
        np.uint8([1, 2, 3, 4] * 2).tofile(f"stl10_binary/{split}_y.bin")
    Path("stl10_binary/class_names.txt").write_text("airplane\ncar\ncat\ndog\n")
    with tarfile.open(archive := Path("stl10.tar.gz"), "w:gz") as file:
        file.add("stl10_binary")
    np.savez("features.npz", W=np.random.default_rng(0).normal(size=(4, 192)), b=np.zeros(4))
    make = "make", "-f", EXAMPLES / "stl10.mk", f"URL={archive.resolve().as_uri()}", "FEATURES=features.npz"
    assert "wrong MD5" in shell(*make, code=2).stderr
    assert "Accuracy" in shell(*make, f"MD5={hashlib.md5(archive.read_bytes()).hexdigest()}").stdout


def test_pooling_tolerates_shifts():
    _, unpooled, *pooled = shell(sys.executable, EXAMPLES / "shifted_digits.py", "work").stdout.splitlines()
    assert max(float(row.split()[-1][:-1]) for row in pooled) > float(unpooled.split()[-1][:-1]) + 20


def test_a_numeric_target_from_satellite_tiles():
    assert float(shell(sys.executable, EXAMPLES / "satellite_yield.py", "work").stdout.split()[1][:-1]) > 0.9


def test_rare_defects_and_a_makefile_that_notices_new_files():
    make = "make", "-f", EXAMPLES / "defects/Makefile"
    shell(*make)
    assert json.loads(Path("report.json").read_text())["balanced_accuracy"] > 0.95
    assert "cnnpipe" not in shell(*make).stdout
    save_picture("parts/good/new part.png", noise(96, 96))
    os.utime("parts/good/new part.png", (0, 0))
    shell(*make, "images.zarr")
    assert "parts/good/new part.png" in column("images.zarr", "id")


def test_the_accurate_recipe():
    for name, seed in (("my train", 0), ("my test", 1)):
        save_class_folders(name, *stripes(12, 32, n_classes=2, seed=seed))
    shell("make", "-f", EXAMPLES / "accurate.mk", "TRAIN=my train", "TEST=my test", "WORK=out", "SAMPLES=2000")
    assert json.loads(Path("out/report.json").read_text())["accuracy"] == 1
    predicted = [row.prediction for row in cnnpipe.predict("my test", model="out/model.zarr")]
    assert predicted == column("out/evaluation.zarr", "prediction")
    for path in Path("out").glob("*.zarr"):
        assert "inputs_gone" not in cnnpipe.verify(path, samples=20)


def test_the_tutorial_and_the_python_pages():
    images, labels = stripes(40, side=22, n_classes=2)
    save_class_folders("photos", images[:, :20], np.array(["birch", "oak"])[labels])
    save_picture("new/leaf.jpg", images[0])
    Path("fixes.csv").write_text("path,label\nphotos/oak/1.png,birch\n")
    shell("bash", "-eo", "pipefail", "-c", code_blocks("tutorial.md", "sh"))
    assert Path("predictions.csv").read_text().splitlines()[1].startswith("new/leaf.jpg,birch,")
    assert "birch" in shell(sys.executable, "-c", code_blocks("format.md", "python")).stdout
    assert "new/leaf.jpg birch" in shell(sys.executable, "-c", code_blocks("python.md", "python")).stdout


def test_the_page_on_scenes():
    shell(sys.executable, EXAMPLES / "draw_scene.py", ".")
    printed = shell("bash", "-eo", "pipefail", "-c", code_blocks("scenes.md", "sh")).stdout
    assert float(re.search(r"Mean IoU +([\d.]+)%", printed)[1]) > 75
    assert shell(sys.executable, "-c", code_blocks("scenes.md", "python")).stdout == "(480, 640) [1 2 3 4]\n"
