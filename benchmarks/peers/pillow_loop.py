"""Loads jpegs/CLASS/*.jpg upright into one Zarr array, a chunk at a time, with plain Pillow."""

from pathlib import Path

import numpy as np
import zarr
from PIL import Image, ImageOps

CHUNK = 512


def read(path):
    with Image.open(path) as picture:
        ImageOps.exif_transpose(picture, in_place=True)
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


paths = sorted(map(str, Path("jpegs").glob("*/*.jpg")))
shape = read(paths[0]).shape
group = zarr.open_group("peer-images.zarr", mode="w")
data = group.create_array("data", shape=(len(paths), *shape), chunks=(CHUNK, *shape), dtype="u1", compressors=None)
for start in range(0, len(paths), CHUNK):
    data[start : start + CHUNK] = np.stack([read(path) for path in paths[start : start + CHUNK]])
for name, values in (("id", paths), ("label", [path.split("/")[1] for path in paths])):
    group.create_array(name, shape=(len(paths),), dtype=str)[:] = np.array(values, object)
