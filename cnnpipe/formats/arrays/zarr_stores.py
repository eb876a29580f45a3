"""The arrays of a Zarr store, with what xarray and OME-Zarr declare about them. Nothing is read until asked for."""

import base64
import dataclasses
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Variable
from cnnpipe.formats.images.declared import AS_STORED, Declared

_OLD_OME_AXES = ("t", "c", "z", "y", "x")  # Before version 0.3 every image had these, and named none.


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_zarr(path: Path) -> list[Variable]:
    import zarr

    opened = zarr.open(path, mode="r")
    if isinstance(opened, zarr.Array):
        return [_variable(path, path.stem, opened)]
    if "bioformats2raw.layout" in _ome_attributes(opened):  # Its images are numbered groups.
        if "1" in opened:
            raise CnnpipeError(f"{path} holds several separate OME images; give one of them, such as {path / '0'}")
        return [_ome_image(path, opened["0"])]
    if "multiscales" in _ome_attributes(opened):
        return [_ome_image(path, opened)]
    return [_variable(path, name, array) for name, array in opened.arrays()]


def _ome_attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _ome_image(path: Path, group: Any) -> Variable:
    pyramid = _ome_attributes(group)["multiscales"][0]
    names = [_ome_axis_name(axis) for axis in pyramid.get("axes", _OLD_OME_AXES)]
    finest, *coarser = (_ome_level(path, group[level["path"]], names) for level in pyramid["datasets"])
    return dataclasses.replace(finest, coarser_levels=tuple(coarser))


def _ome_level(path: Path, array: Any, names: list[str]) -> Variable:
    """Without a time or depth axis of length one."""
    kept = [axis for axis, name in enumerate(names) if name in ("c", "y", "x") or array.shape[axis] > 1]

    def select(region: tuple[slice, ...]) -> Array:
        spans = dict(zip(kept, region, strict=True))
        return np.asarray(array[tuple(spans.get(axis, 0) for axis in range(array.ndim))])

    shape, chunks = tuple(array.shape[axis] for axis in kept), tuple(array.chunks[axis] for axis in kept)
    return Variable(path, "images", shape, select, chunks, tuple(names[axis] for axis in kept))


def _ome_axis_name(axis: str | dict[str, str]) -> str:
    if isinstance(axis, str):
        return axis
    return "c" if axis.get("type") == "channel" else axis["name"].casefold()


def _variable(path: Path, name: str, array: Any) -> Variable:
    dimensions = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return Variable(path, name, array.shape, array.__getitem__, array.chunks, tuple(dimensions), _declared(array))


def _declared(array: Any) -> Declared:
    """The CF conventions, as xarray writes them."""
    if array.dtype.kind not in "iuf":
        return AS_STORED
    scale, offset = _numbers(array.attrs.get("scale_factor", 1)), _numbers(array.attrs.get("add_offset", 0))
    is_packed = Declared(scale=scale, offset=offset).is_packed
    markers = _numbers(array.attrs.get("_FillValue")) + _numbers(array.attrs.get("missing_value"))
    for fill_value in _numbers(array.metadata.fill_value):
        # In Zarr 2, xarray keeps _FillValue here. Zero is also Zarr's own default, and says nothing by itself.
        is_xarrays = "_ARRAY_DIMENSIONS" in array.attrs and (fill_value != 0 or is_packed)
        if is_xarrays or math.isnan(fill_value):
            markers += (fill_value,)
    return Declared(markers, scale, offset) if markers or is_packed else AS_STORED


def _numbers(attribute: Any) -> tuple[float, ...]:
    """In Zarr 3, xarray writes a float marker as the base64 of its eight bytes."""
    if isinstance(attribute, str) and attribute.endswith("="):
        return struct.unpack("<d", base64.b64decode(attribute))
    return () if attribute is None else tuple(np.ravel(attribute).astype(float).tolist())
