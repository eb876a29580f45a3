"""What `show` draws for an evaluation: a chart, and the images that the model got most wrong."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cnnpipe.core.loading import Loading
from cnnpipe.core.maps import Maps
from cnnpipe.core.regions import Array
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.formats.sources import read_source
from cnnpipe.pipeline.intake import Intake
from cnnpipe.pipeline.pictures import bands_of, image_tiles, preview, stored_tiles
from cnnpipe.plots import charts, pages, sheets
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import ModelArtifact, input_role
from cnnpipe.store.sources import recorded

_MOST_MISTAKES, _N_ACROSS, _SIDE = 15, 5, 192
_GONE = "moved or changed"


def draw_evaluation(evaluation: Artifact, bands: Sequence[int]) -> Image.Image:
    report = evaluation.attributes["report"]
    if "target" in evaluation:
        chart = charts.regression_chart(report, evaluation["target"], evaluation["prediction"])
        title, worst, guesses = _largest_errors(evaluation)
        truths = [f"{target:.4g}" for target in evaluation["target"][worst]]
    else:
        chart = charts.confusion_chart(report)
        title, worst, guesses = _surest_mistakes(evaluation)
        truths = evaluation["label"][worst].tolist()
    if not len(worst) or "mean_iou" in report:  # One pixel makes no picture.
        return chart

    names = evaluation["id"][worst].tolist()
    tiles, note = _stored(evaluation, names, bands) or _from_sources(evaluation, worst, bands)
    folder = os.path.commonprefix(names).rpartition("/")[0]  # noqa: RUF071 (ids are not all paths)
    captioned = [
        sheets.captioned(tile, f"true: {truth}", f"predicted: {guess}", detail=name[len(folder) + bool(folder) :])
        for tile, truth, guess, name in zip(tiles, truths, guesses, names, strict=True)
    ]
    place = f"The files are in {folder}/" if folder else ""
    return pages.beside(chart, pages.page(sheets.sheet(captioned, _N_ACROSS, gap=10), title, place, note))


def _largest_errors(evaluation: Artifact) -> tuple[str, Array, list[str]]:
    """A title, the images' indices, and their predictions in words."""
    predictions = evaluation["prediction"]
    worst = np.argsort(-np.abs(predictions - evaluation["target"]), kind="stable")[:_MOST_MISTAKES]
    return f"The {len(worst)} largest errors", worst, [f"{value:.4g}" for value in predictions[worst]]


def _surest_mistakes(evaluation: Artifact) -> tuple[str, Array, list[str]]:
    predictions = evaluation["prediction"]
    name, form = ("probability", "{:.0%}") if "probability" in evaluation else ("score", "score {:.2f}")
    confidence = evaluation[name].max(axis=1)
    wrong = np.flatnonzero(predictions != evaluation["label"])
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")][:_MOST_MISTAKES]
    title = (
        f"The {len(worst)} most confident of {len(wrong):,} mistakes" if len(wrong) > len(worst) else "Every mistake"
    )
    return title, worst, [f"{predictions[index]} ({form.format(confidence[index])})" for index in worst]


def _stored(evaluation: Artifact, names: list[str], bands: Sequence[int]) -> tuple[list[Image.Image], str] | None:
    """From the images that the scored maps were made of, if there are such."""
    role = input_role(0)
    if role not in evaluation.attributes["inputs"] or not evaluation.has_input(role):
        return None
    if (images := MapsArtifact(evaluation.input_path(role)).origin()) is None:
        return None
    positions = {name: index for index, name in enumerate(images["id"])}
    return stored_tiles(images, [positions[name] for name in names], bands, _SIDE)


def _from_sources(evaluation: Artifact, worst: Array, asked: Sequence[int]) -> tuple[list[Image.Image], str]:
    """Read again as the model saw them. A blank stands for an image that is no longer what was scored."""
    if "pixel_hash" not in evaluation or not evaluation.has_input("model"):
        return [sheets.blank_tile("no image", (_SIDE, _SIDE))] * len(worst), "Rerun evaluate to see the images."
    loading = ModelArtifact(evaluation.input_path("model")).recipes[0].loading
    bands, names = bands_of(loading, asked), evaluation["id"][worst].tolist()
    hashes = dict(zip(names, evaluation["pixel_hash"][worst], strict=True))
    previews = {}
    for entry in _candidates(evaluation, names, loading):
        with contextlib.suppress(CnnpipeError):
            pixels, facts, _ = Intake(loading).batch([entry], slice(0, 1))
            if facts["hash"][0] == hashes[entry.id]:
                previews[entry.id] = preview(Maps.of(pixels, 1 / loading.full_scale), 0, bands.channels, _SIDE)
    tiles, note = image_tiles(list(previews.values()), loading, bands, _SIDE) if previews else ([], "")
    found = dict(zip(previews, tiles, strict=True))
    blank = sheets.blank_tile(_GONE, tiles[0].size if tiles else (_SIDE, _SIDE))
    n_gone = len(names) - len(found)
    warning = f"{n_gone} of the images have {_GONE} since, or were in memory." if n_gone else ""
    return [found.get(name, blank) for name in names], f"{note} {warning}".strip()


def _candidates(evaluation: Artifact, names: list[str], loading: Loading) -> Iterator[Entry]:
    """An id is a path from one of the folders that commands ran in, or a place in a file of arrays."""
    layout = evaluation.attributes["parameters"].get("layout")

    def listed(path: Path) -> list[Entry]:
        with contextlib.suppress(CnnpipeError, OSError):
            return read_source(path, Reading(layout, wants_labels=False, band_count=loading.source_bands))
        return []

    for folder in recorded(evaluation, "working_folders"):
        for name in names:
            yield from (entry._replace(id=name) for entry in listed(folder / name)[:1])
    for path in recorded(evaluation, "files"):
        if any(f"{path.name}:" in name for name in names):
            yield from (entry for entry in listed(path) if entry.id in names)
