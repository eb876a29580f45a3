import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from cnnpipe.core.regions import Array, spans
from cnnpipe.core.settings import PathLike, as_paths
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.labels.tables import safe_id, safe_text
from cnnpipe.pipeline.checks import require_model_fits
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.replay import Replay
from cnnpipe.pipeline.rows import Dataset
from cnnpipe.pipeline.selection import list_images, reading_options
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.destination import plain_file
from cnnpipe.store.metadata import peek
from cnnpipe.store.models import ModelArtifact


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
            options = reading_options(layout, wants_labels=False, path=path_column)
            entries = [entry for path in paths for entry in list_images(path, options)]
            n_images, batches = len(entries), Replay(trained, skip_bad, len(entries)).scores(entries, n_threads)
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
