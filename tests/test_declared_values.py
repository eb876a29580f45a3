"""What TIFF, PNG, PPM and Zarr files declare about their values, bands and axes."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from PIL import Image

import cnnpipe
from tests.helpers import DATA, column, needs_data, noise, read, save_picture

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

Y, X = np.indices((24, 32))
PICTURE = np.stack([X * 7, Y * 9, X * 3 + Y * 4], axis=2).astype(np.uint8)
HOLE = (X < 5)[..., None]
AXES = ("image", "y", "x", "band")


def loaded(source, **options):
    return read(cnnpipe.load_images(source, threads=1, **options))


def filled(values, missing):
    means = np.ma.array(values, mask=np.broadcast_to(missing, values.shape)).mean(axis=(0, 1), dtype=float).data
    return np.where(missing, means if values.dtype.kind == "f" else means.round(), values)


def save_with_gdal(path, pixels, scales=None, offsets=None, mask=None, **profile):
    rows, columns, count = pixels.shape
    with rasterio.open(path, "w", "GTiff", columns, rows, count, dtype=pixels.dtype, **profile) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        if scales:
            file.scales, file.offsets = scales, offsets
        if mask is not None:
            file.write_mask(mask)


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "RGB.byte.tif",
        "RGBA.uint16.tif",
        "boxes.tiff",
        "cmu-1-small-region.svs",
        "cog_scale.tif",
        "cogeo.tif",
        "float_nan.tif",
        "rgb1_fake_nir_epsg3857.tif",
        "rotated.tif",
        "world.rgb.tif",
    ],
)
def test_real_files_agree_with_rasterio(name):
    with rasterio.open(DATA / "formats" / name) as file:
        bands = [band for band in file.indexes if file.colorinterp[band - 1].name != "alpha"]
        values, missing = np.moveaxis(file.read(bands), 0, 2), file.dataset_mask()[..., None] == 0
        if any(file.offsets):
            values = values * file.scales + file.offsets
        is_lossy = file.profile.get("compress") == "jpeg"
    errors = np.abs(loaded(DATA / "formats" / name)[0] - filled(values, missing))
    assert errors.mean() < 1 if is_lossy else errors.max() < 1e-6  # JPEG decoders smooth colours differently.


@needs_data
def test_real_microscope_files():
    for name in ("IXMtest_A02_s9.tif", "multi-channel.ome.tif"):
        with rasterio.open(DATA / "formats" / name) as file:
            pages = [rasterio.open(page).read(1) for page in file.subdatasets]
        np.testing.assert_array_equal(loaded(DATA / "formats" / name)[0], np.dstack(pages))
    for name in ("test_ngff_image_v04.ome.zarr", "test_ngff_image_v05.ome.zarr"):
        np.testing.assert_array_equal(loaded(DATA / "formats" / name)[0], np.dstack(read(DATA / "formats" / name, "0")))


def test_each_bands_scale_and_offset():
    stored = np.where(HOLE, -1, PICTURE[..., :2].astype("i2"))
    save_with_gdal("a.tif", stored, scales=(0.5, 1e-4), offsets=(-3, 2000), nodata=-1)
    np.testing.assert_allclose(loaded("a.tif")[0], filled(stored * [0.5, 1e-4] + [-3, 2000], HOLE), atol=1e-9, rtol=0)


def test_what_gdal_keeps_beside_a_tiff():
    stored = np.where(HOLE, 999, PICTURE[..., :1].astype("u2"))
    tifffile.imwrite("a.tif", stored[..., 0])
    notes = "<NoDataValue>9.99E+02</NoDataValue><Offset>1</Offset><Scale>0.25</Scale>"
    Path("a.tif.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{notes}</PAMRasterBand></PAMDataset>')
    np.testing.assert_allclose(loaded("a.tif")[0], filled(stored / 4 + 1, HOLE))


@pytest.mark.parametrize("is_internal", [True, False])
def test_gdals_mask(is_internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        save_with_gdal("a.tif", PICTURE, mask=~HOLE[..., 0], compress="lzw")
    np.testing.assert_array_equal(loaded("a.tif")[0], filled(PICTURE, HOLE))


def test_imagejs_signed_pixels():
    signed = X.astype("i2") * 50 - 1000
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite("a.tif", (signed + 32768.0).astype("u2"), imagej=True, metadata=calibration)
    np.testing.assert_array_equal(loaded("a.tif")[0, ..., 0], signed)


@pytest.mark.parametrize(("dtype", "marker"), [("u1", 0), ("u1", 255), ("u2", 0)])
def test_an_ordinary_value_is_missing_only_where_every_band_has_it(dtype, marker):
    pixels = np.where(HOLE, marker, PICTURE).astype(dtype)
    pixels[:, 20:, 0] = marker
    save_with_gdal("a.tif", pixels, nodata=marker)
    np.testing.assert_array_equal(loaded("a.tif")[0], filled(pixels, HOLE))
    np.save("a.npy", pixels)
    np.testing.assert_array_equal(loaded("a.npy", nodata=marker)[0], filled(pixels, HOLE))


@pytest.mark.parametrize("marker", [np.nan, -9999, -3.4028235e38])
def test_any_other_marker_counts_in_each_band_alone(marker):
    missing = HOLE & [True, False, False]
    save_with_gdal("a.tif", np.where(missing, marker, PICTURE.astype("f4")), nodata=marker)
    np.testing.assert_allclose(loaded("a.tif")[0], filled(PICTURE.astype("f4"), missing), rtol=1e-6)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0},
        {"_FillValue": None, "missing_value": 1e20},
        {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -32768},
        {"dtype": "u2", "scale_factor": 0.25, "add_offset": 100.0, "_FillValue": 0},
    ],
)
def test_what_xarray_declares(zarr_format, encoding):
    kelvins, missing = 250 + PICTURE.astype("f4") / 4, HOLE & [False, True, False]
    dataset = xarray.Dataset({"images": (AXES, np.where(missing, np.nan, kelvins)[None])})
    dataset.to_zarr("a.zarr", zarr_format=zarr_format, encoding={"images": encoding}, consolidated=False)
    np.testing.assert_allclose(loaded("a.zarr")[0], filled(kelvins, missing), rtol=1e-6)


def test_zarrs_own_zero_marks_nothing():
    array = zarr.create_array("a.zarr", data=np.where(HOLE, 0, PICTURE)[None], zarr_format=2)
    array.attrs["_ARRAY_DIMENSIONS"] = AXES
    np.testing.assert_array_equal(loaded("a.zarr"), array[:])


@pytest.mark.parametrize(("stored", "shown"), [(X.astype("f4") / 32, 1 - X / 32), (X.astype("i2"), -1 - X)])
def test_min_is_white_in_other_types(stored, shown):
    tifffile.imwrite("a.tif", stored, photometric="miniswhite")
    np.testing.assert_array_equal(loaded("a.tif")[0, ..., 0], shown)


@pytest.mark.parametrize(("n_bands", "dtype", "opaque"), [(5, "u2", 65535), (5, "f4", 255), (3, "u2", 255)])
def test_alpha_after_measurements_marks_what_is_missing(n_bands, dtype, opaque):
    bands = noise(24, 32, n_bands).astype(dtype) * 9
    extras = ["unspecified"] * (n_bands - 1) + ["unassalpha"]
    pixels = np.dstack([bands, opaque * ~HOLE]).astype(dtype)
    tifffile.imwrite("a.tif", pixels, photometric="minisblack", planarconfig="contig", extrasamples=extras)
    np.testing.assert_allclose(loaded("a.tif")[0], filled(bands, HOLE), rtol=1e-6)


def test_alpha_in_a_picture_of_floats():
    colours, opacity = PICTURE.astype("f4") / 255, np.where(HOLE, 0.25, 1).astype("f4")
    tifffile.imwrite("a.tif", np.dstack([colours, opacity]), photometric="rgb")
    np.testing.assert_allclose(loaded("a.tif")[0], colours * opacity + 1 - opacity, atol=1e-6)


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        (("band", "time", "y", "x"), (3, 0, 1, 2)),
        (("Channel", "well", "Height", "Width"), (3, 0, 1, 2)),
        (("scene", "band", "a", "b"), (0, 3, 1, 2)),
        (("lat", "lon", "time", "variable"), (1, 2, 0, 3)),
    ],
)
def test_known_axis_names_count_beside_unknown_ones(names, axes):
    images = noise(6, 4, 5, 5)
    xarray.Dataset({"images": (names, images.transpose(axes))}).to_zarr("a.zarr", consolidated=False)
    np.testing.assert_array_equal(loaded("a.zarr"), images)


def save_ome_zarr(path, values):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("full", data=values)
    group.create_array("half", data=values[..., ::2, ::2])
    axes = [{"name": name} for name in "tczyx"]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "full"}, {"path": "half"}]}]


@pytest.mark.parametrize("n_times", [1, 2])
def test_ome_zarr(n_times):
    save_ome_zarr("a.ome.zarr", values := noise(n_times, 5, 1, 6, 4))
    np.testing.assert_array_equal(loaded("a.ome.zarr"), values[:, :, 0].transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("pages", "is_ome", "cause"),
    [
        ([X, Y], True, "2 separate OME images"),
        ([X, X[::2, ::2]], True, "2 separate OME images"),
        ([X, X[:20]], False, "pages of 24x32 and of 20x32"),
        ([PICTURE, X], False, "pages of 24x32x3 and of 24x32"),
    ],
)
def test_pages_that_are_neither_bands_nor_previews(pages, is_ome, cause):
    with tifffile.TiffWriter("a.tif", ome=is_ome) as file:
        for page in pages:
            file.write(page.astype("u1"))
    with pytest.raises(cnnpipe.CnnpipeError, match=cause):
        loaded("a.tif")


def test_imagejs_colour_table_only_tints_its_channels():
    green = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    tifffile.imwrite("a.tif", np.moveaxis(PICTURE, 2, 0)[:2], imagej=True, colormap=green, metadata={"axes": "CYX"})
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        for page in file.pages:
            page.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.PALETTE)
    np.testing.assert_array_equal(loaded("a.tif")[0], PICTURE[..., :2])


def test_other_names_and_compressions():
    save_picture("a/avif.jpg", PICTURE, format="AVIF", quality=100, subsampling="4:4:4")
    tifffile.imwrite("a/jpeg.svs", PICTURE, compression="jpeg", compressionargs={"level": 100})
    save_picture("a/lzw.gtif", PICTURE, format="TIFF", compression="tiff_lzw")
    save_with_gdal("a/by-band.tif", PICTURE, compress="jpeg", interleave="band", jpeg_quality=100)
    assert np.abs(loaded("a") - PICTURE.astype(int)).mean(axis=(1, 2, 3)).max() < 2
    assert len(column("images.zarr", "id")) == 4


def test_a_fax():
    save_picture("a.tif", Image.fromarray(HOLE[..., 0]), compression="group4")
    np.testing.assert_array_equal(loaded("a.tif")[0], 255 * HOLE)


@pytest.mark.parametrize("white", [1023, 65535])
def test_deep_ppm_files(white):
    values = PICTURE.astype(int) * white // 255
    Path("a").mkdir()
    Path("a/binary.ppm").write_bytes(b"P6\n# 8 bits?\n32 24\n%d\n" % white + values.astype(">u2").tobytes())
    Path("a/text.ppm").write_text(f"P3 32 24 {white}\n" + " ".join(map(str, values.flat)))
    np.testing.assert_array_equal(loaded("a"), [np.rint(values * 65535 / white)] * 2)


@pytest.mark.parametrize(("colour_type", "n_channels"), [(0, 1), (2, 3)])
def test_a_sixteen_bit_pngs_transparent_colour(colour_type, n_channels):
    values = np.where(HOLE, 300, PICTURE[..., :n_channels].astype(int) * 200 + 1).astype(">u2")
    chunks = [
        b"IHDR" + struct.pack(">2I5B", 32, 24, 16, colour_type, 0, 0, 0),
        b"tRNS" + values[0, 0].tobytes(),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    np.testing.assert_array_equal(loaded("a.png")[0], np.where(HOLE, 65535, values))


def test_what_arrays_in_memory_declare():
    missing = np.broadcast_to(HOLE & [True, False, True], PICTURE.shape)
    masked = np.ma.array(PICTURE, mask=missing)
    for source in (masked[None], [masked]):
        np.testing.assert_array_equal(loaded(source)[0], filled(PICTURE, missing))
    named = xarray.DataArray(np.moveaxis(PICTURE, 2, 0), dims=("band", "y", "x"))
    np.testing.assert_array_equal(loaded(named), PICTURE[None])


@pytest.mark.parametrize("orientation", [3, 6])
def test_an_avif_is_turned_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save_picture("a.avif", PICTURE, exif=exif, quality=100, subsampling="4:4:4")
    assert np.abs(loaded("a.avif")[0] - np.rot90(PICTURE.astype(int), {3: 2, 6: -1}[orientation])).mean() < 2


def test_every_kind_of_jpeg_has_pillows_pixels():
    kinds = [{}, {"progressive": True}, {"subsampling": "4:4:4"}, {"subsampling": "4:2:2"}, {"keep_rgb": True}]
    for index, settings in enumerate(kinds):
        save_picture(f"a/{index}.jpg", noise(19, 21, 3), **settings)
    save_picture("a/grey.jpg", noise(19, 21))
    expected = [Image.open(path).convert("RGB") for path in sorted(Path("a").iterdir())]
    np.testing.assert_array_equal(loaded("a"), expected)
