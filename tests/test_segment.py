"""Models of pixels: their scores beside an independent reference, and the maps that segment writes."""

import contextlib
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import jaccard_score

import cnnpipe
from cnnpipe import CnnpipeError
from cnnpipe.pipeline import segmenters
from tests import tiny_networks
from tests.helpers import attributes, names, read, refused, run, save_picture, start, stripes
from tests.scene_helpers import UTM, landscape, load_scene, reference_scores, save_geotiff, strokes_of
from tests.test_batch_jobs import LOOPBACK

BANKS = [  # Every activation, counts that no pack divides, even and uneven sides.
    ({"count": 19, "patch": 3}, {"smooth": 5}),
    ({"count": 5, "patch": (4, 5), "activation": "abs", "scale": 3}, {"smooth": 2}),
    ({"count": 7, "patch": 1, "activation": "sigmoid", "scale": 2}, {"smooth": 3, "stride": 2, "symmetry": "all"}),
    ({"count": 3, "patch": 2, "activation": "relu", "normalize": False, "scale": 8}, {}),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    with contextlib.chdir(folder):
        image, truth = landscape()
        maps = [load_scene(image, strokes_of(truth), ignore=0)]
        for number, (learning, extracting) in enumerate(BANKS):
            features = cnnpipe.learn_features(method="kmeans", samples=1500, output=f"f{number}.zarr", **learning)
            maps.append(cnnpipe.extract(features=features, output=f"p{number}.zarr", **extracting))
        cnnpipe.train(maps, decay=0.01)
    return folder


@pytest.fixture
def model(trained):
    return trained / "model.zarr"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(segmenters, "_BLOCK_VALUES", 1)


@pytest.mark.parametrize("size", [(71, 131), (1, 37), (5, 3)])
def test_scores_equal_the_reference_in_any_blocks(model, small_blocks, size):
    image = landscape(*size, seed=1)[0]
    expected = reference_scores(model, image / 255)
    found = cnnpipe.segment(image, model=model, probabilities=True)
    np.testing.assert_allclose(found, softmax(expected, axis=2), atol=1e-5)
    differences = np.log(found) - np.log(found[..., :1])
    np.testing.assert_allclose(differences, expected - expected[..., :1], atol=1e-4)
    assert np.array_equal(cnnpipe.segment(image, model=model), 1 + found.argmax(axis=2))


@pytest.mark.parametrize("n_classes", [2, 8])
def test_the_kernels_sum_any_number_of_classes(trained, n_classes):
    image = landscape(20, 30)[0]
    load_scene(image, 1 + np.indices((20, 30))[1] // 3 % n_classes)
    cnnpipe.train([cnnpipe.extract(features=trained / f"f{n}.zarr", output=f"p{n}.zarr") for n in (0, 2)], decay=1e-3)
    expected = softmax(reference_scores("model.zarr", image / 255), axis=2)
    np.testing.assert_allclose(cnnpipe.segment(image, probabilities=True), expected, atol=1e-5)


def test_evaluate_scores_the_pixels_that_segment_would(model):
    image, truth = landscape(seed=2)
    save_picture("new/images/a.png", image)
    save_picture("new/masks/a.png", truth)
    report, found = cnnpipe.evaluate(model, data="new"), cnnpipe.segment(image, model=model)
    expected = jaccard_score(truth.ravel(), found.ravel(), average=None)
    assert [row["iou"] for row in report["per_class"].values()] == pytest.approx(expected)
    assert report["mean_iou"] == pytest.approx(expected.mean())
    assert report["mean_iou"] > 0.85
    assert np.sort(read("evaluation.zarr", "score").ravel()) == pytest.approx(
        np.sort(reference_scores(model, image / 255).ravel()), abs=1e-4
    )


def test_a_turned_pixel_has_the_features_of_a_turned_scene(trained):
    """The scene's sides are multiples of the scale, so each view has the same cells."""
    image, truth = landscape(40, 60)
    load_scene(image, strokes_of(truth), ignore=0)
    cnnpipe.extract(features=trained / "f0.zarr", scale=2, smooth=3, symmetry="all", output="turned.zarr")
    turned, places, views = read("turned.zarr")[:, 0, 0], read("images.zarr", "place"), []
    numbered = np.zeros(truth.shape, int)
    numbered[*places.T] = 1 + np.arange(len(places))
    for turns, step in np.ndindex(4, 2):
        viewed, numbers = (np.rot90(values[:: 1 - 2 * step], turns) for values in (image, numbered))
        load_scene(viewed, np.where(numbers, 1 + numbers % 2, 0), ignore=0)
        cnnpipe.extract(features=trained / "f0.zarr", scale=2, smooth=3)
        views.append(read("pooled.zarr")[np.argsort(numbers[*read("images.zarr", "place").T]), 0, 0])
    errors = np.abs(np.array(views) - turned).max(axis=2)
    assert errors.min(axis=0).max() < 1e-4
    assert len(set(errors.argmin(axis=0))) == 8


def test_a_geotiff_map_keeps_the_place_and_the_holes(model, small_blocks):
    image = landscape(100, 150, seed=1)[0]
    image[20:40, 100:] = 0
    save_geotiff("scene.tif", image, nodata=0, tiled=True, blockxsize=48, blockysize=32, compress="deflate")
    cnnpipe.segment("scene.tif", model=model, output="map.tif")
    cnnpipe.segment("scene.tif", model=model, output="shares.tif", probabilities=True)
    assert names() == ["map.tif", "scene.tif", "shares.tif"]
    with rasterio.open("map.tif") as result, rasterio.open("shares.tif") as shares:
        assert (result.crs, result.transform, result.nodata) == (UTM["crs"], UTM["transform"], 0)
        assert (result.profile["tiled"], result.profile["compress"], result.overviews(1)) == (True, "deflate", [2])
        assert len({result.colormap(1)[value] for value in (1, 2, 3)}) == 3
        classes, probabilities = result.read(1), np.moveaxis(shares.read(), 0, 2)
        assert np.array_equal(result.read(1, out_shape=(50, 75)), classes[::2, ::2])
        assert shares.descriptions == ("1", "2", "3")
    is_missing = image[..., 0] == 0
    assert np.array_equal(classes == 0, is_missing)
    assert np.array_equal(cnnpipe.segment(np.ma.masked_equal(image, 0), model=model), classes)
    assert np.array_equal(np.isnan(probabilities[..., 0]), is_missing)
    filled = np.where(is_missing[..., None], np.rint(attributes(model)["recipes"][0]["loading"]["fill"]), image)
    expected = softmax(reference_scores(model, filled / 255), axis=2)
    np.testing.assert_allclose(probabilities[~is_missing], expected[~is_missing], atol=1e-5)


@pytest.mark.parametrize("transform", [UTM["transform"], rasterio.Affine(20, 5, 462_000, 5, -20, 1_741_000)])
@pytest.mark.parametrize("kind", ["Area", "Point"])
def test_a_coarser_level_lies_in_the_same_place(model, transform, kind):
    save_geotiff("scene.tif", landscape(64, 96)[0], transform=transform)
    with rasterio.open("scene.tif", "r+") as scene:
        scene.update_tags(AREA_OR_POINT=kind)
        scene.build_overviews([2, 4])
    cnnpipe.segment("scene.tif", model=model, level=2, output="map.tif")
    with rasterio.open("map.tif") as result, rasterio.open("scene.tif", overview_level=1) as level:
        assert result.transform.almost_equals(level.transform)
        assert np.array_equal(result.read(1), cnnpipe.segment(np.moveaxis(level.read(), 0, 2), model=model))


def test_every_kind_of_output_holds_the_same_map_and_can_be_shown(model):
    images = [landscape(40, 50 + seed, seed)[0] for seed in range(2)]
    save_picture("scenes/a.png", images[0])
    save_picture("scenes/more/a.png", images[1])
    expected = [cnnpipe.segment(image, model=model) for image in images]
    assert run("segment", "scenes", "--model", model, "-o", "maps").stdout == "maps\n"
    assert np.array_equal(tifffile.imread("maps/a.tif"), expected[0])
    assert np.array_equal(tifffile.imread("maps/more/a.tif"), expected[1])
    assert np.array_equal(Image.open(cnnpipe.segment("scenes/a.png", model=model, output="a.png")), expected[0])
    assert np.array_equal(read(cnnpipe.segment("scenes/a.png", model=model, output="a.zarr"))[0, ..., 0], expected[0])
    assert cnnpipe.info("a.zarr")["classes"] == ["1", "2", "3"]
    pictures = [
        np.array(Image.open(cnnpipe.show(path, output="shown.png"))) for path in ("maps/a.tif", "a.png", "a.zarr")
    ]
    assert all(np.array_equal(picture[38:], pictures[0][38:]) for picture in pictures)  # Below the title.
    assert pictures[0].shape[1] > 1800
    with pytest.raises(CnnpipeError, match="is an input"):
        cnnpipe.show("maps/a.tif", output="scenes/a.png")


def test_outputs_that_would_lose_something_are_refused(trained, model):
    save_picture("scenes/a.png", landscape(20, 20)[0])
    save_picture("scenes/b.png", landscape(20, 20)[0])
    save_picture("truth/a.tif", landscape(20, 20)[1])
    for source, options, message in [
        ("scenes/a.png", {"output": "scenes/a.png"}, "is an input"),
        ("scenes", {"output": "truth"}, "no map that segment wrote"),
        ("scenes", {"output": "map.tif"}, "name a folder"),
        ("scenes/a.png", {"output": "map.jpg"}, r"writes \.tif"),
        ("scenes/a.png", {"output": "map.png", "probabilities": True}, "cannot hold probabilities"),
        ("scenes/a.png", {"level": 1}, "no pyramid"),
        ("scenes/a.png", {"step": 4}, "classifies pixels"),
        (landscape(20, 20)[0].astype(float), {}, "another value range"),
        (np.ones((20, 20, 5)), {}, "5 channels"),
        (trained / "images.zarr", {}, "reads raw images"),
    ]:
        with pytest.raises(CnnpipeError, match=message):
            cnnpipe.segment(source, model=model, **options)
    assert names() == ["scenes", "truth"]
    assert "use segment" in refused("predict", "scenes", "--model", model)


def test_a_killed_run_resumes_and_parts_add_up(model):
    save_geotiff("scene.tif", np.tile(landscape()[0], (60, 9, 1)))
    command = "segment", "scene.tif", "--model", model, "-o", "map.tif"
    cnnpipe.segment("scene.tif", model=model, output="map.tif", part="1/5")
    with start(*command, "--threads", 1) as process:
        while process.poll() is None and len(list(Path().glob("map.tif.blocks.partial-*/data/c.*"))) < 7:
            time.sleep(0.001)
        process.kill()
    assert not Path("map.tif").exists()
    plan = cnnpipe.segment("scene.tif", model=model, output="map.tif", dry_run=True)
    assert plan["blocks_to_do"] <= plan["blocks"] - 7
    cnnpipe.segment("scene.tif", model=model, output="map.tif")
    assert names() == ["map.tif", "scene.tif"]
    assert np.array_equal(tifffile.imread("map.tif"), cnnpipe.segment("scene.tif", model=model))


def test_a_model_of_whole_images_slides(pipeline):
    tiles = stripes(12, seed=3)[0]
    scene = np.vstack([np.hstack(row) for row in tiles.reshape(3, 4, 16, 16, 3)])
    save_geotiff("scene.tif", scene)
    cnnpipe.segment("scene.tif", step=16, output="map.tif")
    with rasterio.open("map.tif") as result:
        assert result.transform == rasterio.Affine(480, 0, 462_000, 0, -480, 1_741_000)
        found = [result.tags()[f"CLASS_{value}"] for value in result.read(1).ravel()]
    assert found == [row.prediction for row in cnnpipe.predict(tiles)]
    shares = cnnpipe.segment(scene[:, :61], step=4, probabilities=True)
    inner, corner = cnnpipe.predict([scene[6:22, 14:30], scene[32:, 45:61]], probabilities=True)
    assert shares.shape == (12, 16, 3)
    assert shares[3, 5] == pytest.approx(list(inner.probabilities.values()), abs=1e-4)
    assert shares[-1, -1] == pytest.approx(list(corner.probabilities.values()), abs=1e-4)


def test_pixel_maps_are_verified_and_a_changed_source_is_noticed(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)  # New dates, and the same content.
    assert cnnpipe.verify("p2.zarr", samples=40)["largest_error"] < 1e-5
    np.save("scene.npy", landscape(seed=1)[0])
    assert "scene.npy has changed" in cnnpipe.info("images.zarr")["out_of_date"][0]
    for stage in (
        cnnpipe.learn_features,
        lambda: cnnpipe.extract(features="f0.zarr"),
        lambda: cnnpipe.verify("images.zarr"),
    ):
        with pytest.raises(CnnpipeError, match=r"scene\.npy has changed since images\.zarr was loaded"):
            stage()


def test_unlabeled_pixels_correct_for_strokes_that_favour_a_rare_class():
    rng = np.random.default_rng(0)
    truth = 1 + (rng.random((80, 80)) < 0.05)
    is_drawn = rng.random(truth.shape) < np.where(truth == 2, 1, 0.05)
    image = (truth + rng.normal(0, 0.35, truth.shape))[..., None]
    load_scene(image, truth * is_drawn, ignore=0, unlabeled_pixels=2000)
    overlaps = []
    for match in (False, True):
        cnnpipe.train("images.zarr", decay=1e-3, balance=True, self_train=match)
        overlaps.append(jaccard_score(truth.ravel(), cnnpipe.segment(image).ravel(), average="macro"))
    assert overlaps[1] > overlaps[0] + 0.05


def test_a_stack_runs_on_arrays_and_again_when_the_mask_changes():
    Path("stack.toml").write_text('[images]\nstage = "load-images"\n[model]\nstage = "train"\nmaps = "images"\n')
    image, truth = landscape()
    for blue in (5, 7):
        mask = np.where(truth == 3, blue, 1)
        cnnpipe.fit(image, masks=mask * (strokes_of(truth) > 0), ignore=0, holdout=0.3, stack="stack.toml")
        assert cnnpipe.evaluate()["mean_iou"] > 0.9
        assert np.mean(cnnpipe.segment(image) == mask) > 0.95


def test_test_scenes_teach_nothing():
    weights = []
    for seed in (1, 2):
        for split, (image, truth) in {"train": landscape(), "test": landscape(40 * seed, 50, seed)}.items():
            save_picture(f"set/{split}/images/a.png", image)
            save_picture(f"set/{split}/masks/a.png", truth)
        cnnpipe.load_images("set", pixels=300, unlabeled_pixels=200)
        cnnpipe.learn_features(method="kmeans", count=4, patch=3, samples=500)
        cnnpipe.train(cnnpipe.extract(symmetry="all"), decay=0.1, balance=True, self_train=True)
        weights.append(read("model.zarr", "weights"))
    np.testing.assert_allclose(*weights, rtol=1e-4, atol=1e-5)


def test_a_resnet_gives_evaluate_and_segment_the_same_scores(small_blocks):
    tiny_networks.save("resnet", tiny_networks.resnet_weights())
    image, truth = landscape(45, 75)
    load_scene(image, strokes_of(truth), ignore=0)
    cnnpipe.load_features("resnet", layer="layer1")
    cnnpipe.train(cnnpipe.extract(), decay=0.1)
    assert cnnpipe.verify("pooled.zarr", samples=3)["largest_error"] < 1e-3
    assert cnnpipe.evaluate(split="train")["mean_iou"] > 0.8
    shares = cnnpipe.segment(image, probabilities=True)[*read("images.zarr", "place").T]
    np.testing.assert_allclose(shares, read("evaluation.zarr", "probability"), atol=1e-4)


def test_scenes_on_a_dask_cluster(trained, model):
    from distributed import LocalCluster

    save_picture("scene.png", landscape()[0])
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        remotely = {"scheduler": cluster.scheduler_address}
        cnnpipe.segment("scene.png", model=model, output="map.png", **remotely)
        cnnpipe.extract(trained / "images.zarr", features=trained / "f0.zarr", smooth=5, **remotely)
    assert np.array_equal(Image.open("map.png"), cnnpipe.segment("scene.png", model=model))
    assert np.array_equal(read("pooled.zarr"), read(trained / "p0.zarr"))
