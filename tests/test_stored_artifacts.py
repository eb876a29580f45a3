"""Artifacts that earlier releases wrote, from generated images. Never regenerate them: add a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from cnnpipe.store.metadata import FORMAT_VERSION
from tests.helpers import column, read, refused

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_kind_still_opens_and_works(version):
    shutil.copytree(STORED / f"format-{version}", ".", dirs_exist_ok=True)
    kinds = set()
    for path in Path().glob("*.zarr"):
        kinds.add(cnnpipe.info(path)["kind"])
        assert "inputs_gone" not in cnnpipe.verify(path, samples=50)
    assert kinds == {"maps", "features", "model", "evaluation"}

    np.save("raw.npy", read("images.zarr")[read("images.zarr", "split") == "test"])
    assert [row.prediction for row in cnnpipe.predict("raw.npy", layout="nhwc")] == column(
        "evaluation.zarr", "prediction"
    )
    extracted = cnnpipe.extract(grid=2, output="extracted.zarr")
    np.testing.assert_allclose(read(extracted), read("pooled.zarr"), atol=1e-5)
    assert cnnpipe.evaluate(data=extracted, output="new.zarr")["confusion"] == column("evaluation.zarr", "confusion")


def test_a_newer_format_is_refused_by_name(pipeline):
    root = json.loads(Path("pooled.zarr/zarr.json").read_text())
    root["attributes"]["format_version"] = 99
    Path("pooled.zarr/zarr.json").write_text(json.dumps(root))
    assert "format version 99" in refused("train")
    assert "format version 99" in refused("pool")


def test_an_older_format_is_replaced_by_a_rerun():
    shutil.copytree(STORED / "format-1", ".", dirs_exist_ok=True)
    assert cnnpipe.info(cnnpipe.train())["format_version"] == FORMAT_VERSION
    assert cnnpipe.info(cnnpipe.pool(grid=1))["format_version"] == FORMAT_VERSION


def test_a_model_of_format_1_still_knows_its_value_range():
    shutil.copytree(STORED / "format-1", ".", dirs_exist_ok=True)
    with pytest.raises(cnnpipe.CnnpipeError, match="value range"):
        cnnpipe.predict(read("images.zarr") * 1.0)
