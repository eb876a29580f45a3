"""Scenes and their masks: what is read from each kind of file, and what is refused."""

import json
import logging
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.warp
import shapely
import tifffile
from PIL import Image
from scipy import ndimage

import cnnpipe
from cnnpipe import CnnpipeError
from cnnpipe.formats.scenes.rasters import open_raster
from tests.helpers import DATA, attributes, column, names, needs_data, noise, read, save_picture
from tests.scene_helpers import UTM, as_labels, labels_of, landscape, load_scene, save_geotiff, strokes_of

IMAGE, TRUTH = landscape(50, 100)
STROKES = strokes_of(TRUTH)
COLOURS = np.uint8([(0, 0, 0), (255, 0, 0), (0, 128, 0), (0, 0, 255)])
WINDOW = slice(13, 47), slice(5, 99)


def load(mask="mask.png", scene="scene.png", **options):
    save_picture("scene.png", IMAGE)
    return cnnpipe.load_images(scene, masks=mask, **options)


def with_palette(numbers, palette):
    picture = Image.fromarray(numbers)
    picture.putpalette(palette.ravel())
    return picture


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"planarconfig": "separate"},
        {"tile": (16, 32), "bigtiff": True},
        {"tile": (32, 16), "compression": "zstd", "predictor": True, "planarconfig": "separate"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"ome": True, "metadata": {"axes": "CYX"}, "tile": (16, 16), "compression": "zlib"},
    ],
    ids=str,
)
def test_a_window_of_a_tiff(layout):
    values = noise(50, 100, 5).astype(np.uint16) * 251
    is_by_band = "ome" in layout or "planarconfig" in layout
    settings = {"photometric": "minisblack"} | ({} if is_by_band else {"planarconfig": "contig"}) | layout
    tifffile.imwrite("scene.tif", np.moveaxis(values, 2, 0) if is_by_band else values, **settings)
    raster = open_raster(Path("scene.tif"))
    assert np.array_equal(raster.read(WINDOW).values, values[WINDOW])
    assert raster.held_bytes <= values.nbytes


def test_only_the_tiles_around_the_labels_are_read():
    tifffile.imwrite("scene.tif", np.tile(IMAGE, (60, 30, 1)), tile=(128, 128), compression="zlib")
    with tifffile.TiffFile("scene.tif") as file:
        last = file.pages.first.dataoffsets[-1]
    with Path("scene.tif").open("r+b") as file:
        file.seek(last)
        file.write(bytes(20))
    save_picture("mask.png", np.pad(STROKES, [(0, 2950), (0, 2900)]))
    cnnpipe.load_images("scene.tif", masks="mask.png", ignore=0)
    assert np.array_equal(read("images.zarr")[:, 0, 0], IMAGE[*read("images.zarr", "place").T])
    with pytest.raises(CnnpipeError, match=r"scene\.tif cannot be read"):
        open_raster(Path("scene.tif")).read((slice(2990, 3000), slice(2990, 3000)))


@needs_data
@pytest.mark.parametrize(
    "name", ["cogeo.tif", "cog_nodata.tif", "cmu-1-small-region.svs", "RGB.byte.tif", "boxes.tiff"]
)
def test_windows_of_real_files_are_what_tifffile_reads_whole(name):
    with tifffile.TiffFile(DATA / "formats" / name) as file:
        levels = file.series[0].levels
        for level in {0, len(levels) - 1}:
            whole = np.atleast_3d(levels[level].asarray())
            window = tuple(slice(side // 3, side) for side in whole.shape[:2])
            assert np.array_equal(open_raster(DATA / "formats" / name, level).read(window).values, whole[window])


@needs_data
@pytest.mark.parametrize("version", ["04", "05"])
def test_a_level_of_an_ome_zarr(version):
    path = DATA / f"formats/test_ngff_image_v{version}.ome.zarr"
    level = np.moveaxis(read(path, "1").squeeze(), 0, 2)
    assert np.array_equal(open_raster(path, 1).read((slice(2, 9), slice(3, 20))).values, level[2:9, 3:20])


def test_raster_masks_of_each_kind_give_the_same_labels():
    opacity = np.where(STROKES, 255, 0).astype(np.uint8)
    save_picture("grey.png", np.dstack([STROKES] * 3))
    save_picture("palette.png", with_palette(STROKES, COLOURS), transparency=0)
    save_picture("clear.png", np.dstack([TRUTH, opacity]))
    save_geotiff("floats.tif", np.where(STROKES, STROKES, np.nan))
    save_geotiff("marked.tif", np.where(STROKES, STROKES.astype(np.int16), -9999), nodata=-9999)
    for mask in ("palette.png", "clear.png", "floats.tif", "marked.tif"):
        assert np.array_equal(labels_of(load(mask)), as_labels(STROKES)), mask
    assert np.array_equal(labels_of(load("grey.png", ignore=0)), as_labels(STROKES))


def test_colours_are_classes_and_come_back_in_the_map():
    """An editor may save one mask as RGB, and others with palettes in any order."""
    save_picture("masks/a.png", COLOURS[STROKES])
    save_picture("masks/b.png", with_palette(3 - STROKES, COLOURS[::-1]))
    save_picture("images/a.png", IMAGE)
    save_picture("images/b.png", IMAGE[..., ::-1] // 255 + IMAGE)
    cnnpipe.load_images(".", ignore=0)
    for scene in range(2):
        assert np.array_equal(labels_of(scene=scene), as_labels(STROKES, ["#ff0000", "#008000", "#0000ff"]))
    cnnpipe.train("images.zarr", decay=1e-3)
    painted = np.array(Image.open(cnnpipe.segment("images/a.png", output="map.png")))
    assert np.all(painted[TRUTH == 3] == COLOURS[3])
    shown = np.array(Image.open(cnnpipe.show("images.zarr", output="shown.png")))
    assert all((shown[:450] == colour).all(axis=2).sum() > 500 for colour in COLOURS[1:])


def test_what_zero_means():
    tifffile.imwrite("bits.tif", TRUTH == 3)  # It calls zero white.
    assert np.array_equal(labels_of(load("bits.tif")) == "1", TRUTH == 3)
    assert set(column(load_scene(IMAGE, (TRUTH == 3) * 255), "label")) == {"0", "255"}
    assert set(column(load_scene(IMAGE, TRUTH - 1, ignore="none"), "label")) == {"0", "1", "2"}
    assert set(column(load_scene(IMAGE, TRUTH - 1, ignore=2), "label")) == {"0", "1"}
    with pytest.raises(CnnpipeError, match=r"unclear whether 0 is a class; give --ignore 0 .* --ignore none"):
        load_scene(IMAGE, STROKES)


def test_a_group_is_a_stroke_and_a_holdout_keeps_it_whole():
    load_scene(IMAGE, STROKES, ignore=0, holdout=0.3)
    components, n_strokes = ndimage.label(STROKES, np.ones((3, 3)))
    strokes = components[*read("images.zarr", "place").T]
    for name in ("group", "split"):
        assert len(set(zip(strokes, column("images.zarr", name), strict=True))) == n_strokes
    assert len(set(column("images.zarr", "group"))) == n_strokes
    assert set(column("images.zarr", "split")) == {"train", "test"}


def test_dense_masks_are_sampled_evenly_for_training_and_in_proportion_for_testing():
    mask = np.ones((300, 2100), np.uint8)
    mask[:, 2000:] = 2
    for split in ("train", "test"):
        save_picture(f"set/{split}/images/a.png", noise(300, 2100, seed=len(split)))
        save_picture(f"set/{split}/masks/a.png", mask)
    cnnpipe.load_images("set", pixels=1000)
    labels, splits, places = (read("images.zarr", name) for name in ("label", "split", "place"))
    assert np.array_equal(labels, as_labels(mask[*places.T]))
    assert np.unique(labels[splits == "train"], return_counts=True)[1].tolist() == [500, 500]
    assert (np.sum(splits == "test"), np.mean(labels[splits == "test"] == "2")) == (
        3000,
        pytest.approx(1 / 21, abs=0.015),
    )
    groups = read("images.zarr", "group")[(splits == "train") & (labels == "1")]
    assert len(set(groups)) == len(np.unique(places[(splits == "train") & (labels == "1")] // 128, axis=0))


def test_missing_pixels_are_not_trained_on():
    image = IMAGE.astype(np.float32)
    image[:, :12, 1] = np.nan
    expected = np.where(np.arange(100) < 12, 0, STROKES)
    assert np.array_equal(labels_of(load_scene(image, STROKES, ignore=0)), as_labels(expected))
    save_picture("clear.png", np.dstack([IMAGE, np.uint8(255) * np.isfinite(image[..., 1])]))
    assert np.array_equal(labels_of(load("mask.npy", "clear.png", ignore=0)), as_labels(expected))


def test_a_manifest_names_masks_and_splits_and_scenes_may_differ():
    save_picture("a.png", IMAGE)
    save_picture("b.png", IMAGE[:30, :70, 0])
    save_picture("c.png", IMAGE[::-1])
    save_picture("m/1.png", STROKES)
    save_picture("m/2.png", TRUTH[:30, :70])
    Path("list.csv").write_text("path,mask,split\na.png,m/1.png,train\nb.png,m/2.png,test\nc.png,,\n")
    cnnpipe.load_images("list.csv", ignore=0)
    scenes = [(scene["split"], scene["size"]) for scene in attributes("images.zarr")["scenes"]]
    assert scenes == [("train", [50, 100]), ("test", [30, 70]), ("unlabeled", [50, 100])]
    assert np.array_equal(labels_of(scene=1), as_labels(TRUTH[:30, :70]))


def save_geojson(path, geometries, properties, **members):
    shapes = zip(geometries, properties, strict=True)
    features = [{"type": "Feature", "geometry": shape.__geo_interface__, "properties": own} for shape, own in shapes]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))


def test_shapes_in_pixels_or_in_any_crs_give_the_same_labels(caplog):
    boxes = np.array([shapely.box(20, 10, 25, 15), shapely.box(10, 5, 40, 30), shapely.box(90, 40, 120, 60)])
    classes, drawn = ["pond", "wood", "pond"], np.zeros(TRUTH.shape, int)
    drawn[5:30, 10:40], drawn[10:15, 20:25], drawn[40:, 90:] = 2, 1, 1

    def in_crs(crs):
        def convert(points):
            return np.column_stack(
                rasterio.warp.transform(UTM["crs"], crs, *(points * [30, -30] + [462_000, 1_741_000]).T)
            )

        return shapely.transform(boxes, convert)

    save_geotiff("scene.tif", IMAGE)
    save_geojson(
        "qupath.geojson", boxes, [{"objectType": "annotation", "classification": {"name": c}} for c in classes]
    )
    columns = [{"id": number, "class": name} for number, name in enumerate(classes)]
    save_geojson("degrees.geojson", in_crs("EPSG:4326"), columns)
    save_geojson(
        "mercator.geojson", in_crs("EPSG:3857"), columns, crs={"properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    )
    save_geojson("qgis.geojson", shapely.transform(boxes, lambda points: points * [1, -1]), columns)
    for name, crs in (("fields.shp", "EPSG:4326"), ("fields.gpkg", UTM["crs"])):
        fields = [np.array(classes, object)], ["cover"]
        pyogrio.raw.write(name, shapely.to_wkb(in_crs(crs)), *fields, geometry_type="Polygon", crs=crs)
    for mask in ("qupath.geojson", "degrees.geojson", "mercator.geojson", "fields.shp", "fields.gpkg", "qgis.geojson"):
        loaded = load(mask, "scene.png" if mask == "qgis.geojson" else "scene.tif")
        assert np.array_equal(labels_of(loaded), as_labels(drawn, ["pond", "wood"])), mask

    save_geojson("partly.geojson", [*boxes, shapely.box(500, 0, 510, 10)], [*columns, columns[0]])
    with caplog.at_level(logging.WARNING):
        load("partly.geojson")
    assert "1 of the 4 shapes in partly.geojson lie outside" in caplog.text
    with pytest.raises(CnnpipeError, match=r"every shape in mercator\.geojson lies outside scene\.png"):
        load("mercator.geojson")
    with pytest.raises(CnnpipeError, match="no column 'kind'; it has id, class"):
        load("qgis.geojson", label_column="kind")


def test_bad_masks_get_one_clear_error():
    save_picture("small.png", STROKES[1:])
    save_picture("mask.jpg", STROKES)
    save_picture("soft.png", ndimage.gaussian_filter((TRUTH == 3) * np.uint8(255), 1))
    save_picture("lone.png", STROKES * (STROKES == 2))
    save_picture("empty.png", 0 * STROKES)
    save_picture("masks/scene.png", STROKES)
    save_picture("masks/other.png", STROKES)
    save_geotiff("fractions.tif", STROKES / 4)
    save_geotiff("scene.tif", IMAGE)
    save_geotiff("shifted.tif", STROKES, transform=rasterio.Affine(30, 0, 462_090, 0, -30, 1_741_000))
    Path("posing.shp").write_text("<OGRVRTDataSource></OGRVRTDataSource>")
    for mask, message in {
        "small.png": "small.png is 49x100 and scene.tif is 50x100",
        "mask.jpg": "is a JPEG",
        "soft.png": "soft edges",
        "lone.png": "one class only, '2'",
        "empty.png": "label no pixel",
        "masks": "other.png matches no image",
        "fractions.tif": "holds fractions",
        "shifted.tif": "lies elsewhere",
        "posing.shp": "is no .shp file",
        "absent.png": "does not exist",
    }.items():
        with pytest.raises(CnnpipeError, match=message):
            load(mask, "scene.tif", ignore=0)
    with pytest.raises(CnnpipeError, match="is for whole images"):
        load("lone.png", size=32)
    assert not [name for name in names() if ".zarr" in name]


@needs_data
def test_real_masks():
    folder = DATA / "scenes/landsat"
    scene = folder / "LE70220491999322EDC01_stack.gtif"
    from_raster = labels_of(cnnpipe.load_images(scene, masks=folder / "training_data.gtif"))
    from_shapes = labels_of(cnnpipe.load_images(scene, masks=folder / "training_data.shp", label_column="id"))
    assert np.array_equal(from_raster, from_shapes)
    with pytest.raises(CnnpipeError, match="soft edges"):
        cnnpipe.load_images(DATA / "magnetic-tile/MT_Blowhole", masks=DATA / "magnetic-tile/MT_Blowhole")


@pytest.mark.parametrize("transform", [UTM["transform"], rasterio.Affine(20, 5, 462_000, 5, -20, 1_741_000)])
def test_a_map_keeps_the_place_that_files_beside_its_scene_give(transform):
    image, truth = landscape(20, 60)
    cnnpipe.train(load_scene(image, truth), decay=0.1)
    save_geotiff("a.tif", image, transform=transform, profile="baseline", tfw=True)
    Path("a.tif.aux.xml").unlink()
    save_picture("b.jpg", image)
    Path("b.JGW").write_bytes(Path("a.tfw").read_bytes().replace(b".", b",").replace(b"\n", b"\r\n"))
    Path("b.prj").write_text(rasterio.CRS.from_user_input(UTM["crs"]).to_wkt(version="WKT1_ESRI"))
    with rasterio.open("c.png", "w", "PNG", 60, 20, 3, UTM["crs"], transform, "uint8") as file:
        file.write(np.moveaxis(image, 2, 0))
    for scene, code in (("a.tif", None), ("b.jpg", 32615), ("c.png", 32615)):
        with rasterio.open(cnnpipe.segment(scene, output="map.tif")) as result:
            assert result.transform.almost_equals(transform)
            assert (result.crs and result.crs.to_epsg()) == code


@pytest.mark.parametrize("ignore", [255, "#FFFFFF"])
def test_the_value_that_training_ignored_is_ignored_in_evaluation(ignore):
    image, truth = landscape(30, 60)
    mask = np.where(strokes_of(truth), truth == 3, np.uint8(255))
    cnnpipe.train(load_scene(image, mask, ignore=ignore), decay=0.1)
    report = cnnpipe.evaluate(data=image[:, ::-1], masks=mask[:, ::-1])
    assert (report["classes"], report["images"]) == (["0", "1"], np.count_nonzero(mask < 255))


def test_a_test_scene_takes_the_type_of_the_training_scenes():
    image, truth = landscape(20, 30)
    tifffile.imwrite("floats.tif", (image[::-1] - 0.3).astype(np.float32) / 255, photometric="rgb")
    save_picture("bytes.png", image)
    save_picture("mask.png", truth)
    Path("list.csv").write_text("path,mask,split\nfloats.tif,mask.png,test\nbytes.png,mask.png,train\n")
    values, is_test = read(cnnpipe.load_images("list.csv")), read("images.zarr", "split") == "test"
    assert values.dtype == np.uint8
    assert np.array_equal(values[is_test, 0, 0], image[::-1][*read("images.zarr", "place")[is_test].T])


def test_a_manifest_from_another_machine_finds_its_masks():
    image, truth = landscape(20, 30)
    for path, pixels in {"img/a.png": image, "img/b.png": image[::-1], "truth/a.png": truth}.items():
        save_picture(path, pixels)
    Path("list.csv").write_text("path,mask\nD:\\set\\img\\a.png,D:\\set\\Truth\\a.PNG\nD:\\set\\img\\b.png,NA\n")
    assert [scene["split"] for scene in attributes(cnnpipe.load_images("list.csv"))["scenes"]] == ["train", "unlabeled"]
    assert np.array_equal(labels_of(), as_labels(truth))
