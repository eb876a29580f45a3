"""`load-images` on folders of pictures, as cameras, microscopes and file managers leave them."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

import cnnpipe
from tests.helpers import column, noise, read, refused, run, save_class_folders, save_picture

Y, X = np.indices((24, 32))
PICTURE = np.stack([X * 7, Y * 9, X * 3 + Y * 4], axis=2).astype(np.uint8)


def loaded(source, **options):
    return read(cnnpipe.load_images(source, **options))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save_picture(f"a.{suffix}", PICTURE, exif=exif)
    with Image.open(f"a.{suffix}") as picture:
        np.testing.assert_array_equal(loaded(f"a.{suffix}")[0], ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        ("a.bmp", "RGB", 0),
        ("a.png", "RGBA", 0),
        ("a.tif", "RGBA", 0),
        ("a.tif", "CMYK", 0),
        ("a.JPG", "CMYK", 3),
        ("a.png", "P", 4),
        ("a.tif", "P", 4),
        ("a.webp", "RGB", 4),
        ("a.heic", "RGB", 4),
    ],
)
def test_one_picture_in_every_colour_model(name, mode, tolerance):
    picture = Image.fromarray(PICTURE)
    if name.endswith("heic"):
        pillow_heif.from_pillow(picture).save(name, quality=95)
    else:
        save_picture(
            name,
            picture.quantize() if mode == "P" else picture.convert(mode),
            **{"quality": 95} if tolerance and mode != "P" else {},
        )
    run("load-images", name)
    assert np.abs(read("images.zarr")[0].astype(int) - PICTURE).mean() <= tolerance


@pytest.mark.parametrize("n_channels", [1, 2, 3, 4])
def test_sixteen_bit_png_keeps_every_bit(n_channels):
    values = np.random.default_rng(0).integers(0, 4096, (9, 7, n_channels), np.uint16)
    expected = values.copy()
    if n_channels in (2, 4):
        values[..., -1], values[0, 0, -1] = 65535, 0
        expected = expected[..., :-1]
        expected[0, 0] = 65535
    Path("a.png").write_bytes(imagecodecs.png_encode(values))
    np.testing.assert_array_equal(loaded("a.png")[0], expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.gif"])
def test_transparent_pixels_become_white(name):
    pixels = np.zeros((4, 4, 4), np.uint8)
    pixels[:2, :, 3] = 255
    save_picture(name, pixels)
    np.testing.assert_array_equal(loaded(name)[0], np.broadcast_to(255 - pixels[..., 3:], (4, 4, 3)))


def test_grey_and_eight_bit_files_join_colour_and_sixteen_bit_ones():
    save_picture("a/1.png", PICTURE[..., 0])
    save_picture("a/2.png", PICTURE)
    tifffile.imwrite("a/3.tif", PICTURE.astype(np.uint16) * 257)
    expected = np.array([PICTURE[..., [0, 0, 0]], PICTURE, PICTURE], np.uint16) * 257
    np.testing.assert_array_equal(loaded("a"), expected)


@pytest.mark.parametrize(
    ("n_bands", "dtype", "settings"),
    [
        (13, "u2", {"planarconfig": "contig", "photometric": "minisblack", "compression": "lzw"}),
        (13, "f4", {"planarconfig": "separate", "photometric": "minisblack", "compression": "zlib"}),
        (13, "u2", {}),
        (4, "u2", {"photometric": "rgb"}),
        (4, "u1", {"photometric": "rgb"}),
    ],
)
def test_tiff_bands(n_bands, dtype, settings):
    bands = noise(20, 30, n_bands).astype(dtype)
    tifffile.imwrite(
        "a.tif", np.moveaxis(bands, 2, 0) if settings.get("planarconfig") == "separate" else bands, **settings
    )
    np.testing.assert_array_equal(loaded("a.tif")[0], bands)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_min_is_white_tiff(dtype):
    grey = PICTURE[..., :1].astype(dtype) * (np.iinfo(dtype).max // 255)
    tifffile.imwrite("a.tif", ~grey[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(loaded("a.tif")[0], grey)


def test_packed_bits_fill_their_type():
    tifffile.imwrite("a.tif", X.astype(np.uint8) // 2, bitspersample=4)
    np.testing.assert_array_equal(loaded("a.tif")[0, ..., 0], X // 2 * 17)


def test_tiff_pages_written_one_by_one_after_a_thumbnail():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(PICTURE[::4, ::4], subfiletype=1)
        for band in np.moveaxis(PICTURE, 2, 0):
            file.write(band)
    np.testing.assert_array_equal(loaded("a.tif")[0], PICTURE)
    tifffile.imwrite("b.tif", np.stack([PICTURE, PICTURE]))
    assert "a stack of 2x24x32x3" in refused("load-images", "b.tif")


def test_each_file_of_an_ome_set_is_its_own_image():
    Path("set").mkdir()
    planes = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="1"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint8" SizeX="32" SizeY="24" SizeC="1" SizeZ="1" SizeT="2"'
    for t in range(2):
        description = f'<OME UUID="urn:uuid:{t}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(f"set/{t}.ome.tif", PICTURE[..., t], metadata=None, description=description)
    assert tifffile.imread("set/0.ome.tif").shape == (2, 24, 32)
    np.testing.assert_array_equal(loaded("set")[..., 0], np.moveaxis(PICTURE, 2, 0)[:2])
    Path("set/0.ome.tif").unlink()
    np.testing.assert_array_equal(loaded("set")[0], PICTURE[..., 1:2])


def test_infrared_beside_a_black_border_is_not_opacity():
    bands = np.where(X[..., None] < 20, 0, noise(24, 32, 4) | 1).astype(np.uint8)
    bands[0, -1] = 255
    tifffile.imwrite("a.tif", bands, photometric="rgb")
    np.testing.assert_array_equal(loaded("a.tif")[0], bands)


def test_missing_values_that_are_declared_or_roughly_typed():
    expected = np.where(X < 5, 18, X)[None, ..., None]
    tifffile.imwrite("a.tif", np.where(X < 5, -9999, X).astype("f4"), extratags=[("GDAL_NODATA", "s", 0, "-9999")])
    tifffile.imwrite("b.tif", np.where(X < 5, np.finfo("f4").min, X).astype("f4"))
    np.testing.assert_array_equal(loaded("a.tif"), expected)
    np.testing.assert_array_equal(loaded("b.tif", nodata=-3.40282e38), expected)


def test_misnamed_files_and_broken_exif():
    save_picture("a/png.tif", PICTURE, format="PNG")
    save_picture("a/exif.png", PICTURE, exif=b"Exif\0\0broken bytes")
    tifffile.imwrite("a/tiff.png", PICTURE[None])
    np.testing.assert_array_equal(loaded("a"), [PICTURE] * 3)


def test_depth_is_never_lost_or_mixed_silently():
    Path("a.ppm").write_bytes(b"P6 32 24 65535\n" + PICTURE.astype(">u2").tobytes())
    np.testing.assert_array_equal(loaded("a.ppm")[0], PICTURE)
    save_picture("a/8.png", PICTURE)
    tifffile.imwrite("a/12.tif", PICTURE.astype(np.uint16) * 16)
    assert "another value range" in refused("load-images", "a")


def test_splits_that_look_wrong_are_reported():
    for path, picture in (("train/cat", PICTURE), ("train/dog", PICTURE[::-1]), ("test/cats", PICTURE)):
        save_picture(f"a/{path}/0.png", picture)
    message = run("load-images", "a").stderr
    assert "only test images have the labels cats" in message
    assert "such as a/test/cats/0.png, are copies of training images" in message
    assert "--label-column" in refused("load-images", "a/train/cat", "--holdout", 0.2)


def test_clutter_is_neither_image_nor_class():
    for path in ("a/cat/x.JPG", 'a/chien, "noir" 犬/é y.png', "a/__MACOSX/cat/x.png", "a/.ipynb_checkpoints/x.png"):
        save_picture(path, PICTURE)
    for path in ("a/.DS_Store", "a/cat/._x.jpg", "a/cat/Thumbs.db", "a/README", "a/cat/notes.txt"):
        Path(path).write_text("not a picture")
    Path("a/cat/loop").symlink_to("..")
    message = run("load-images", "a").stderr
    assert column("images.zarr", "id") == ["a/cat/x.JPG", 'a/chien, "noir" 犬/é y.png']
    assert column("images.zarr", "label") == ["cat", 'chien, "noir" 犬']
    assert "1 .txt" in message
    assert 'class train cat 1 chien, "noir" 犬 1 (all) 2' in " ".join(message.split())
    assert "no test split" in message


def test_split_folders_and_numbered_classes():
    save_class_folders("a/Train", noise(3, 4, 4, 3), [10, 2, 1])
    save_class_folders("a/VAL", noise(1, 4, 4, 3, seed=1), [10])
    run("load-images", "a")
    assert column("images.zarr", "label") == ["1", "2", "10", "10"]
    assert column("images.zarr", "split") == ["train"] * 3 + ["test"]
    save_class_folders("a/test", noise(1, 4, 4, 3, seed=2), [2])
    assert "1 val images are left out" in run("load-images", "a").stderr
    assert column("images.zarr", "label") == ["1", "2", "10", "2"]


def test_a_class_may_be_called_train():
    save_class_folders("a", noise(2, 4, 4, 3), ["bus", "train"])
    assert column(cnnpipe.load_images("a"), "label") == ["bus", "train"]


def test_a_flat_folder_is_unlabeled_and_a_limit_takes_every_class():
    save_class_folders("a", noise(8, 4, 4, 3), list("xxxxyyyy"))
    assert column(cnnpipe.load_images("a/x"), "split") == ["unlabeled"] * 4
    assert column(cnnpipe.load_images("a", limit=4), "label") == list("xxyy")


def test_mixed_sizes():
    save_picture("a/1.png", PICTURE)
    save_picture("a/2.png", PICTURE[:, :24])
    message = refused("load-images", "a")
    assert all(word in message for word in ("a/1.png", "a/2.png", "--size"))
    assert "25%" in run("load-images", "a", "--size", 12).stderr

    def resized(pixels, rows, columns):
        return Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BICUBIC)

    np.testing.assert_array_equal(read("images.zarr")[0], resized(PICTURE[:, 4:28], 12, 12))
    np.testing.assert_array_equal(loaded("a", size="6x20", fit="stretch")[0], resized(PICTURE, 6, 20))
    padded = np.pad(resized(PICTURE, 12, 16), [(2, 2), (0, 0), (0, 0)])
    np.testing.assert_array_equal(loaded("a", size=16, fit="pad")[0], padded)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
def test_a_truncated_file_is_named_or_skipped(suffix):
    save_class_folders("a", noise(30, 24, 32, 3), [0] * 30)
    save_picture(path := Path(f"a/0/17b.{suffix}"), noise(24, 32, 3))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert str(path) in refused("load-images", "a")
    assert str(path) in run("load-images", "a", "--skip-bad").stderr
    np.testing.assert_array_equal(read("images.zarr"), noise(30, 24, 32, 3))


def test_a_png_with_a_changed_byte_is_refused():
    save_picture("a.png", noise(24, 32, 3))
    content = bytearray(Path("a.png").read_bytes())
    content[-100] ^= 1
    Path("a.png").write_bytes(content)
    assert "checksum" in refused("load-images", "a.png")


def test_an_enormous_claimed_size_is_refused():
    save_picture("a.png", PICTURE)
    content = bytearray(Path("a.png").read_bytes())
    content[16:24] = struct.pack(">2I", 60_000, 60_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    assert "178,000,000 pixels" in refused("load-images", "a.png")
    tifffile.imwrite("a.tif", PICTURE, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(60_000)
    assert "178,000,000 pixels" in refused("load-images", "a.tif")


def test_a_tiff_with_a_cut_colour_table_is_refused():
    tifffile.imwrite("a.tif", X.astype(np.uint8), photometric="palette", colormap=np.zeros((3, 256), np.uint16))
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages[0].tags["ColorMap"].overwrite(list(range(767)))
    with pytest.raises(cnnpipe.CnnpipeError, match=r"a\.tif has a damaged colour table"):
        cnnpipe.load_images("a.tif")
