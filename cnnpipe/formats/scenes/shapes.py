"""Masks from vector shapes: GeoJSON as QuPath or QGIS write it, Shapefile and GeoPackage. Needs the geo extra."""

import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnpipe.core.regions import Array, Region, shape_of
from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.formats.entries import reading
from cnnpipe.formats.labels.spelling import clean_label
from cnnpipe.formats.scenes.masks import NO_LABEL, Mask
from cnnpipe.formats.scenes.rasters import Raster

try:
    import pyogrio
    import rasterio
    import rasterio.features
    import rasterio.warp
    import shapely
except ImportError as error:
    raise missing_extra("geo", "Reading vector shapes") from error

_USUAL_COLUMNS = ("classification", "label", "class", "classname", "class_name", "name")
# GDAL goes by content, and some of its other formats name files and addresses to fetch.
_SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3"}
_LONGITUDE_LATITUDE = "EPSG:4326"
_FARTHEST_PIXEL = 2**31  # GDAL draws in 32-bit integers.


class Shapes(NamedTuple):
    path: Path
    geometries: Array
    labels: list[str]
    crs: str | None
    is_in_pixels: bool  # QuPath counts pixels even on an image that has a place.


class Placed(NamedTuple):
    mask: Mask
    is_inside: Array  # For each shape, whether it meets the scene.
    is_by_place: bool  # Whether coordinates on the Earth, and not pixel numbers, put them there.


def read_shapes(path: Path, label_column: str | None) -> Shapes:
    """Those that have a class."""
    with reading(path, "vector shapes"), np.errstate(invalid="ignore"):
        geometries, columns, crs = _read_layer(path) if path.suffix.lower() in _SIGNATURES else _read_geojson(path)
        if not len(geometries):
            raise CnnpipeError(f"{path} holds no shapes; draw some, and export them again")
        labels = [_as_label(value) for value in columns[_choose_column(path, list(columns), label_column)]]
    has_class = np.array([bool(label) for label in labels]) & shapely.is_geometry(geometries)
    has_class &= ~shapely.is_empty(geometries)
    if not has_class.any():
        raise CnnpipeError(f"no shape in {path} has a class; give each one, or name another --label-column")
    is_from_qupath = crs is None and not {"objectType", "object_type", "isLocked"}.isdisjoint(columns)
    return Shapes(path, geometries[has_class], np.array(labels)[has_class].tolist(), crs, is_from_qupath)


def _read_layer(path: Path) -> tuple[Array, dict[str, Any], str | None]:
    signature = _SIGNATURES[path.suffix.lower()]
    with path.open("rb") as file:
        if file.read(len(signature)) != signature:
            raise ValueError(f"it is no {path.suffix} file")
    layers = [name for name, geometry_type in pyogrio.list_layers(path.resolve()) if geometry_type]
    if len(layers) != 1:
        raise CnnpipeError(f"{path} has {len(layers)} layers of shapes; export the one with the labels alone")
    facts, _, geometries, columns = pyogrio.raw.read(path.resolve(), layer=layers[0], force_2d=True)
    return shapely.from_wkb(geometries), dict(zip(facts["fields"], columns, strict=True)), facts["crs"]


def _read_geojson(path: Path) -> tuple[Array, dict[str, Any], str | None]:
    """QuPath also writes a bare list of features, or a single one."""
    content = json.loads(path.read_bytes())
    collection: dict[str, Any] = {"features": content} if isinstance(content, list) else content
    features = collection.get("features", [collection])
    if not all("geometry" in feature for feature in features):
        raise ValueError("it is JSON, but not GeoJSON")
    geometries = [shapely.geometry.shape(feature["geometry"]) if feature["geometry"] else None for feature in features]
    properties = [feature.get("properties") or {} for feature in features]
    names = dict.fromkeys(name for one in properties for name in one)
    columns = {name: [one.get(name) for one in properties] for name in names}
    crs = None
    if declared := collection.get("crs"):
        code = re.search(r"EPSG:[\d.]*:?(\b\d+)$|CRS84$", declared["properties"]["name"])
        if code is None:
            raise ValueError("its CRS is no EPSG code")
        crs = f"EPSG:{code[1]}" if code[1] else _LONGITUDE_LATITUDE
    return np.array(geometries, object), columns, crs


def _choose_column(path: Path, names: list[str], given: str | None) -> str:
    by_plain_name = {name.casefold(): name for name in names}
    wanted = [given.casefold()] if given else [*_USUAL_COLUMNS, *(by_plain_name if len(names) == 1 else ())]
    if found := [by_plain_name[name] for name in wanted if name in by_plain_name]:
        return found[0]
    problem = f"has no column '{given}'" if given else "has no column named class or label"
    raise CnnpipeError(f"{path} {problem}; it has {', '.join(names) or 'none'}, so name one with --label-column")


def _as_label(value: Any) -> str:
    if isinstance(value, dict):  # QuPath's classification, which may be derived, as in "Tumor: Positive".
        value = value.get("name") or ": ".join(value.get("names", ()))
    return "" if value is None else clean_label(str(value))


def place_shapes(shapes: Shapes, scene: Raster) -> Placed:
    """A pixel takes the class of the smallest shape that covers its centre."""
    with reading(shapes.path, f"shapes on {scene.name}"):
        geometries, is_by_place = _in_pixels(shapes, scene)
    is_inside = shapely.intersects(shapely.envelope(geometries), shapely.box(0, 0, scene.shape[1], scene.shape[0]))
    class_names, numbers = np.unique(shapes.labels, return_inverse=True)
    tree, areas = shapely.STRtree(geometries), shapely.area(geometries)

    def read(window: Region) -> Array:
        rows, columns = window
        drawn = np.full(shape_of(window), NO_LABEL, np.int32)
        met = np.sort(tree.query(shapely.box(columns.start, rows.start, columns.stop, rows.stop)))
        if len(met):
            largest_first = met[np.argsort(-areas[met], kind="stable")]
            # Half a turn about the origin keeps GDAL from taking the first window for one with no place.
            turned = shapely.transform(geometries[largest_first], np.negative)
            transform = rasterio.Affine(-1, 0, -columns.start, 0, -1, -rows.start)
            rasterio.features.rasterize(
                zip(turned, numbers[largest_first], strict=True), out=drawn, transform=transform
            )
        return drawn

    return Placed(Mask(str(shapes.path), read, class_names=class_names.tolist()), is_inside, is_by_place)


def _in_pixels(shapes: Shapes, scene: Raster) -> tuple[Array, bool]:
    crs, transform = _place_of(Path(scene.name))
    points = shapely.get_coordinates(shapes.geometries)
    is_by_place = not (shapes.is_in_pixels or transform.is_identity)
    if is_by_place:
        could_be_degrees = bool((np.abs(points) <= (180, 90)).all())
        own_crs = shapes.crs or (_LONGITUDE_LATITUDE if could_be_degrees else crs)  # GeoJSON need not name degrees.
        x, y = rasterio.warp.transform(own_crs, crs, *points.T) if crs else points.T
        points = np.column_stack([x, y, np.ones(len(points))]) @ np.reshape(~transform, (3, 3))[:2].T
    elif points[:, 1].mean() < 0:  # QGIS hangs an image that has no place below the origin.
        points[:, 1] *= -1
    if not (np.abs(points) < _FARTHEST_PIXEL).all():
        raise ValueError("some coordinates are no numbers, or lie billions of pixels away; check their CRS")
    return shapely.set_coordinates(shapes.geometries.copy(), points / scene.reduction[::-1]), is_by_place


def _place_of(path: Path) -> tuple[Any, Any]:
    """The CRS and the transform of the finest level, from the file's tags or from a world file beside it."""
    driver = {b"II": "GTiff", b"MM": "GTiff", b"\x89P": "PNG", b"\xff\xd8": "JPEG"}.get(_first_bytes(path))
    if driver is None:
        return None, rasterio.Affine.identity()
    with warnings.catch_warnings(action="ignore"), rasterio.open(path.resolve(), driver=driver) as opened:
        return opened.crs, opened.transform


def _first_bytes(path: Path) -> bytes:
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(2)
