"""Seeded mutations of the files that the project parses itself. CNNPIPE_MUTATIONS sets how many."""

import contextlib
import gzip
import random
import struct
from pathlib import Path

import pytest

import cnnpipe
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.sources import read_source
from tests.helpers import noise, save_picture
from tests.mutations import N_MUTATIONS, mutated

IDX = struct.pack(">4I", 0x803, 3, 4, 4) + noise(48).tobytes()
IDX_LABELS = struct.pack(">2I", 0x801, 3) + b"\0\1\2"
SOURCES = {
    "idx": {"a-images-idx3-ubyte": IDX, "a-labels-idx1-ubyte": IDX_LABELS},
    "gzipped idx": {"a-images-idx3-ubyte.gz": IDX, "a-labels-idx1-ubyte.gz": IDX_LABELS},
    "stl10": {"train_X.bin": noise(2 * 3 * 96 * 96).tobytes(), "train_y.bin": b"\1\2", "class_names.txt": b"a\nb\n"},
    "ppm": {"a.ppm": b"P6 # a remark\n2 2 1023\n" + b"\1\2" * 12},
    "cifar10": {"data_batch_1.bin": b"\1" + noise(3072).tobytes(), "batches.meta.txt": b"a\nb\n"},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_a_mutated_source_loads_or_gets_one_error(kind):
    rng, n_refused = random.Random(kind), 0
    Path("source").mkdir()
    for _ in range(N_MUTATIONS):
        victim = rng.choice(list(SOURCES[kind]))
        for name, content in SOURCES[kind].items():
            steps = [gzip.compress] * name.endswith(".gz") + [lambda content: mutated(content, rng)] * (name == victim)
            for step in rng.sample(steps, len(steps)):
                content = step(content)
            Path("source", name).write_bytes(content)
        try:
            cnnpipe.verify(cnnpipe.load_images("source"))
        except cnnpipe.CnnpipeError as error:
            assert "source" in str(error) or "a-images" in str(error)
            n_refused += 1
    assert 0 < n_refused < N_MUTATIONS


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_mutated_manifest_is_listed_or_gets_one_error(delimiter):
    rng, n_refused = random.Random(delimiter), 0
    save_picture("source/x/1.png", noise(2, 2))
    table = '"path","target","group"\n"1","x/1.png",1.5,"a"\n"2","C:\\x\\2",NA,"b\nc"\n'.replace(",", delimiter)
    for _ in range(3 * N_MUTATIONS):
        Path("source/list.csv").write_bytes(mutated(table.encode(), rng))
        try:
            assert all(entry.id for entry in read_source(Path("source/list.csv"), Reading()))
        except cnnpipe.CnnpipeError as error:
            assert "list.csv" in str(error)
            n_refused += 1
    assert 0 < n_refused < 3 * N_MUTATIONS


def test_mutated_metadata_is_refused_or_means_the_same(pipeline):
    rng, files = random.Random(0), sorted(Path().glob("*.zarr/**/zarr.json"))
    files += sorted(Path().glob("*.zarr/zarr.json")) * 10
    for path in rng.choices(files, k=3 * N_MUTATIONS):
        original, expected = path.read_bytes(), cnnpipe.info(path.parts[0])
        path.write_bytes(mutated(original, rng))
        with contextlib.suppress(cnnpipe.CnnpipeError):
            assert cnnpipe.info(path.parts[0]) | {"bytes": 0} == expected | {"bytes": 0}
        with contextlib.suppress(cnnpipe.CnnpipeError):
            assert cnnpipe.info("evaluation.zarr")["kind"] == "evaluation"
        path.write_bytes(original)
