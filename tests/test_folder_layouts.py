"""What the names of folders and files mean, in the layouts that people publish and download."""

import collections
from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from tests.helpers import DATA, column, needs_data, noise, read, save_picture
from tests.test_declared_values import save_ome_zarr

MASK = np.uint8(255) * (noise(16, 16) > 200)


def save_all(paths):
    for seed, path in enumerate(paths):
        save_picture(f"a/{path}", noise(16, 16, seed=seed))


def meanings(**options):
    """Each image's split and label, by its path below a/."""
    images = cnnpipe.load_images("a", threads=1, **options)
    rows = zip(*(column(images, name) for name in ("id", "split", "label")), strict=True)
    return {name.removeprefix("a/"): f"{split} {label}".strip() for name, split, label in rows}


LAYOUTS = {
    "other names": {"training_set/cat": "train cat", "test_set/cat": "test cat", "single_prediction": "unlabeled"},
    "spaces and capitals": {"Train Data/cat": "train cat", "ValidationImages/cat": "test cat"},
    "run together": {"trainset/cat": "train cat", "testset/cat": "test cat"},
    "doubled": {
        "seg_train/seg_train/sea": "train sea",
        "seg_test/seg_test/sea": "test sea",
        "seg_pred/seg_pred": "unlabeled",
    },
    "wrapped": {"pets/v2/train/cat": "train cat", "pets/v2/test/dog": "test dog"},
    "wrapped classes": {"PetImages/cat": "train cat", "PetImages/dog": "train dog"},
    "wrapped within splits": {"train/images/cat": "train cat", "train/images/dog": "train dog", "test/test": "test"},
    "no classes": {"train/images": "unlabeled", "valid/images": "test"},
    "classes first": {"x/train": "train x", "x/test": "test x", "y/train": "train y", "y/test": "test y"},
    "one class to test": {"train/x/1": "train x", "train/y/1": "train y", "test/x/1": "test x", "test/x/2": "test x"},
    "vehicles": {"bullet_train": "train bullet_train", "test_tube": "train test_tube", "valid": "train valid"},
    "unlabeled among classes": {"x": "train x", "pred": "train pred", "unlabeled_images": "unlabeled"},
    "experiments": {"test1": "train test1", "test2": "train test2"},
    "years": {"cat/2020": "train cat", "cat/2021": "train cat", "dog/2020": "train dog", "dog/2021": "train dog"},
    "a vehicle below a class": {"land/train": "train land", "land/bus": "train land", "sea/ship": "train sea"},
    "face masks": {"mask": "train mask", "no_mask": "train no_mask"},
    "odd names": {"na": "train na", "-1": "train -1"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_means_what_a_person_would_take_it_to(layout):
    expected = {f"{folder}/from.zarr.png": meaning for folder, meaning in LAYOUTS[layout].items()}
    save_all(expected)
    assert meanings() == expected


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("pets/train/cat pets/test/cat birds/train/owl birds/test/owl", "a/birds is a data set of its own"),
        ("x/y/train/cat x/y/val/cat z/cat", "a/x/y is a data set of its own"),
        ("x/train/images x/test/images y/train/images", "a/x is a data set of its own"),
        ("x/train/cat y/train/owl", "a/x is a data set of its own"),
        ("rose tulip flowers/rose flowers/tulip", "a/flowers holds the same class folders"),
        ("train test extra", "extra/ beside test/"),
    ],
)
def test_several_data_sets_are_not_one(folders, cause):
    save_all(f"{folder}/1.png" for folder in folders.split())
    with pytest.raises(cnnpipe.CnnpipeError, match=cause):
        meanings()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/{i}.jpg", "{c}/{i}.png"),
        ("{c}/{i}.png", "{c}/{i}.tif"),
        ("{c}/scan ({i}).png", "{c}/scan ({i})_mask_1.png"),
        ("{c}/{i}_sat.jpg", "{c}/{i}_GT.jpg"),
        ("{c}/image_{i}.png", "{c}/mask_{i}.png"),
        ("{c}/images/{i}.png", "{c}/masks/{i}.png"),
        ("{c}/{i}.png", "{c}/Ground Truth/{i}.png"),
        ("JPEGImages/{c}/{i}.jpg", "SegmentationClass/{c}/{i}.png"),
    ],
)
def test_masks_are_counted_and_passed_over(image, mask, caplog):
    caplog.set_level("INFO", "cnnpipe")
    expected = {image.format(c=c, i=i): f"train {c}" for c in "xy" for i in range(2)}
    save_all(expected)
    for c in "xy":
        for i in range(2):
            save_picture("a/" + mask.format(c=c, i=i), MASK * np.uint8(c == "x"))
    assert meanings() == expected
    assert "4 masks" in caplog.text


def test_pictures_that_are_only_named_like_masks_stay():
    save_all(names := ["x/1.jpg", "x/1.png", "y/ann.jpg", "y/ann_mask.jpg"])
    assert list(meanings()) == names


@needs_data
def test_the_magnetic_tiles_masks():
    images = cnnpipe.load_images(DATA / "magnetic-tile", size=8, threads=1)
    expected = collections.Counter(path.parent.name for path in DATA.glob("magnetic-tile/*/*.jpg"))
    assert collections.Counter(column(images, "label")) == expected
    assert all(name.endswith(".jpg") for name in column(images, "id"))


def test_class_folders_of_ome_zarr_images():
    values = noise(2, 1, 2, 1, 6, 4)
    for label, image in zip("xy", values, strict=True):
        save_ome_zarr(f"a/{label}/1.ome.zarr", image)
    assert meanings() == {"x/1.ome.zarr": "train x", "y/1.ome.zarr": "train y"}
    np.testing.assert_array_equal(read("images.zarr"), values[:, 0, :, 0].transpose(0, 2, 3, 1))


def test_a_folder_of_arrays_counts_all_that_it_does_not_read(caplog):
    caplog.set_level("INFO", "cnnpipe")
    save_all(["preview.png"])
    for name in ("train", "val", "extra"):
        np.savez(f"a/{name}.npz", images=noise(2, 4, 4, 3, seed=len(name)), labels=[0, 1], ages=[5, 6])
    assert list(meanings().values()) == ["train 0", "train 1", "test 0", "test 1"]
    assert all(words in caplog.text for words in ("1 .npz", "1 .png", "2 variable ages"))


def test_a_folder_of_npy_files_is_read_like_one_npz_file():
    Path("a").mkdir()
    images = noise(5, 4, 4, 3)
    for name, values in {"X_train": images[:3], "y_train": [0, 1, 1], "X_test": images[3:], "y_test": [1, 0]}.items():
        np.save(f"a/{name}.npy", values)
    assert list(meanings().values()) == ["train 0", "train 1", "train 1", "test 1", "test 0"]
    np.testing.assert_array_equal(read("images.zarr"), images)


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        ([-1, 0, 1], None, ["", "0", "1"]),
        ([-1.0, 1.0, 2.0], None, ["", "1", "2"]),
        ([-1, 0, 1], ["NA", "EU"], ["", "NA", "EU"]),
        ([-1, 1, 1], None, ["-1", "1", "1"]),
        ([-2, -1, 0], None, ["-2", "-1", "0"]),
        (["na", "Nan", "NA"], None, ["na", "Nan", ""]),
    ],
)
def test_which_labels_mean_unknown(labels, names, expected):
    np.savez("a.npz", images=noise(3, 4, 4, 3), labels=labels, **{"class_names": names} if names else {})
    assert column(cnnpipe.load_images("a.npz"), "label") == expected


def test_validation_images_are_scored_where_the_test_images_have_no_labels():
    save_all(expected := {"train/x/1.png": "train x", "test/2.png": "test", "validation/x/3.png": "test x"})
    assert meanings() == expected


def test_too_few_classes_are_reported(caplog):
    save_all(["x/1.png", "x/2.png", "y/3.png"])
    meanings(holdout=0.5)
    assert "no test image has the labels y" in caplog.text
    assert "one class only" not in caplog.text
    meanings(classes="x")
    assert "one class only, 'x'" in caplog.text


def test_classes_that_may_lie_a_level_deeper(caplog):
    save_all(f"{site}/{label}/1.png" for site in ("north", "south") for label in "xy")
    assert set(meanings().values()) == {"train north", "train south"}
    pattern = caplog.text.split("--label-from '")[1].split("'")[0]
    assert set(meanings(label_from=pattern).values()) == {"train x", "train y"}
