"""Choosing images, labels, groups and bands as they are loaded, and replaying that in `predict` and `evaluate`."""

import collections
from pathlib import Path

import numpy as np
import pytest
import tifffile

import cnnpipe
from tests.helpers import column, noise, read, run, save_picture
from tests.test_folder_layouts import meanings, save_all

FILES = ["cat/1.png", "cat/2.JPG", "cat/old/3.png", "dog/4.png", "doge\u0301/5.png"]


def numbers(names):
    return "".join(sorted(Path(name).stem for name in names))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"include": "*.jpg"}, "2"),
        ({"include": ["cat", "dog/*"], "exclude": "old"}, "124"),
        ({"include": "a/cat/old/"}, "3"),
        ({"include": "**/*.png", "exclude": ["*/dog/*", "cat/**/3.png"]}, "15"),
        ({"exclude": ["dog\xe9", "[12].*"]}, "34"),
    ],
)
def test_globs_on_folders_and_manifests(options, kept):
    save_all(FILES)
    assert numbers(meanings(**options)) == kept
    Path("a/list.csv").write_text("\n".join(["path", *FILES]))
    assert numbers(column(cnnpipe.load_images("a/list.csv", threads=1, **options), "id")) == kept


def test_globs_that_match_nothing_are_reported(caplog):
    save_all(FILES)
    with pytest.raises(cnnpipe.CnnpipeError, match="leave none of the images of a"):
        meanings(include="*.tif")
    assert numbers(meanings(exclude="cats")) == "12345"
    assert "--exclude cats matches no image" in caplog.text


@pytest.mark.parametrize("pattern", [r"([a-z-]+)_\d", r"^([^_]+)_", r"[a-z-]+(?=_\d)", r"^a/train/all/(.+)_"])
def test_labels_from_names(pattern):
    save_all(["train/all/scratches_12.png", "train/all/rolled-in_3.png", "test/all/7.png"])
    assert list(meanings(label_from=pattern).values()) == ["train rolled-in", "train scratches", "test"]


def test_a_pattern_must_be_sound_and_find_every_training_image():
    save_all(["x_1.png", "2.png"])
    with pytest.raises(cnnpipe.CnnpipeError, match=r"--group-from '\(.\)_' finds nothing in a/2.png"):
        meanings(group_from="(.)_")
    with pytest.raises(cnnpipe.CnnpipeError, match="--label-from '\\(' is not a regular expression"):
        meanings(label_from="(")


def test_patients_named_in_files_stay_on_one_side_of_a_holdout():
    save_all(f"{label}_P{label}{patient}_{i}.png" for label in "xy" for patient in range(4) for i in range(3))
    options = "--label-from", "^(.)_", "--group-from", r"P(.\d)", "--exclude", "*_2.png", "--holdout", 0.25
    assert "8 excluded" in run("load-images", "a", *options, "--sample", 99, "--bands", 1).stderr
    rows = collections.Counter(zip(*(column("images.zarr", name) for name in ("group", "split")), strict=True))
    assert sorted(group for group, _ in rows) == [f"{label}{patient}" for label in "xy" for patient in range(4)]
    assert sorted(group[0] for group, split in rows if split == "test") == ["x", "y"]


def sampled(seed=0, n_test=10, **columns):
    columns = {name: np.resize(values, 200 + n_test) for name, values in columns.items()}
    np.savez("a.npz", images=noise(200 + n_test, 2, 2, 3), split=["train"] * 200 + ["test"] * n_test, **columns)
    images = cnnpipe.load_images("a.npz", sample=20, seed=seed)
    return np.array([int(name.split(":")[1]) for name in column(images, "id")])


def test_a_sample_is_stratified_seeded_and_spread():
    labels = np.repeat([0, 1, 2], [150, 49, 1])
    drawn = sampled(labels=labels)
    assert np.bincount(labels[drawn[:20]]).tolist() == [14, 5, 1]
    assert drawn[20:].tolist() == list(range(200, 210))
    assert drawn[13] > 75
    assert sampled(labels=labels, n_test=50)[:20].tolist() == drawn[:20].tolist()
    assert sampled(labels=labels, seed=1).tolist() != drawn.tolist()
    assert (sampled(targets=np.arange(200) / 7)[:20] // 10).tolist() == list(range(20))


def test_minus_one_stays_a_class_when_it_is_named():
    np.savez("a.npz", images=noise(3, 4, 4, 3), labels=[-1, 0, 1])
    assert column(cnnpipe.load_images("a.npz", classes=[-1, 0, 1]), "label") == ["-1", "0", "1"]


def save_tiles(folder, tiles, **settings):
    """In two classes, which take turns."""
    for index, tile in enumerate(tiles):
        Path(f"{folder}/{index % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"{folder}/{index % 2}/{index}.tif", tile, **settings)
    return np.concatenate([tiles[::2], tiles[1::2]])


def trained_on(source, **options):
    images = cnnpipe.load_images(source, threads=1, **options)
    cnnpipe.train(images, decay=0.1)
    return read(images)


def assert_predicted_alike(source):
    raw, stored = (cnnpipe.predict(images) for images in (source, "images.zarr"))
    np.testing.assert_allclose([row.probability for row in raw], [row.probability for row in stored], rtol=1e-5)


def test_bands_are_chosen_ordered_and_replayed():
    tiles = save_tiles("a", noise(6, 4, 4, 13), photometric="minisblack", planarconfig="contig")
    np.testing.assert_array_equal(trained_on("a", bands="4,3,11-12"), tiles[..., [3, 2, 10, 11]])
    assert_predicted_alike("a")
    assert cnnpipe.evaluate(data="a", split="train", exclude="5.tif")["images"] == 5
    with pytest.raises(cnnpipe.CnnpipeError, match="12 bands where the data set's images have 13"):
        cnnpipe.predict(tiles[..., 1:])
    with pytest.raises(cnnpipe.CnnpipeError, match="same --bands"):
        cnnpipe.predict(cnnpipe.load_images("a", bands="1-4", output="other.zarr", threads=1))
    for bands, cause in ((14, "has 13 bands"), ("0,1", "counted from 1"), ("3-1", "counted from 1"), ([], "from 1")):
        with pytest.raises(cnnpipe.CnnpipeError, match=cause):
            cnnpipe.load_images("a", bands=bands)


def test_bands_of_pictures():
    pixels = noise(4, 4, 4)
    save_picture("a/1.png", pixels[..., 0])
    save_picture("a/2.png", pixels[..., :3])
    np.testing.assert_array_equal(
        read(cnnpipe.load_images("a", bands=[3, 2])), [pixels[..., [0, 0]], pixels[..., [2, 1]]]
    )
    save_picture("b.png", pixels)
    np.testing.assert_array_equal(read(cnnpipe.load_images("b.png", bands="1-4"))[0], pixels)


@pytest.mark.parametrize("odd_one", [0, 5])
@pytest.mark.parametrize("bands", [None, (3, 1)])
@pytest.mark.parametrize("is_alpha", [True, False])
def test_alpha_or_infrared_is_decided_once_for_a_data_set(is_alpha, bands, odd_one):
    tiles = noise(6, 4, 4, 4)
    tiles[(np.arange(6) == odd_one) != is_alpha, 1:, :, 3] = 255
    tiles = save_tiles("a", tiles, photometric="rgb")
    opacity = tiles[..., 3:] / 255
    expected = np.rint(tiles[..., :3] * opacity + 255 * (1 - opacity)) if is_alpha else tiles
    np.testing.assert_array_equal(trained_on("a", bands=bands), expected[..., [2, 0]] if bands else expected)
    assert_predicted_alike("a")


def test_test_images_have_no_vote_and_infrared_never_fades_a_photograph():
    infrared, opaque = noise(8, 4, 4, 4), noise(8, 4, 4, 4, seed=1) | np.uint8([0, 0, 0, 255])
    save_tiles("a/train", infrared[:2], photometric="rgb")
    save_tiles("a/test", opaque, photometric="rgb")
    assert trained_on("a").shape == (10, 4, 4, 4)
    save_tiles("b", infrared[..., :3], photometric="rgb")
    trained_on("b")
    assert len(cnnpipe.predict("a/test")) == 8
    with pytest.raises(cnnpipe.CnnpipeError, match="has 4 channels"):
        cnnpipe.predict("a/train")


@pytest.mark.parametrize("n_bands", [3, 13])
def test_one_array_with_its_bands_first_is_one_image_to_a_model_of_those_bands(n_bands):
    images = noise(4, 24, 24, n_bands)
    cnnpipe.train(cnnpipe.load_images(images, labels=[0, 1, 0, 1]), decay=0.1)
    np.save("one.npy", np.moveaxis(images[1], 2, 0))
    expected = cnnpipe.predict(images)[1]
    for source in ("one.npy", np.load("one.npy"), images[1]):
        (row,) = cnnpipe.predict(source)
        assert row[1:] == pytest.approx(expected[1:])


def test_what_was_filled_or_left_out_is_counted(caplog):
    caplog.set_level("INFO", "cnnpipe")
    tiles = noise(4, 8, 8).astype("f4")
    tiles[1:3, 0, :5] = -9999
    save_tiles("a", tiles, extratags=[("GDAL_NODATA", "s", 0, "-9999")])
    tifffile.imwrite("a/0/0.tif", tiles[0, ::2, ::2], append=True)
    Path("a/notes.txt").touch()
    trained_on("a")
    cnnpipe.predict("a")
    for words in ("Filled 10 missing pixels", "previews or later frames of 1 files, such as a/0/0.tif", "1 .txt"):
        assert caplog.text.count(words) == 2
