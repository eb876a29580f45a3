import csv
import io
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.maps import value_names
from cnnpipe.core.names import class_numbers, natural_order
from cnnpipe.core.regions import ceil_div, whole
from cnnpipe.core.steps.network import Network
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.labels.tables import safe_id, safe_text
from cnnpipe.formats.weights.patch_features import matlab_variables
from cnnpipe.pipeline.arguments import public
from cnnpipe.running.progress import format_bytes, track
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.destination import plain_file
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact

_MOST_MAT_BYTES = 2**30
_CSV_BYTES_A_VALUE = 13
_CSV_VALUES_AT_ONCE = 2**14


@public
def export(artifact: PathLike, *, output: PathLike) -> Path:
    """Write an artifact as a file for other tools.

    Parameters
    ----------
    artifact : path
        Maps, features, a model or an evaluation.
    output : path
        The .csv, .npy or .mat file to write. Its suffix picks the format.

    Returns
    -------
    Path
        The file's path.

    Examples
    --------
    >>> cnnpipe.export("pooled.zarr", output="features.csv")
    PosixPath('features.csv')
    """
    opened, path = Artifact.as_input(artifact), Path(output)
    writers = _WRITERS["network" if "layers" in opened.attributes else opened.kind]
    if (suffix := path.suffix.lower()) not in writers:
        raise CnnpipeError(f"{opened.path} ({opened.kind}) can be exported as {' or '.join(writers)}, not as {path}")
    chunkings = opened.chunkings | ({"data": MapsArtifact(artifact).chunking} if opened.kind == "maps" else {})
    n_values = sum(math.prod(chunking.shape) for chunking in chunkings.values())
    if suffix == ".mat" and 8 * n_values > _MOST_MAT_BYTES:
        raise CnnpipeError(
            f"{opened.path} would make a MAT file of {format_bytes(8 * n_values)}, and the limit is 1 GiB; "
            "export .npy, or load fewer images with --limit"
        )
    stored_bytes = sum(chunking.n_bytes for chunking in chunkings.values())
    n_bytes = {".csv": _CSV_BYTES_A_VALUE * n_values, ".mat": 8 * n_values}.get(suffix, stored_bytes)
    with plain_file(path, [opened.path], n_bytes) as temporary:
        writers[suffix](opened.path, temporary)
        opened.require_unchanged()
    return path


def _csv_line(cells: Iterable[str]) -> str:
    """Quoted as needed, and with no line end, so that more cells can follow."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _save_mat(file: Path, variables: dict[str, Any]) -> None:
    import scipy.io

    scipy.io.savemat(file, variables, appendmat=False, oned_as="column")


def _cells(name: str, values: Iterable[Any]) -> list[str]:
    as_text = safe_id if name == "id" else safe_text
    return [as_text(value) if isinstance(value, str) else _number_cell(value) for value in values]


def _number_cell(value: float) -> str:
    return "" if math.isnan(value) else str(value)


def _maps_csv(path: Path, file: Path) -> None:
    maps = MapsArtifact(path)
    columns = {name: _cells(name, maps[name].tolist()) for name in ("id", "label", "split", "target") if name in maps}
    number = ",%.17g" if maps.chunking.dtype == "float64" else ",%.9g"  # Enough digits to read back exactly.
    images = (image for span in maps.batches() for image in maps.images(span))
    with file.open("w", newline="", encoding="utf-8") as opened:
        opened.write(_csv_line(columns))
        opened.writelines(f",{name}" for name in value_names(maps.image_shape))
        for *cells, image in zip(*columns.values(), track(images, len(maps), "images"), strict=True):
            opened.write("\n" + _csv_line(cells))
            # As Python objects, a whole row of a large image would take fifty times the image's memory.
            for values in np.array_split(image.ravel(), ceil_div(image.size, _CSV_VALUES_AT_ONCE)):
                opened.write(number * len(values) % tuple(values.tolist()))
        opened.write("\n")


def _maps_npy(path: Path, file: Path) -> None:
    maps = MapsArtifact(path)
    with file.open("wb") as opened:
        header = {"descr": maps.chunking.numpy_dtype.str, "fortran_order": False, "shape": maps.chunking.shape}
        np.lib.format.write_array_header_1_0(opened, header)
        for span in track(maps.batches(), len(maps.batches()), "batches"):
            opened.write(np.ascontiguousarray(maps.data.read((span, *whole(maps.image_shape)))).data)


def _maps_mat(path: Path, file: Path) -> None:
    """The variables and axis orders of the exercise."""
    maps = MapsArtifact(path)
    values = maps.data.read(whole(maps.chunking.shape)) / np.float64(1 / maps.data.scale)
    steps, splits, labels = maps.recipe.steps, maps["split"], maps["label"]
    if steps and maps.attributes["stage"] == "convolve":
        _save_mat(file, {"convolvedFeatures": values.transpose(3, 0, 1, 2)})
        return
    classes = natural_order(filter(None, labels))
    variables: dict[str, Any] = {"classNames": np.array(classes, object)} if classes else {}
    for split in ("train", "test", "unlabeled"):
        chosen = splits == split
        if steps and (chosen.any() or split != "unlabeled"):
            variables[f"pooledFeatures{split.title()}"] = values[chosen].transpose(3, 0, 1, 2)
        elif chosen.any():
            variables[f"{split}Images"] = values[chosen].transpose(1, 2, 3, 0)
        if "target" in maps and chosen.any():
            variables[f"{split}Targets"] = maps["target"][chosen]
        elif labels[chosen].any():
            numbers = class_numbers(labels[chosen], ["", *classes])
            variables[f"{split}Labels"] = np.where(numbers, numbers, np.nan)
    _save_mat(file, variables)


def _features_mat(path: Path, file: Path) -> None:
    features = FeaturesArtifact(path).unfolded()
    if features is None or features.activation.name != "sigmoid":
        raise CnnpipeError(f"the exercise's MAT file holds only sigmoid filters, and {path} has others; export .npy")
    _save_mat(file, matlab_variables(features))


def _network_onnx(path: Path, file: Path) -> None:
    network = FeaturesArtifact(path).step
    assert isinstance(network, Network)
    file.write_bytes(network.graph.read())


def _array_npy(name: str) -> Callable[[Path, Path], None]:
    def write(path: Path, file: Path) -> None:
        with file.open("wb") as opened:
            np.save(opened, Artifact(path)[name])

    return write


def _model_mat(path: Path, file: Path) -> None:
    model = Artifact(path)
    _save_mat(file, {name: model[name] for name in ("weights", "intercept", "classes") if name in model})


def _evaluation_csv(path: Path, file: Path) -> None:
    evaluation = Artifact(path)
    names = "id", "target" if "target" in evaluation else "label", "prediction"
    columns = {name: evaluation[name] for name in names}
    columns["probability"] = np.full(len(columns["id"]), np.nan)
    if chunking := evaluation.chunkings.get("probability"):
        for number in range(chunking.n_chunks):
            images = chunking.region(number)[0]
            columns["probability"][images] = evaluation.read_chunk("probability", number).max(axis=1)
    rows = zip(*(_cells(name, values.tolist()) for name, values in columns.items()), strict=True)
    with file.open("w", newline="", encoding="utf-8") as opened:
        opened.writelines(_csv_line(row) + "\n" for row in (columns, *rows))


_WRITERS: dict[str, dict[str, Callable[[Path, Path], None]]] = {
    "maps": {".csv": _maps_csv, ".npy": _maps_npy, ".mat": _maps_mat},
    "features": {".mat": _features_mat, ".npy": _array_npy("filters")},
    "network": {".onnx": _network_onnx},
    "model": {".mat": _model_mat, ".npy": _array_npy("weights")},
    "scenes": {".csv": _maps_csv},
    "segmentation": {".npy": _array_npy("data")},
    "evaluation": {".csv": _evaluation_csv},
}
