"""Damaged tables, scenes, masks, networks and stacks are read or get one error."""

import json
import random
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

import cnnpipe
from cnnpipe.core.maps import Maps
from cnnpipe.core.settings import NetworkSettings
from cnnpipe.formats.entries import Reading
from cnnpipe.formats.images.declared import Choices
from cnnpipe.formats.labels.path_patterns import as_pattern, captured, glob_filter
from cnnpipe.formats.scenes import classes, map_files, pairs
from cnnpipe.formats.scenes.rasters import from_array, open_raster
from cnnpipe.formats.sources import read_source
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.label_tables import relabelled_entries
from cnnpipe.pipeline.mask_opener import MaskOpener
from cnnpipe.pipeline.pretrained import PretrainedNetwork
from cnnpipe.pipeline.scene import decoded, glimpse
from cnnpipe.pipeline.selection import gather
from tests import tiny_networks
from tests.helpers import noise, save_class_folders, save_picture, stripes
from tests.mutations import N_MUTATIONS, mutated, overwritten, with_odd_value
from tests.scene_helpers import save_geotiff

N_CASES = N_MUTATIONS // 8
TEXT, BINARY = (mutated, with_odd_value, with_odd_value), (mutated, overwritten, overwritten)
READERS = []


def reader(mutations):
    """The function saves some files, and returns those to damage with a way to read them."""
    return lambda prepare: READERS.append(pytest.param(prepare, mutations, id=prepare.__name__))


def written(path, text):
    Path(path).write_text(text)
    return path


def read_scene(path):
    raster = open_raster(Path(path))
    decoded(glimpse(raster), Choices())
    place = raster.georeference.coarser(2, 2)
    place.lies_apart_from(place, raster.shape)
    if place.tags:
        tifffile.imwrite("map.tif", noise(2, 2), extratags=place.for_tifffile())


def read_image(path):
    for entry in read_source(Path(path), Reading()):
        entry.open().shown(Choices())


def read_mask(path, scene):
    classes.name_classes([classes.tally(MaskOpener(None).open(Path(path), scene), scene.shape[:2])], "none")


def read_network(path):
    network = PretrainedNetwork(path).step(NetworkSettings())
    assert np.isfinite(network.mean).all()
    assert np.isfinite(1 / np.array(network.deviation)).all()
    network.describe()


@reader(TEXT)
def label_table():
    save_class_folders("photos", noise(2, 2, 2), "ab")
    entries = gather({"": Path("photos")}, Reading())
    table = written("labels.csv", 'Title\n\n"id";"target";"split"\n"a/0";1,5;"train"\n"C:\\b\\1.png";2.000,5;"test"\n')
    return [table], lambda: relabelled_entries(entries, Path(table), Reading())


@reader(TEXT)
def scene_manifest():
    save_picture("a.png", noise(4, 4))
    table = Path(written("list.csv", '"path","mask","split"\n"1","a.png","a.png","val"\n'))

    def read():
        pairs.has_own_masks(table, Reading())
        for pair in pairs.pair_scenes({"": table}, None, Reading()):
            open_raster(pair.mask or pair.image)

    return [table], read


@reader(TEXT)
def path_patterns():
    def read():
        text = Path("pattern").read_bytes().decode(errors="surrogateescape")
        glob_filter([text], [], Path("a"))("b/c_12.png")
        captured(as_pattern(text, "--label-from"), "a/b/c_12.png", Path("a"))

    return [written("pattern", r"([a-z]+)_\d{1,3}.*")], read


@reader(TEXT)
def geojson():
    save_geotiff("scene.tif", noise(20, 20), transform=rasterio.Affine(1, 0, 0, 0, -1, 20))
    ring = [[3, 17], [9, 17], [9, 5], [3, 17]]
    shapes = {"Polygon": [ring], "LineString": ring[:2], "Point": ring[2]}
    features = [
        {"geometry": {"type": kind, "coordinates": points}, "properties": {"classification": {"names": [kind]}}}
        for kind, points in shapes.items()
    ]
    path = written("a.geojson", json.dumps({"features": features, "crs": {"properties": {"name": "EPSG:32615"}}}))
    scene = open_raster(Path("scene.tif"))
    return [path], lambda: read_mask(path, scene)


@reader(BINARY)
def raster_masks():
    numbers, scene = noise(8, 8) % 3, from_array(noise(8, 8))
    save_picture("mask.bmp", Image.fromarray(numbers).convert("P"))
    tifffile.imwrite("mask.tif", numbers, photometric="palette", colormap=noise(3, 256).astype(np.uint16))
    np.save("mask.npy", numbers.astype(float))
    masks = ["mask.bmp", "mask.tif", "mask.npy"]
    return masks, lambda: [read_mask(mask, scene) for mask in masks]


def save_geotiffs():
    save_geotiff("tiles.tif", noise(20, 20, 4), tiled=True, blockxsize=16, blockysize=16, compress="lzw", nodata=0)
    save_geotiff("strips.tif", noise(6, 6, 2).astype(np.float32), interleave="band")
    return ["tiles.tif", "strips.tif"]


@reader(BINARY)
def tiff_windows_and_georeference():
    files = save_geotiffs()
    return files, lambda: list(map(read_scene, files))


@reader(BINARY)
def whole_images():
    save_picture("a.jpg", noise(8, 8, 3))
    files = [*save_geotiffs(), "a.jpg"]
    return files, lambda: list(map(read_image, files))


@reader(TEXT)
def gdal_notes_and_world_files():
    tifffile.imwrite("a.tif", noise(4, 4))
    save_picture("b.png", noise(4, 4))
    band = '<PAMRasterBand band="1"><NoDataValue>3</NoDataValue><Scale>0.5</Scale><Offset>2</Offset></PAMRasterBand>'
    files = [
        written("a.tif.aux.xml", f"<PAMDataset><GeoTransform>5, 2, 0, 9, 0, -2</GeoTransform>{band}</PAMDataset>"),
        written("b.pgw", "2\n0\n0\n-2\n5\n9\n"),
        written("b.prj", 'LOCAL_CS["site",UNIT["metre",1]]'),
    ]
    return files, lambda: (read_scene("a.tif"), read_image("a.tif"), read_scene("b.png"))


@reader(TEXT)
def zarr_declarations():
    packing = {"scale_factor": 0.5, "add_offset": 2, "missing_value": [3], "_ARRAY_DIMENSIONS": ["band", "y", "x"]}
    zarr.create_array("a.zarr", data=noise(2, 4, 4), attributes=packing, compressors=None)
    pyramid = {"axes": [{"name": "c", "type": "channel"}, "y", "x"], "datasets": [{"path": "0"}]}
    group = zarr.create_group("b.ome.zarr", attributes={"ome": {"multiscales": [pyramid]}})
    group.create_array("0", data=noise(2, 4, 4), compressors=None)
    stores = "a.zarr", "b.ome.zarr"
    files = [f"{store}/zarr.json" for store in stores]
    return files, lambda: [read(store) for store in stores for read in (read_scene, read_image)]


@reader([with_odd_value])
def map_notes():
    save_picture("scene.png", noise(4, 4))
    notes = {"classes": ["1", "b"], "source": "scene.png", "level": 0, "layout": None, "step": [1, 1]}
    result = map_files.Map(Maps.of(noise(1, 4, 4, 1) % 3), notes | {"scene_size": [4, 4]})

    def read():
        tifffile.imwrite("map.tif", noise(4, 4) % 3, description=Path("notes").read_text(), metadata=None)
        cnnpipe.show("map.tif", output="shown.png")

    return [written("notes", result.description)], read


@reader(TEXT)
def network_configuration():
    tiny_networks.save_dinov2()
    tiny_networks.save("resnet", tiny_networks.resnet_weights())
    timm = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5], "std": [0.2, 0.2, 0.2]}}
    files = [
        written("resnet/config.json", json.dumps(timm)),
        written("dinov2/config.json", '{"model_type": "dinov2", "num_attention_heads": 2, "layer_norm_eps": 1e-6}'),
        written("dinov2/preprocessor_config.json", '{"do_normalize": true, "image_mean": 0.5, "image_std": [1, 2, 3]}'),
    ]
    return files, lambda: (read_network("resnet"), read_network("dinov2"))


def with_odd_shape(content, rng):
    """A whole safetensors file, in which one tensor's values are cut into other axes."""
    (length,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    tensor = rng.choice(list(header.values()))
    size = int(np.prod(tensor["shape"]))
    tensor["shape"] = rng.choice([[size], [1, size], tensor["shape"][::-1], [size, 1, 1, 1], [1, 1, 1, size]])
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[8 + length :]


@reader([overwritten, with_odd_shape, with_odd_shape])
def safetensors():
    tiny_networks.save_dinov2()
    tiny_networks.save("resnet", tiny_networks.resnet_weights())
    folders = "resnet", "dinov2"
    return [f"{folder}/model.safetensors" for folder in folders], lambda: list(map(read_network, folders))


@reader(BINARY)
def onnx_file():
    graph = """<ir_version: 8, opset_import: ["": 17]> net (float[n, 3, 8, 8] x) => (float[n, 1, 8, 8] y)
        <float[1, 3, 1, 1] w = {1, 2, 3}> { z = Conv(x, w) y = Relu(z) }"""
    onnx.save(onnx.parser.parse_model(graph), "net.onnx")
    return ["net.onnx"], lambda: read_network("net.onnx")


@reader(TEXT)
def stack():
    images, labels = stripes(12, side=8)
    tables = (
        '[images]\nstage = "load-images"\nsize = [8, 8]\nflip = false\n'
        '[pooled]\nstage = "pool"\nmaps = "images"\ngrid = 2\nop = "statistics"\npower = 0.5\n'
        '[model]\nstage = "train"\nmaps = ["pooled"]\ndecay = 0.1\nloss = "ridge"\n'
    )
    return [written("stack.toml", tables)], lambda: cnnpipe.fit(images, labels=labels, stack="stack.toml", threads=1)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(("prepare", "mutations"), READERS)
def test_a_damaged_file_is_read_or_gets_one_error(prepare, mutations):
    files, read = prepare()
    read()
    rng, n_refused = random.Random(prepare.__name__), 0
    for _ in range(N_CASES):
        victim = Path(rng.choice(files))
        original = victim.read_bytes()
        victim.write_bytes(rng.choice(mutations)(original, rng))
        try:
            with quiet_decoders():
                read()
        except cnnpipe.CnnpipeError:
            n_refused += 1
        victim.write_bytes(original)
    assert n_refused
