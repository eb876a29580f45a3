"""What `show` draws, by its pixels and by the captions that it records, and the counts that commands print."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnpipe
from cnnpipe.cli import reports
from cnnpipe.errors import CnnpipeError
from cnnpipe.plots import pages
from tests.helpers import column, load_array, load_filters, noise, read, run, save_picture

RED, BLUE = (200, 30, 30), (30, 30, 200)


def shown(artifact, **options):
    """The pixels, and the lines of text."""
    with Image.open(cnnpipe.show(artifact, output="a.png", **options)) as picture:
        return np.asarray(picture), picture.text["Description"].splitlines()


def area(pixels, colour):
    return int((pixels == colour).all(axis=2).sum())


def described(artifact):
    return [" ".join(line.split()) for line in reports.description(cnnpipe.info(artifact))]


@pytest.fixture
def misfiled():
    """A model of red and blue squares, and test folders in which one blue square is filed as red."""
    for split in ("train", "test"):
        for name, colour in (("a very long name for red", RED), ("blue", BLUE)):
            for number in range(4):
                pixels = noise(8, 8, 3, seed=number + 9 * (split == "test")) // 16 + np.uint8(colour)
                save_picture(f"photos/{split}/{name}/{number}.png", pixels)
    path = f"photos/test/a very long name for red/é{'0123456789' * 8}.png"
    save_picture(path, np.full((8, 8, 3), BLUE, np.uint8))
    cnnpipe.train(cnnpipe.pool(cnnpipe.load_images("photos"), grid=1), decay=0.01)
    return Path(path)


@pytest.mark.parametrize("route", ["stored", "raw", "images deleted"])
def test_a_mistake_has_its_pixels_truth_prediction_and_file(misfiled, route):
    cnnpipe.evaluate(data="photos/test" if route == "raw" else None)
    if route == "images deleted":
        shutil.rmtree("images.zarr")
    pixels, lines = shown("evaluation.zarr")
    probability = read("evaluation.zarr", "probability")[column("evaluation.zarr", "id").index(str(misfiled))].max()
    assert lines == [
        "Every mistake",
        "true: a very long name for red",
        f"predicted: blue ({probability:.0%})",
        misfiled.name,
        f"The files are in {misfiled.parent}/",
    ]
    assert area(pixels, BLUE) == 192**2


def test_raw_mistakes_are_found_from_elsewhere_and_never_replaced_by_another_image(misfiled, monkeypatch):
    cnnpipe.evaluate(data="photos/test", output="results/evaluation.zarr")
    monkeypatch.chdir("results")
    assert area(shown("evaluation.zarr")[0], BLUE) == 192**2
    save_picture(".." / misfiled, np.uint8([[RED] * 4 + [BLUE] * 4] * 8))
    for _ in ("changed", "gone"):
        pixels, lines = shown("evaluation.zarr")
        assert area(pixels, RED) == area(pixels, BLUE) == 0
        assert misfiled.name in lines
        assert lines[-1].startswith("1 of the images have moved or changed")
        (".." / misfiled).unlink(missing_ok=True)


@pytest.mark.usefixtures("misfiled")
def test_mistakes_in_a_file_of_arrays():
    images = np.full((2, 8, 8, 3), [[[RED]], [[BLUE]]], np.uint8).transpose(3, 1, 2, 0)
    np.savez("more.npz", images=images, labels=["blue", "blue"])
    cnnpipe.evaluate(data="more.npz", layout="chwn")
    pixels, lines = shown("evaluation.zarr")
    assert lines[-1] == "more.npz:0"
    assert (area(pixels, RED), area(pixels, BLUE)) == (192**2, 0)


def test_the_largest_errors_of_a_regression():
    images = noise(30, 4, 4, 1)
    targets = images.mean(axis=(1, 2, 3))
    targets[25] = 1000.5
    load_array(images, targets=targets, split=["train"] * 20 + ["test"] * 10)
    cnnpipe.evaluate(cnnpipe.train(cnnpipe.pool("images.zarr", grid=1), decay=1e-9))
    lines = shown("evaluation.zarr")[1]
    assert lines[:4] == ["The 10 largest errors", "true: 1000", f"predicted: {images[25].mean():.4g}", "array.npz:25"]


def test_long_captions_are_wrapped_with_all_their_ink():
    def ink(width):
        return np.sum(255 - np.asarray(pages.text("folder/" + "W8" * 60 + ".png", width), float))

    assert ink(96) == pytest.approx(ink(3000), rel=0.01)


@pytest.mark.parametrize(
    ("n_bands", "dtype", "asked", "drawn", "note"),
    [
        (13, "uint16", None, (4, 3, 2), "Bands 4, 3, 2 as red, green and blue."),
        (13, "uint16", "8,4,3", (8, 4, 3), "Bands 8, 4, 3 as red, green and blue."),
        (13, "float32", 11, (11, 11, 11), "Band 11 as grey."),
        (200, "int16", None, (51, 29, 15), "Bands 51, 29, 15 as red, green and blue."),
        (2, "float32", None, (1, 2, 1), "Bands 1, 2 as magenta and green."),
        (1, "uint16", None, (1, 1, 1), "Each band is stretched"),
    ],
)
def test_bands_are_chosen_and_stretched(n_bands, dtype, asked, drawn, note):
    image = np.random.default_rng(0).uniform(1, 2, (16, 16, n_bands)) * np.linspace(300, 1500, n_bands)
    image = read(load_array(image.astype(dtype)[None]))[0][..., np.subtract(drawn, 1)]
    pixels, lines = shown("images.zarr", bands=asked)
    low, high = np.percentile(image, [0.5, 99.5], axis=(0, 1))
    np.testing.assert_allclose(pixels[38:166:8, 12:140:8], 255 * np.clip((image - low) / (high - low), 0, 1), atol=4)
    assert lines[-1].startswith(note)


def test_a_scene_and_its_map_are_drawn_as_images_are():
    scene = np.random.default_rng(0).uniform(1, 2, (30, 30, 13)) * np.linspace(300, 1500, 13)
    scene[15:] = np.nan
    strokes = np.zeros((30, 30), np.uint8)
    strokes[14] = [1, 2] * 15
    cnnpipe.train(cnnpipe.load_images(scene, masks=strokes, ignore=0), decay=1)
    np.save("scene.npy", scene)
    drawn = scene[:15, :, [7, 3, 2]]
    low, high = np.percentile(drawn, [0.5, 99.5], axis=(0, 1))
    expected = 255 * np.clip((drawn - low) / (high - low), 0, 1)
    for artifact in ("images.zarr", cnnpipe.segment("scene.npy", output="map.tif")):
        pixels, lines = shown(artifact, bands="8,4,3")
        np.testing.assert_allclose(pixels[38:458:30, 12:912:30], expected[:14], atol=1)
        assert (pixels[488:938, 12:912] == 255).all()
        assert lines[1:3] == ["1", "2"]
        assert lines[3].startswith("Bands 8, 4, 3 as red, green and blue. Each band is stretched")


def test_dark_images_with_highlights_are_lifted():
    image = np.random.default_rng(0).uniform(500, 1500, (16, 16, 13))
    image[0] = 3000
    pixels, lines = shown(load_array(image.astype("uint16")[None]))
    assert np.median(pixels[38:166, 12:140]) == pytest.approx(0.4 * 255, abs=3)
    assert "gamma" in lines[-1]


def test_bands_keep_the_sources_numbers_and_wrong_ones_are_refused():
    cnnpipe.load_images(noise(4, 8, 8, 13), labels=[0, 1, 0, 1], layout="nhwc", bands="2-4,8,11")
    assert shown("images.zarr")[1][-1].startswith("Bands 4, 3, 2 as")
    run("show", "images.zarr", "-o", "b.png", "--bands", "11,8,4", "--seed", "3")
    assert "Bands 11, 8, 4 as" in Image.open("b.png").text["Description"]
    cnnpipe.train(cnnpipe.pool("images.zarr"), decay=1)
    for artifact, bands, message in (
        ("images", 5, "no band 5 .* 2,3,4,8,11"),
        ("images", "2-4,8", "not 4"),
        ("model", 2, "applies to images"),
    ):
        with pytest.raises(CnnpipeError, match=message):
            cnnpipe.show(f"{artifact}.zarr", output="c.png", bands=bands)
    assert not Path("c.png").exists()


def test_filters_of_many_bands():
    filters, _ = load_filters(1, (4, 4), 13)
    pixels, lines = shown("features.zarr", bands="8,4,3")
    drawn = filters[0][..., [7, 3, 2]]
    np.testing.assert_allclose(pixels[38:78:10, 12:52:10], 127.5 * (1 + drawn / np.abs(drawn).max()), atol=1)
    assert lines == ["1 filter of 4x4x13", "Bands 8, 4, 3 as red, green and blue."]

    cnnpipe.learn_features(load_array(noise(8, 12, 12, 13)), method="kmeans", count=2, patch=2, output="learned.zarr")
    pattern = np.linalg.solve(read("learned.zarr", "whitening"), read("learned.zarr", "weights")[0]).reshape(2, 2, 13)
    drawn = pattern[..., [3, 2, 1]]
    expected = 127.5 * (1 + drawn / np.abs(drawn).max())
    np.testing.assert_allclose(shown("learned.zarr")[0][38:78:20, 12:52:20], expected, atol=1)


def test_a_contact_sheet_is_a_seeded_sample_of_each_class():
    numbers = np.arange(200)
    images = np.zeros((200, 2, 2, 3), np.uint8)
    images[..., 0], images[..., 1] = numbers[:, None, None], 201
    load_array(images, labels=np.where(numbers < 150, "10", "9"))

    def sampled(seed):
        pixels, lines = shown("images.zarr", seed=seed)
        assert lines == ["A random 60 of 200 images of 2x2x3", *["9"] * 30, *["10"] * 30]
        return set(pixels[(pixels[..., 1] == 201) & (pixels[..., 2] == 0), 0].tolist())

    first = sampled(0)
    assert (len(first), sum(number < 150 for number in first)) == (60, 30)
    assert len(first & set(range(30, 150))) > 15
    assert first == sampled(0) != sampled(1)


def test_one_large_image_is_drawn_large():
    save_picture("slides/a.png", np.full((1300, 2600, 3), RED, np.uint8))
    pixels, lines = shown(cnnpipe.load_images("slides/a.png"))
    assert lines == ["1 image of 1300x2600x3", "a.png"]
    assert area(pixels, RED) == 1280 * 640


@pytest.mark.parametrize(
    "pooling",
    [{"grid": 1}, {"grid": "1,2", "op": "mean,max"}, {"grid": 1, "op": "statistics"}, {"grid": 1, "defer": True}],
)
def test_maps_of_one_cell_are_bars_of_their_values(pooling):
    cnnpipe.pool(load_array(noise(6, 8, 8, 3) // np.uint8([1, 2, 4])), **pooling)
    cnnpipe.pool("images.zarr", **pooling | {"defer": False}, output="stored.zarr")
    values = read("stored.zarr")[3].ravel()
    pixels, lines = shown("pooled.zarr", image=3)
    heights = (pixels == (0x1F, 0x4E, 0x9C)).all(axis=2).sum(axis=0)
    step = 936 // len(values)
    np.testing.assert_allclose(
        heights[heights.nonzero()[0][0] :: step][: len(values)], 130 * values / values.max(), atol=2
    )
    assert lines[:3] == [f"Image 3: {len(values)} maps of 1x1", "1", "array.npz:3"]


def test_the_counts_of_few_classes_are_a_table(caplog):
    caplog.set_level("INFO", "cnnpipe")
    load_array(noise(1200, 2, 2, 1), labels=[10] * 1100 + [9] * 100, split=["train"] * 1150 + ["test"] * 50)
    table = ["class  train  test", "9         50    50", "10     1,100     0", "(all)  1,150    50"]
    assert "\n".join(f"  {line}" for line in table) in "\n".join(caplog.messages)
    assert [line[19:] for line in reports.description(cnnpipe.info("images.zarr")) if line[19:] in table] == table


def test_the_counts_of_a_thousand_classes_are_short():
    load_array(noise(2006, 2, 2, 1), labels=[*range(1000), *range(999), *[500] * 7])
    lines = described("images.zarr")
    table = lines[lines.index("Counts class, largest first train") :][1:13]
    assert [table[0], table[5], *table[-2:]] == ["500 9", "(990 more classes) 1,980", "999 1", "(all) 2,006"]
    assert len(cnnpipe.info("images.zarr")["counts"]) == 1000


def test_info_on_a_model_of_several_inputs_and_on_deferred_maps():
    load_array(noise(6, 8, 8, 3))
    middle = cnnpipe.pool("images.zarr", grid=4, defer=True, output="middle.zarr")
    cnnpipe.train([cnnpipe.pool(middle, grid=1, op="max"), "images.zarr"], decay=1 / 3)
    assert described(middle)[1] == "data 6x4x4x3, deferred: computed from the input when it is read"
    lines = described("model.zarr")
    assert lines[lines.index("Input 8x8x3 uint8 images") :][1:4] == [
        "Recipe 1 mean over a 4x4 grid",
        "max over a 1x1 grid",
        "Recipe 2 the pixels themselves",
    ]
    assert any(line.startswith("Parameters decay 0.333333, ") for line in lines)
