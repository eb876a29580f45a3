import csv
import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from cnnpipe.core.convolution import Maps
from cnnpipe.core.layer import Layer
from cnnpipe.core.ranges import Peaks, full_scale, image_peaks
from cnnpipe.core.regions import Array, spans
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry
from cnnpipe.formats.tables import safe_id, safe_text
from cnnpipe.running.progress import log, track
from cnnpipe.running.threads import limited_threads, map_on_threads
from cnnpipe.stages.arguments import PathLike, as_paths
from cnnpipe.stages.compatibility import require_model_fits, require_trained_range
from cnnpipe.stages.dataset import Dataset
from cnnpipe.stages.decoding import Decoder, quiet_decoders
from cnnpipe.stages.selection import list_images, reading_options
from cnnpipe.store.destination import plain_file
from cnnpipe.store.manifest import peek
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.recipe import Loading, Recipe

_PLAIN_PRODUCTS = 3e9  # NumPy gets through this many multiplications before Numba has started.
_BATCH_VALUES = 2**20


class Prediction(NamedTuple):
    id: str
    prediction: str | float
    probability: float | None  # Of the predicted class; softmax only.


def predict(
    source: PathLike | Sequence[PathLike],
    *,
    model: PathLike = "model.zarr",
    skip_bad: bool = False,
    layout: str | None = None,
    path_column: str | None = None,
    output: PathLike | TextIO | None = None,
    threads: int | None = None,
) -> list[Prediction] | None:
    """Apply a model to raw images or to maps.

    With `output`, a path or an open text file, it streams CSV there. Otherwise it returns the rows.
    """
    trained, paths = ModelArtifact(model), [Path(path) for path in as_paths(source)]
    with limited_threads(threads) as n_threads, quiet_decoders():
        if paths and all(path.is_dir() and peek(path) for path in paths):
            dataset = Dataset(paths)
            require_model_fits(trained, dataset.inputs)
            n_images, batches = len(dataset.inputs[0]), _from_maps(dataset, trained)
        else:
            options = reading_options(layout, path=path_column)
            entries = [entry for path in paths for entry in list_images(path, options)]
            n_images, batches = len(entries), _from_images(entries, trained, skip_bad, n_threads)
            paths += [Path(entry.id) for entry in entries if entry.is_file and output is not None]
        rows = _predictions(batches, trained)
        if output is None:
            return list(rows)
        if isinstance(output, str | os.PathLike):
            destination = plain_file(Path(output), [trained.path, *paths], 100 * n_images)
            with destination as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
                _write_csv(rows, file)
        else:
            _write_csv(rows, output)
    return None


def _predictions(batches: Iterable[tuple[Sequence[str], Array]], trained: ModelArtifact) -> Iterator[Prediction]:
    for ids, scores in batches:
        probabilities = trained.model.probabilities(scores)
        likeliest = [None] * len(ids) if probabilities is None else probabilities.max(axis=1).tolist()
        yield from map(Prediction, ids, trained.model.predictions(scores).tolist(), likeliest)


def _write_csv(rows: Iterable[Prediction], file: TextIO) -> None:
    writer, n_rows = csv.writer(file, lineterminator="\n"), 0
    for n_rows, (name, prediction, probability) in enumerate(rows, 1):
        if n_rows == 1:  # Not sooner, so that an input refused at once leaves no output.
            writer.writerow(Prediction._fields)
        writer.writerow(
            [safe_id(name), safe_text(str(prediction)), "" if probability is None else f"{probability:.6g}"]
        )
    if not n_rows:
        raise CnnpipeError("there are no usable images to predict")


def _from_maps(dataset: Dataset, trained: ModelArtifact) -> Iterator[tuple[Sequence[str], Array]]:
    ids = dataset.columns["id"].tolist()
    for span, rows in zip(spans(len(ids), dataset.batch_size), dataset.rows(np.ones(len(ids), bool)), strict=True):
        yield ids[span], trained.model.scores(rows)


def _from_images(
    entries: list[Entry], trained: ModelArtifact, skip_bad: bool, n_threads: int
) -> Iterator[tuple[Sequence[str], Array]]:
    chains = _chains(trained.recipes, len(entries))
    loadings = list(dict.fromkeys(recipe.loading for recipe in trained.recipes))
    shapes = [loading.shape for loading in loadings] + [layer.output_shape for chain in chains for layer in chain]
    batches = spans(
        len(entries), min(64, max(4, len(entries) // n_threads), 4 * _BATCH_VALUES // max(map(math.prod, shapes)))
    )
    load = functools.partial(_load, loadings=loadings, trained=trained, skip_bad=skip_bad)

    def score(batch: list[Entry] | tuple[list[str], dict[Loading, Array]]) -> tuple[Sequence[str], Array]:
        ids, images = load(batch) if isinstance(batch, list) else batch
        parts = []
        for recipe, chain in zip(trained.recipes, chains, strict=True):
            values = images[recipe.loading]
            for layer in chain:
                values = layer.apply(Maps.of(values))
            parts.append(values.reshape(len(ids), math.prod(values.shape[1:])))
        return ids, trained.model.scores(np.hstack(parts))

    # Files are decoded on every thread. An array is read in order, on this one.
    work = (entries[span] if all(e.is_file for e in entries[span]) else load(entries[span]) for span in batches)
    return track(map_on_threads(score, work, n_threads), len(batches), "batches")


def _chains(recipes: list[Recipe], n_images: int) -> list[list[Layer]]:
    plain = [recipe.layers(np.float64) for recipe in recipes]
    convolving = (layer for chain in plain for layer in chain)
    products = sum(
        math.prod(x.size) * (x.convolution.bank.filters.size + 100 * x.convolution.n_channels)
        for x in convolving
        if x.convolution
    )
    return plain if n_images * products < _PLAIN_PRODUCTS else [recipe.layers(np.float32) for recipe in recipes]


def _load(
    entries: list[Entry], loadings: list[Loading], trained: ModelArtifact, skip_bad: bool
) -> tuple[list[str], dict[Loading, Array]]:
    """The usable images' ids, and their scaled pixels as each of the model's inputs loaded them."""
    ids, skipped = list[str](), list[str]()
    images = {loading: np.empty((len(entries), *loading.shape)) for loading in loadings}
    dtypes = set()
    for entry in entries:
        for loading in loadings:
            nodata = None if loading.nodata is None else float(loading.nodata)
            decoded = Decoder((loading.shape[0], loading.shape[1]), loading.fit, nodata, skip_bad).one(entry, skipped)
            if decoded is None:
                break
            images[loading][len(ids)] = _scaled(decoded[0], loading, entry.id, trained)
            dtypes.add(decoded[0].dtype.name)
        else:
            ids.append(entry.id)
    for reason in skipped:
        log.warning(f"skipped: {reason}")
    if ids and not dtypes == {loadings[0].dtype} <= {"uint8", "uint16"}:  # The same integers have the same units.
        peaks = Peaks.of(image_peaks(images[loadings[0]][: len(ids)]))
        require_trained_range(peaks, max(dtypes), loadings[0], ids[0], trained.path)
    return ids, {loading: values[: len(ids)] for loading, values in images.items()}


def _scaled(pixels: Array, loading: Loading, name: str, trained: ModelArtifact) -> Array:
    if (pixels.shape[2], loading.shape[2]) not in ((1, 3), (loading.shape[2],) * 2):
        raise CnnpipeError(
            f"{name} has {pixels.shape[2]} channels and {trained.path} was trained on {loading.shape[2]}; "
            "give images like the training ones"
        )
    scale = loading.full_scale if pixels.dtype == loading.dtype else full_scale(pixels.dtype, abs(pixels).max())
    return pixels * np.float64(1 / scale)
