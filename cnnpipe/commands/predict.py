import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from cnnpipe.core.linear.model import LinearModel
from cnnpipe.core.regions import Array, spans
from cnnpipe.core.values import PathLike
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.labels.tables import safe_id, safe_text
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.checks import require_model_fits, require_probabilities
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.replay import Replay
from cnnpipe.pipeline.rows import StoredRows
from cnnpipe.pipeline.selection import Globs
from cnnpipe.pipeline.sources import Images, are_artifacts, as_sources, paths_among
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.destination import plain_file
from cnnpipe.store.models import ModelArtifact

_BYTES_A_ROW, _BYTES_A_CLASS = 100, 12


class Prediction(NamedTuple):
    id: str
    prediction: str | float
    probability: float | None  # Of the predicted class, if the model gives any.


class FullPrediction(NamedTuple):
    id: str
    prediction: str | float
    probability: float | None
    probabilities: dict[str, float]  # By class.


@public
def predict(
    source: Images | Sequence[PathLike],
    *,
    model: PathLike = "model.zarr",
    probabilities: bool = False,
    include: Globs | None = None,
    exclude: Globs | None = None,
    skip_bad: bool = False,
    any_range: bool = False,
    layout: str | None = None,
    path_column: str | None = None,
    output: PathLike | TextIO | None = None,
    threads: int | None = None,
) -> list[Prediction | FullPrediction] | None:
    """Apply a model to raw images or to maps.

    Parameters
    ----------
    source : path, paths, array or list of arrays
        Anything that `load_images` reads, or maps made by the model's recipes.
    model : path
        The model to apply.
    probabilities : bool
        Give every class's probability too.
    include, exclude : str or sequence, optional
        Keep only the images whose paths match one of these globs, or leave those out.
    skip_bad : bool
        Skip and list the images that cannot be used, instead of stopping.
    any_range : bool
        Take images whose values look as if they were in other units than the training images.
    layout : str, optional
        An array's axis order where it is unclear, from the letters n, h, w and c.
    path_column : str, optional
        A manifest's own name for its path column.
    output : path or text file, optional
        Stream CSV there, instead of returning the rows.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.

    Returns
    -------
    list or None
        Without `output`, a named tuple an image: `id`, `prediction`, `probability` and, if asked for, `probabilities`.

    Examples
    --------
    >>> cnnpipe.predict("test.npz")[0].prediction
    'ant'
    """
    options = selection.reading_options(locals(), wants_labels=False)
    trained, sources = ModelArtifact(model), as_sources(source)
    linear, files = trained.model, paths_among(sources)
    if trained.is_of_pixels and not are_artifacts(sources):
        raise CnnpipeError(f"{trained.path} classifies pixels, not whole images; use segment SOURCE -o map.tif")
    if probabilities:
        require_probabilities(trained)
    with limited_threads(threads) as n_threads, quiet_decoders():
        if are_artifacts(sources):
            selection.require_no_path_options(options, files[0])
            stored = StoredRows(files)
            require_model_fits(trained, stored.inputs)
            ids, batches = stored.columns["id"], _stored_batches(stored)
        else:
            options.band_count = trained.recipes[0].loading.source_bands
            entries = [entry for source in sources for entry in selection.list_images(source, options)]
            selection.say_what_was_passed_over(options)
            ids = np.array([entry.id for entry in entries], object)
            batches = Replay(trained.recipes, len(entries), skip_bad, any_range).rows(entries, n_threads)
            files += [Path(entry.id) for entry in entries if entry.is_file and output is not None]
        rows = (row for at, values in batches for row in _predictions(ids[at], values, linear, probabilities))
        if output is None:
            return list(rows)
        if isinstance(output, str | os.PathLike):
            n_bytes = len(ids) * (_BYTES_A_ROW + probabilities * _BYTES_A_CLASS * len(linear.intercept))
            destination = plain_file(Path(output), [trained.path, *files, *options.files_read], n_bytes)
            with destination as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
                _write_csv(rows, file)
        else:
            _write_csv(rows, output)
    return None


def _stored_batches(stored: StoredRows) -> Iterator[tuple[Array, Array]]:
    indices = np.arange(len(stored.columns["id"]))
    batches = (indices[span] for span in spans(len(indices), stored.batch_size))
    return zip(batches, stored.rows(np.ones(len(indices), bool)), strict=True)


def _predictions(ids: Array, rows: Array, model: LinearModel, in_full: bool) -> Iterator[Prediction | FullPrediction]:
    scores = model.scores(rows)
    predictions, shares = model.predictions(scores).tolist(), model.probabilities(scores)
    if shares is None or model.classes is None:
        return map(Prediction, ids, predictions, [None] * len(ids), strict=True)
    if not in_full:
        return map(Prediction, ids, predictions, shares.max(axis=1).tolist(), strict=True)
    by_class = (dict(zip(model.classes, row, strict=True)) for row in shares.tolist())
    return map(FullPrediction, ids, predictions, shares.max(axis=1).tolist(), by_class, strict=True)


def _write_csv(rows: Iterable[Prediction | FullPrediction], file: TextIO) -> None:
    writer, n_rows = csv.writer(file, lineterminator="\n"), 0
    for n_rows, row in enumerate(rows, 1):
        by_class = row.probabilities if isinstance(row, FullPrediction) else {}
        if n_rows == 1:  # Not sooner, so that an input refused at once leaves no output.
            writer.writerow([*Prediction._fields, *(f"probability_{name}" for name in by_class)])
        shares = ("" if share is None else f"{share:.6g}" for share in (row.probability, *by_class.values()))
        writer.writerow([safe_id(row.id), safe_text(str(row.prediction)), *shares])
    if not n_rows:
        raise CnnpipeError("there are no usable images to predict")
