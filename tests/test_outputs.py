"""An output replaces no source, and stays within its memory."""

import csv
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from cnnpipe.store.destination import plain_file
from tests.helpers import (
    attributes,
    load_array,
    names,
    noise,
    peak_memory,
    read,
    refused,
    save_class_folders,
    save_picture,
    stripes,
)
from tests.scene_helpers import landscape


def survives(path, command, *arguments, **options):
    before = Path(path).read_bytes()
    with pytest.raises(cnnpipe.CnnpipeError, match=r"is (a source|an input) of"):
        command(*arguments, output=path, **options)
    return Path(path).read_bytes() == before


def test_a_manifest_a_label_table_and_listed_images_survive(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    paths = save_class_folders("photos", *stripes(9))
    for table in ("manifest.csv", "labels.csv"):
        Path(table).write_text("path,label\n" + "".join(f"{path},{Path(path).parent.name}\n" for path in paths))
    cnnpipe.load_images("manifest.csv", output="work/images.zarr")
    cnnpipe.pool("work/images.zarr", grid=4, output="work/middle.zarr")
    cnnpipe.pool("work/middle.zarr", grid=2)
    cnnpipe.train(labels="labels.csv")
    shutil.rmtree("work")
    monkeypatch.chdir("..")
    Path("project").rename("moved")
    Path("link.png").symlink_to(Path("moved", paths[0]))

    for table in ("moved/manifest.csv", "moved/labels.csv"):
        assert survives(table, cnnpipe.predict, "moved/photos", model="moved/model.zarr")
    assert survives("moved/manifest.csv", cnnpipe.export, "moved/pooled.zarr")
    assert survives(f"moved/{paths[4]}", cnnpipe.show, "moved/model.zarr")
    assert survives("link.png", cnnpipe.show, "moved/pooled.zarr")
    for _ in range(2):
        cnnpipe.show("moved/pooled.zarr", output="moved/photos/sheet.png")
        cnnpipe.predict("moved/photos/0", model="moved/model.zarr", output="moved/photos/predictions.csv")


def test_arrays_found_in_a_folder_survive():
    for folder, arrays in {
        "data": {"x_train": noise(6, 8, 8, 3), "y_train": np.arange(6) % 2},
        "bank": {"W": np.random.default_rng(0).normal(size=(2, 3, 3, 3)), "b": np.zeros(2)},
    }.items():
        Path(folder).mkdir()
        for name, values in arrays.items():
            np.save(f"{folder}/{name}.npy", values)
    cnnpipe.load_images("data")
    cnnpipe.load_features("bank")
    assert survives("data/y_train.npy", cnnpipe.export, "images.zarr")
    assert survives("bank/W.npy", cnnpipe.export, "features.zarr")


def test_hidden_files_do_not_block_a_rerun():
    load_array(noise(4, 8, 8, 3))
    for name in ("._zarr.json", "data/.directory", "Thumbs.db", ".ipynb_checkpoints/zarr-checkpoint.json"):
        Path("images.zarr", name).parent.mkdir(exist_ok=True)
        Path("images.zarr", name).write_text("dropped")
    load_array(noise(6, 8, 8, 3))
    assert len(read("images.zarr")) == 6
    Path("images.zarr/.git").mkdir()
    Path("images.zarr/.git/HEAD").write_text("mine")
    with pytest.raises(cnnpipe.CnnpipeError, match="would be lost"):
        load_array(noise(4, 8, 8, 3))


def test_a_large_image_is_exported_as_csv_in_little_memory():
    image = np.random.default_rng(0).random((1, 800, 1000, 1), np.float32)
    load_array(image, labels=['a, "b"\nc'])
    assert peak_memory("export", "images.zarr", "-o", "image.csv") < 100 * 2**20
    with Path("image.csv").open(newline="") as file:
        header, row = csv.reader(file)
    assert (header[-1], len(header)) == ("r799_c999_f0", len(row))
    np.testing.assert_array_equal(np.array(row[3:], np.float32), image.ravel())


@pytest.mark.parametrize("loss", ["softmax", "ridge"])
def test_the_least_memory_that_is_named_is_enough_for_a_thousand_classes(loss):
    """One float64 score for each image and class would take 96 MB."""
    rng, labels = np.random.default_rng(0), np.arange(12_000) % 1000
    rows = rng.normal(size=(1000, 16))[labels] + rng.normal(0, 0.1, (12_000, 16))
    load_array(rows[:, None, None], "pooled.zarr", labels=labels)
    commands = [["train", "--loss", loss, "--decay", 0.01, "--max-iter", 5, "--calibrate"]]
    for command in commands + [["evaluate", "--split", "train"]] * (loss == "softmax"):
        least = int(re.search(r"--memory (\d+)M", refused(*command, "--memory", "10M"))[1])
        assert peak_memory(*command, "--memory", f"{least}M") < least * 2**20 < 320 * 2**20
    if loss == "softmax":
        expected = rows @ read("model.zarr", "weights").T + read("model.zarr", "intercept")
        np.testing.assert_allclose(read("evaluation.zarr", "score"), expected, atol=1e-9)
        assert attributes("evaluation.zarr")["report"]["accuracy"] == np.mean(expected.argmax(axis=1) == labels)


def test_scenes_and_whatever_came_with_them_survive():
    for name in ("a", "b"):
        image, truth = landscape(20, 60)
        save_picture(f"scenes/{name}.png", image if name == "a" else image[::-1])
        save_picture(f"truth/{name}.png", truth if name == "a" else truth[::-1])
    Path("list.csv").write_text("path,mask\nscenes/a.png,truth/a.png\n")
    cnnpipe.train(cnnpipe.load_images("list.csv"), decay=0.1)
    assert survives("list.csv", cnnpipe.export, "images.zarr")
    assert survives("truth/a.png", cnnpipe.segment, image)
    cnnpipe.evaluate(data="scenes/b.png", masks="truth/b.png")
    assert survives("truth/b.png", cnnpipe.show, "evaluation.zarr")
    with pytest.raises(cnnpipe.CnnpipeError, match="there are 2 scenes"):
        cnnpipe.segment("scenes", output="scenes/b.png")
    for _ in range(2):  # The second run takes no map for a scene.
        cnnpipe.segment("scenes", output="scenes")
    assert sorted(path.name for path in Path("scenes").iterdir()) == ["a.png", "a.tif", "b.png", "b.tif"]


def test_a_rerun_clears_the_file_that_a_killed_run_was_writing():
    load_array(noise(4, 8, 8, 3))
    if not (child := os.fork()):
        with plain_file(Path("rows.csv"), [], 0) as temporary:
            temporary.write_text("half")
            os._exit(1)
    os.waitpid(child, 0)
    assert len(names()) == 2
    with plain_file(Path("rows.csv"), [], 0) as alive:
        alive.write_text("whole")
        cnnpipe.export("images.zarr", output="rows.csv")
    assert (names(), Path("rows.csv").read_text()) == (["images.zarr", "rows.csv"], "whole")
