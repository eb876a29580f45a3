"""One way in: every command converts an image alike, and judges its value range by one rule."""

from pathlib import Path

import numpy as np
import pytest

import cnnpipe
from tests.helpers import column, noise, read, refused, run, save_class_folders, save_picture, stripes

LABELS = np.arange(40) % 2


def dark_and_bright(top, dtype, seed=0):
    values = np.random.default_rng(seed).uniform(0.4, 0.6, (40, 4, 4, 1)) + 0.35 * LABELS[:, None, None, None]
    return (values * top).astype(dtype)


def trained_on(images, **options):
    return cnnpipe.train(cnnpipe.load_images(images, labels=LABELS, **options), decay=0.01)


def predictions(source, **options):
    return [row.prediction for row in cnnpipe.predict(source, **options)]


@pytest.mark.parametrize(
    ("usual", "other", "dtype"), [(4095, 65535, "u2"), (65535, 4095, "u2"), (1, 255, "f4"), (255, 1, "f8")]
)
def test_one_image_in_other_units_is_refused_everywhere(usual, other, dtype):
    mixed = dark_and_bright(usual, dtype, seed=1)
    mixed[26] = dark_and_bright(other, dtype)[26]
    trained_on(dark_and_bright(usual, dtype))
    cnnpipe.learn_features(method="random", count=2, patch=2)
    alone = cnnpipe.load_images(test=mixed[26:27], labels=[0], output="alone.zarr")
    attempts = [
        lambda: cnnpipe.predict(mixed, threads=1),
        lambda: cnnpipe.predict(mixed, threads=3),
        lambda: cnnpipe.evaluate(data=mixed, labels=LABELS),
        lambda: cnnpipe.load_images(mixed, output="new.zarr"),
        lambda: cnnpipe.evaluate(data=alone),
        lambda: cnnpipe.extract(alone),
    ]
    for attempt in attempts:
        with pytest.raises(cnnpipe.CnnpipeError, match=r"array:(26|0) has another value range.*--any-range"):
            attempt()
    assert len(cnnpipe.predict(mixed, any_range=True)) == 40
    cnnpipe.extract(cnnpipe.load_images(mixed, any_range=True, output="new.zarr"))


def test_a_hot_pixel_and_an_empty_field_are_in_the_same_units():
    images = np.random.default_rng(0).integers(90, 110, (40, 32, 32, 1), np.uint16)
    images[::2, 4:8, 4:8] = 3000
    trained_on(images[:, :, ::-1].copy())
    images[3, 0, 0], images[5] = 65535, 0
    assert len(cnnpipe.predict(images)) == 40


@pytest.mark.parametrize("n_with_cells", [2, 20, 37])
def test_bright_cells_on_a_dark_background_are_in_the_same_units(n_with_cells):
    wells = np.random.default_rng(0).poisson(2, (40, 16, 16, 1)).astype(np.uint16)
    wells[:n_with_cells, 4:12, 4:12] += 3000
    np.testing.assert_array_equal(read(cnnpipe.load_images(wells)), wells)


def test_sparse_images_in_other_units_are_refused():
    strokes = dark_and_bright(1, "f4") * (np.random.default_rng(0).random((40, 4, 4, 1)) < 0.3)
    strokes[7] *= 255
    with pytest.raises(cnnpipe.CnnpipeError, match="array:7 has another value range"):
        cnnpipe.load_images(strokes)


@pytest.mark.parametrize("colour_name", ["a.png", "z.png"])
def test_a_colour_test_image_leaves_grey_training_images_grey(colour_name):
    grey, colour = noise(4, 4), noise(4, 4, 3)
    save_picture("photos/train/cat/1.png", grey)
    save_picture("photos/test/cat/m.png", grey[::-1])
    save_picture(f"photos/test/cat/{colour_name}", colour)
    images = cnnpipe.load_images("photos")
    stored = dict(zip((Path(name).name for name in column(images, "id")), read(images), strict=True))
    np.testing.assert_array_equal(stored["1.png"], grey[..., None])
    np.testing.assert_array_equal(stored[colour_name][..., 0], np.round(colour @ [0.299, 0.587, 0.114]))


def test_one_bright_pixel_does_not_rescale_a_test_set():
    trained_on(dark_and_bright(60000, "i4"))
    test = dark_and_bright(60000, "i4", seed=1)
    test[1, 0, 0, 0] = 66000
    cnnpipe.load_images(test=test, labels=LABELS, output="test.zarr")
    assert "give the raw images" in refused("evaluate", "--data", "test.zarr")
    assert cnnpipe.evaluate(data=test, labels=LABELS)["accuracy"] == 1


def test_predict_converts_what_load_images_would():
    grey = dark_and_bright(255, "u1")
    trained_on(grey)
    expected = [row.probability for row in cnnpipe.predict(grey)]
    for same in (grey.repeat(3, axis=3), grey * np.uint16(257), grey / 255, (grey / 255).astype(">f8").repeat(3, 3)):
        assert [row.probability for row in cnnpipe.predict(same)] == pytest.approx(expected, abs=1e-9)


def test_evaluate_takes_raw_images(pipeline):
    expected = cnnpipe.evaluate()
    images, labels = stripes(30, seed=1)
    save_class_folders("photos", images, np.array(["ant", "bee", "cow"])[labels])
    Path("photos/ant/broken.png").write_text("no")
    assert "broken.png" in refused("evaluate", "--data", "photos")
    for source in ("test.npz", "photos"):
        assert cnnpipe.evaluate(data=source, skip_bad=True)["confusion"] == expected["confusion"]
    np.save("bare.npy", images)
    assert "no test images with labels; give --labels" in refused("evaluate", "--data", "bare.npy")
    assert "trained on 45 of the test images" in refused("evaluate", "--data", "train.npz")


def test_evaluate_takes_a_manifests_own_split_and_group_columns():
    images = dark_and_bright(255, "u1")
    rows = ["path,label,part,patient"]
    for index, image in enumerate(images):
        save_picture(f"{index}.png", image[..., 0])
        rows.append(f"{index}.png,{LABELS[index]},{'train' if index < 28 else 'test'},{index // 4}")
    Path("list.csv").write_text("\n".join(rows))
    columns = {"split_column": "part", "group_column": "patient"}
    cnnpipe.train(cnnpipe.load_images("list.csv", **columns), decay=0.01)
    stored, raw = cnnpipe.evaluate(), cnnpipe.evaluate(data="list.csv", **columns)
    assert (raw["images"], raw["accuracy_interval"]) == (12, stored["accuracy_interval"])


def test_a_way_to_fit_needs_a_size():
    save_picture("a.png", noise(4, 6, 3))
    assert "give --size too" in run("load-images", "a.png", "--fit", "pad", code=2).stderr


def test_an_image_far_larger_than_the_training_ones_is_remarked_on():
    trained_on(noise(40, 16, 16, 3), size=8)
    save_picture("similar.png", noise(40, 30, 3))
    save_picture("scene.png", noise(200, 200, 3))
    remarks = run("predict", "similar.png", "scene.png").stderr
    assert "scene.png is far larger" in remarks
    assert "similar.png" not in remarks


def test_arrays_are_sources():
    images, labels = stripes(12)
    names = np.array(["x", "y", "z"])[labels]
    cnnpipe.load_images(train=images[:9], test=images[9:], labels={"train": list(names[:9]), "test": names[9:]})
    np.testing.assert_array_equal(read("images.zarr"), images)
    assert column("images.zarr", "label") == list(names)
    assert column("images.zarr", "split") == ["train"] * 9 + ["test"] * 3
    cnnpipe.train("images.zarr", decay=0.01)
    assert predictions(images[:9]) == predictions(list(images[:9])) == list(names[:9])
    assert predictions(images[1]) == predictions(images[1:2].transpose(0, 3, 1, 2)) == ["y"]
    ragged = [noise(9, 7), noise(20, 30, 3)]
    assert read(cnnpipe.load_images(ragged, labels=[0.5, 2], size=6), "target").tolist() == [0.5, 2]


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_test_images_take_the_type_of_the_training_images(dtype):
    images, labels = stripes(12)
    finer = ((images[6:] - 0.3).clip(0) * (257 if dtype == "uint16" else 1 / 255)).astype(dtype)
    stored = read(cnnpipe.load_images(train=images[:6], test=finer, labels={"train": labels[:6], "test": labels[6:]}))
    assert stored.dtype == np.uint8
    assert np.array_equal(stored, images)
