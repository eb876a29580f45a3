"""What always holds for artifacts: nothing is lost, and damage is an error."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import xarray

import cnnpipe
from cnnpipe.core.steps.convolution import ConvolutionLayer
from tests.helpers import attributes, chunk_files, load_array, load_filters, names, noise, read, refused, run

pytestmark = pytest.mark.usefixtures("pipeline")

DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "flipped": lambda path: path.write_bytes(bytes([(content := path.read_bytes())[0] ^ 4]) + content[1:]),
}
STAGES = {
    "convolve": lambda: cnnpipe.convolve(output="new.zarr"),
    "pool": lambda: cnnpipe.pool(output="new.zarr"),
    "extract": lambda: cnnpipe.extract(output="new.zarr"),
    "learn": lambda: cnnpipe.learn_features(method="random", output="new.zarr"),
    "train": lambda: cnnpipe.train(output="new.zarr"),
    "evaluate": lambda: cnnpipe.evaluate(output="new.zarr"),
    "predict": lambda: cnnpipe.predict("test.npz", output="new.csv"),
}
READERS = {
    "images.zarr/data/c.0.0.0.0": "convolve extract learn .npy .png",
    "images.zarr/label/c.0": "convolve extract .csv .png",
    "features.zarr/filters/c.0.0.0.0": "convolve extract .npy .png",
    "convolved.zarr/data/c.0.0.0.1": "pool .npy .png",
    "pooled.zarr/data/c.0.0.0.2": "train evaluate .csv .mat .png",
    "pooled.zarr/split/c.0": "train evaluate .csv",
    "model.zarr/weights/c.0.0": "evaluate predict .npy .png",
    "evaluation.zarr/prediction/c.0": ".csv .png",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("chunk", READERS)
def test_a_damaged_chunk_is_named_by_every_reader(chunk, damage):
    artifact, before = chunk.partition("/")[0], names()
    DAMAGE[damage](Path(chunk))
    assert chunk in refused("verify", artifact)
    for reader in READERS[chunk].split():
        write = cnnpipe.show if reader == ".png" else cnnpipe.export
        with pytest.raises(cnnpipe.CnnpipeError, match=chunk):
            STAGES[reader]() if reader in STAGES else write(artifact, output=f"new{reader}")
    assert names() == before


def test_a_whole_chunk_in_the_wrong_place_is_damage():
    shutil.copy("convolved.zarr/data/c.0.0.0.0", "convolved.zarr/data/c.0.0.0.1")
    assert "c.0.0.0.1" in refused("pool")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("data/zarr.json", "0.0039", "0.0049"), ("zarr.json", '"crop"', '"pad"'), ("zarr.json", "{", "[")],
)
def test_altered_metadata_is_named(file, old, new):
    path = Path("images.zarr", file)
    path.write_text(path.read_text().replace(old, new, 1))
    assert str(path) in refused("extract")


def test_a_rerun_mends_damage_and_refreshes_the_date():
    whole = chunk_files("convolved.zarr")
    DAMAGE["flipped"](Path("convolved.zarr/data/c.0.0.0.2"))
    for message in ("Writing", "up to date"):
        os.utime("convolved.zarr", (0, 0))
        assert message in run("convolve", "--batch", 8).stderr
        assert chunk_files("convolved.zarr") == whole
        assert Path("convolved.zarr").stat().st_mtime > time.time() - 3600


@pytest.mark.parametrize("name", ["-", "report.json"])
def test_an_output_named_like_a_file_is_refused(name):
    assert "writes a Zarr folder" in refused("evaluate", "-o", name)


def test_only_an_artifact_of_the_same_stage_is_replaced():
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("mine")
    assert "not a cnnpipe artifact" in refused("pool", "-o", "notes")
    assert "not a cnnpipe artifact" in refused("pool", "-o", "notes/a.txt")
    assert "made by train" in refused("pool", "-o", "model.zarr")
    assert "is an input" in refused("pool", "pooled.zarr")
    assert "inside" in refused("pool", "-o", "images.zarr/data/new")
    Path("pooled.zarr/notes.txt").write_text("mine")
    assert "notes.txt" in refused("extract")
    Path("pooled.zarr/notes.txt").unlink()
    before = names()
    run("extract", "--grid", 2)
    assert read("pooled.zarr").shape == (75, 2, 2, 20)
    assert names() == before


def test_an_output_that_is_a_link_stays_one():
    Path("scratch").mkdir()
    Path("pooled.zarr").rename("scratch/pooled.zarr")
    Path("pooled.zarr").symlink_to("scratch/pooled.zarr")
    run("pool", "--grid", 2)
    assert Path("pooled.zarr").is_symlink()
    assert cnnpipe.verify("scratch/pooled.zarr")["values"] == 1000


def test_inputs_are_never_written_to():
    def dates():
        return {path: path.stat().st_mtime_ns for path in Path().glob("*.zarr/**/*") if path.parts[0] != "new.zarr"}

    before = dates()
    for name in ("convolve", "pool", "extract", "learn", "train", "evaluate"):
        shutil.rmtree("new.zarr", ignore_errors=True)
        STAGES[name]()
    assert dates() == before


def test_damage_upstream_does_not_stop_a_later_stage():
    root = Path("convolved.zarr/zarr.json")
    root.write_text(root.read_text().replace('"path"', '"pa"'))
    assert run("train").stdout == "model.zarr\n"


def test_a_changed_input_upstream_is_reported():
    load_filters(20, (4, 4), 3, seed=1)
    assert "is out of date: features.zarr has changed" in run("train").stderr
    assert cnnpipe.info("pooled.zarr")["out_of_date"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_input_replaced_during_a_stage(monkeypatch, moment):
    compute, earlier, listed = ConvolutionLayer.compute, chunk_files("pooled.zarr"), names()

    def replacing(*arguments):
        values = compute(*arguments) if moment == "after" else None
        load_array(noise(75, 16, 16, 3))
        return compute(*arguments) if moment == "before" else values

    monkeypatch.setattr(ConvolutionLayer, "compute", replacing)
    with pytest.raises(cnnpipe.CnnpipeError, match=r"images\.zarr was replaced"):
        cnnpipe.extract()
    assert chunk_files("pooled.zarr") == earlier
    assert names() == listed


def test_the_two_hashes():
    cnnpipe.extract(load_array(noise(3, 16, 16, 3), "other.zarr"), op="max", output="a.zarr")
    cnnpipe.extract(op="max", dtype="float64", output="b.zarr")
    cnnpipe.extract(op="max", output="c.zarr")
    found = [attributes(path) for path in ("a.zarr", "b.zarr", "c.zarr", "pooled.zarr")]
    assert len({root["recipe_hash"] for root in found}) == 1
    assert len({root["content_hash"] for root in found[:3]}) == 3


def test_xarray_opens_every_kind():
    opened = {
        path.stem: xarray.open_zarr(path, consolidated=False, chunks=None).load() for path in Path().glob("*.zarr")
    }
    assert opened["pooled"]["data"].dims == ("image", "row", "column", "channel")
    assert opened["features"]["filters"].dims == ("feature", "row", "column", "channel")
    assert opened["model"]["weights"].dims == ("class", "input")
    assert opened["evaluation"]["confusion"].sum() == 30
    np.testing.assert_allclose(opened["images"]["data"], read("images.zarr") / 255)
