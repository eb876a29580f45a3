"""`load-images` on arrays and official binary files, and its choice of images and splits."""

import gzip
import struct
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import xarray
import zarr

import cnnpipe
from tests.helpers import column, load_array, noise, read, refused, run

IMAGES, LABELS = noise(10, 8, 8, 3), np.arange(10) % 2


def save_73(path, variables):
    hdf5storage.savemat(path, variables, store_python_metadata=False)


@pytest.mark.parametrize("save", [scipy.io.savemat, save_73])
def test_the_exercises_mat_files(save):
    for split, part in (("train", slice(7)), ("test", slice(7, 10))):
        images = IMAGES[part, :, :5].transpose(1, 2, 3, 0) / 255
        save(f"{split}.mat", {f"{split}Images": images, f"{split}Labels": LABELS[part, None] + 1.0})
    run("load-images", "--test", "test.mat", "--train", "train.mat")
    np.testing.assert_array_equal(read("images.zarr"), IMAGES[:, :, :5] / 255)
    assert column("images.zarr", "label") == ["1", "2"] * 5
    assert column("images.zarr", "split") == ["train"] * 7 + ["test"] * 3


@pytest.mark.parametrize("save", [scipy.io.savemat, save_73])
def test_class_names_in_a_cell_array(save):
    save("a.mat", {"images": IMAGES, "labels": LABELS + 1.0, "class_names": np.array(["cat", "hündin"], object)})
    assert column(cnnpipe.load_images("a.mat"), "label") == ["cat", "hündin"] * 5


def cell(*values):
    cells = np.empty((len(values), 1), object)
    for index, value in enumerate(values):
        cells[index, 0] = value
    return cells


@pytest.mark.parametrize("save", [scipy.io.savemat, save_73])
@pytest.mark.parametrize(
    "labels", [cell(*(LABELS + 1.0)), np.eye(2)[LABELS], np.eye(2)[LABELS].T], ids=["cells", "rows", "columns"]
)
def test_matlabs_other_types(save, labels):
    save("a.mat", {"images": IMAGES > 99, "labels": labels, "notes": cell(cell("a", "b"), {"c": 1.0})})
    np.testing.assert_array_equal(read(cnnpipe.load_images("a.mat")), 255 * (IMAGES > 99))
    assert column("images.zarr", "label") == ["1", "2"] * 5


@pytest.mark.parametrize("save", [scipy.io.savemat, save_73])
@pytest.mark.parametrize(("images", "remedy"), [(cell(*IMAGES), "cat(4"), ({"data": IMAGES}, "save -struct")])
def test_images_in_a_cell_or_a_struct(save, images, remedy):
    save("a.mat", {"images": images, "labels": LABELS + 1.0})
    assert remedy in refused("load-images", "a.mat")


def matlab_object(name, kind):
    """A variable of class mxOPAQUE, as MATLAB's save -v7 writes categorical and string arrays."""

    def element(element_type, content):
        return struct.pack("<2I", element_type, len(content)) + content + bytes(-len(content) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<2I", matlab_class, 0))

    reference = flags(13) + element(5, struct.pack("<2i", 6, 1)) + element(1, b"")
    reference += element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    texts = b"".join(element(1, text.encode()) for text in (name, "MCOS", kind))
    return element(14, flags(17) + texts + element(14, reference))


@pytest.mark.parametrize("kind", ["categorical", "string"])
@pytest.mark.parametrize("others", [b"", matlab_object("taken", "datetime")], ids=["alone", "beside another"])
def test_matlabs_objects_are_refused_by_name(kind, others):
    scipy.io.savemat("old.mat", {"images": IMAGES})
    Path("old.mat").write_bytes(Path("old.mat").read_bytes() + matlab_object("labels", kind) + others)
    save_73("new.mat", {"images": IMAGES[:6], "labels": np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])})
    with h5py.File("new.mat", "r+") as file:
        file["labels"].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)
    for source in ("old.mat", "new.mat"):
        with pytest.raises(cnnpipe.CnnpipeError, match=rf"'labels' in {source}.* MATLAB {kind}.* cellstr\(labels\)"):
            cnnpipe.load_images(source)


@pytest.mark.parametrize("save", [scipy.io.savemat, save_73])
def test_complex_numbers_are_refused_only_as_images(save):
    save("a.mat", {"images": IMAGES * (1 + 1j), "labels": LABELS})
    with pytest.raises(cnnpipe.CnnpipeError, match="complex128 values"):
        cnnpipe.load_images("a.mat")
    save("b.mat", {"images": IMAGES > 99, "labels": LABELS, "phases": LABELS * 1j})
    np.testing.assert_array_equal(read(cnnpipe.load_images("b.mat")), 255 * (IMAGES > 99))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_from_xarray(zarr_format):
    values, targets = noise(4, 4, 4, 4), [0.5, np.nan, 2.5, 1.0]
    variables = {"images": (("image", "band", "y", "x"), values), "targets": ("image", targets)}
    packing = {"targets": {"dtype": "i2", "_FillValue": -1, "scale_factor": 0.5}}
    dataset = xarray.Dataset(variables, {"y": np.arange(4), "x": np.arange(4)})
    dataset.to_zarr("a.zarr", zarr_format=zarr_format, encoding=packing, consolidated=False)
    np.testing.assert_array_equal(read(cnnpipe.load_images("a.zarr")), values.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(read("images.zarr", "target"), targets)


def test_any_spelling_of_a_split():
    np.savez("a.npz", XTraining=IMAGES[:6], YTraining=LABELS[:6], x_valid=IMAGES[6:], y_valid=LABELS[6:])
    assert column(cnnpipe.load_images("a.npz"), "split") == ["train"] * 6 + ["test"] * 4


def test_sampled_patches():
    scipy.io.savemat("patches.mat", {"patches": np.stack([image.ravel("F") for image in IMAGES], axis=1) / 255})
    run("load-images", "patches.mat")
    np.testing.assert_array_equal(read("images.zarr"), IMAGES / 255)
    assert set(column("images.zarr", "split")) == {"unlabeled"}


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2), (1, 2, 3, 0)])
def test_a_clear_axis_order_is_found(axes):
    np.save("a.npy", IMAGES.transpose(axes))
    zarr.create_array("a.zarr", data=IMAGES.transpose(axes), chunks=(3, 3, 3, 3))
    for source in ("a.npy", "a.zarr"):
        np.testing.assert_array_equal(read(cnnpipe.load_images(source)), IMAGES)


def test_an_unclear_axis_order_is_asked_for():
    np.save("a.npy", values := noise(5, 3, 9, 3))
    assert "--layout nhwc or nchw" in refused("load-images", "a.npy")
    run("load-images", "a.npy", "--layout", "NCHW")
    np.testing.assert_array_equal(read("images.zarr"), values.transpose(0, 2, 3, 1))


def test_blank_images_such_as_those_of_a_missing_zarr_chunk_are_reported():
    zarr.create_array("a.zarr", data=IMAGES, chunks=(2, 8, 8, 3))
    Path("a.zarr/c/3/0/0/0").unlink()
    assert "a.zarr:6" in run("load-images", "a.zarr").stderr


@pytest.mark.parametrize(("dtype", "scale"), [("u1", 255), (">u2", 65535), ("i2", 32767), ("i8", 255)])
def test_integers_stay_integers_with_a_scale(dtype, scale):
    data = zarr.open_array(f"{load_array(IMAGES.astype(dtype))}/data")
    assert data.dtype.name == np.dtype(dtype).name
    assert data.attrs["scale_factor"] == 1 / scale
    np.testing.assert_array_equal(data[:], IMAGES)


def test_stl10_layout_classes_and_limit():
    images = noise(6, 96, 96, 3)
    for split in ("train", "test"):
        images.transpose(0, 3, 2, 1).tofile(f"{split}_X.bin")
        np.uint8([1, 2, 3, 1, 2, 3]).tofile(f"{split}_y.bin")
    Path("class_names.txt").write_text("ant\nbee\ncow\n")
    run("load-images", ".", "--classes", "ant,cow", "--limit", 3)
    np.testing.assert_array_equal(read("images.zarr"), images[[0, 2, 3] * 2])
    assert column("images.zarr", "label") == ["ant", "cow", "ant"] * 2
    assert "the sources have ant, bee, cow" in refused("load-images", ".", "--classes", "dog")
    Path("test_X.bin").write_bytes(bytes(1000))
    assert "test_X.bin is cut short" in refused("load-images", ".")


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_files(suffix, pack):
    header = struct.pack(">4I", 0x803, 10, 8, 8)
    Path(f"x-images-idx3-ubyte{suffix}").write_bytes(pack(header + IMAGES[..., 0].tobytes()))
    Path(f"x-labels-idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I", 0x801, 10) + bytes(range(10))))
    run("load-images", f"x-images-idx3-ubyte{suffix}")
    np.testing.assert_array_equal(read("images.zarr"), IMAGES[..., :1])
    assert column("images.zarr", "label") == list("0123456789")


def test_holdout_is_stratified_and_seeded():
    np.savez("a.npz", images=noise(100, 4, 4, 3), labels=np.repeat([0, 1, 2], [80, 18, 2]))
    splits = [read(cnnpipe.load_images("a.npz", holdout=0.25, seed=seed), "split") == "test" for seed in (1, 1, 2)]
    assert [int(part.sum()) for part in np.split(splits[0], [80, 98])] == [20, 4, 1]
    assert (splits[0] == splits[1]).all()
    assert (splits[0] != splits[2]).any()


def test_holdout_keeps_groups_copies_and_mirrors_together():
    images = noise(60, 4, 5, 3)
    images[30:45] = images[:15]
    np.savez("a.npz", images=images, labels=np.arange(60) // 3 % 2, groups=np.arange(60) // 3)
    run("load-images", "a.npz", "--holdout", 0.3, "--flip")
    splits, groups = read("images.zarr", "split"), read("images.zarr", "group")
    is_train = splits[:60] == "train"
    assert not set(groups[splits == "test"]) & set(groups[splits == "train"])
    assert (is_train[30:45] == is_train[:15]).all()
    np.testing.assert_array_equal(read("images.zarr")[60:], images[is_train, :, ::-1])
    np.testing.assert_array_equal(groups[60:], groups[:60][is_train])


def test_nodata_takes_the_bands_mean():
    images = IMAGES.astype(np.float32)
    images[3, 2:4, 5, 1] = np.nan
    np.save("a.npy", images)
    assert "a.npy:3 has NaN" in refused("load-images", "a.npy")
    assert "a.npy:3" in run("load-images", "a.npy", "--skip-bad").stderr
    np.testing.assert_array_equal(read("images.zarr"), np.delete(images, 3, axis=0))
    expected = np.nan_to_num(images, nan=np.nanmean(images[3, ..., 1]))
    np.save("b.npy", np.nan_to_num(images, nan=-9999))
    for source, nodata in (("a.npy", "nan"), ("b.npy", "-9999")):
        run("load-images", source, "--nodata", nodata)
        np.testing.assert_allclose(read("images.zarr"), expected, rtol=1e-6)


def test_bad_sources():
    scipy.io.savemat("unlabelled.mat", {"trainImages": np.ones((4, 4, 3, 2))})
    assert "no variable trainLabels" in refused("load-images", "unlabelled.mat")
    scipy.io.savemat("labels.mat", {"trainLabels": LABELS})
    assert "no variable images" in refused("load-images", "labels.mat")
    Path("octave.mat").write_text("# Created by Octave 7.3.0\n# name: x\n")
    assert "save -v7" in refused("load-images", "octave.mat")
    np.savez("short.npz", images=IMAGES, labels=LABELS[:9])
    assert "9 labels" in refused("load-images", "short.npz")
    np.savez("from-one.npz", images=IMAGES, labels=LABELS + 1, class_names=["a", "b"])
    assert "numbered from 0" in refused("load-images", "from-one.npz")
    np.savez("signed.npz", train_images=IMAGES.astype("i2"), test_images=IMAGES.astype("u2"))
    assert "one type" in refused("load-images", "signed.npz")
    np.savez("unit.npz", images=IMAGES / 255, labels=LABELS)
    np.savez("bytes.npz", images=IMAGES * 1.0, labels=LABELS)
    assert "value range" in refused("load-images", "--train", "unit.npz", "--test", "bytes.npz")
