from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cnnpipe.core.budget import Memory
from cnnpipe.core.hashes import hash_of, is_among
from cnnpipe.core.regions import Array
from cnnpipe.core.values import PathLike, one_of
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.pipeline import selection
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.checks import require_model_fits
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.pixel_rows import PixelRows, scenes_to_score
from cnnpipe.pipeline.replay import Replay
from cnnpipe.pipeline.rows import ReplayedRows, Rows, StoredRows
from cnnpipe.pipeline.scene_sources import Masks
from cnnpipe.pipeline.scoring import score_into, scoring_bytes
from cnnpipe.pipeline.selection import Globs
from cnnpipe.pipeline.sources import Images, Labels, Source, are_artifacts, as_sources, paths_among, table_or_array
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.metadata import peek
from cnnpipe.store.models import ModelArtifact, input_role


@public
def evaluate(
    model: PathLike = "model.zarr",
    *,
    data: Images | Sequence[PathLike] | None = None,
    split: Literal["test", "train", "all"] = "test",
    labels: PathLike | Labels | None = None,
    masks: Masks | None = None,
    ignore: int | str | None = None,
    skip_seen: bool = False,
    include: Globs | None = None,
    exclude: Globs | None = None,
    label_from: str | None = None,
    group_from: str | None = None,
    skip_bad: bool = False,
    any_range: bool = False,
    layout: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    target_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    output: PathLike = "evaluation.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
) -> dict[str, Any]:
    """Score a model on labelled images, and store each prediction.

    Parameters
    ----------
    model : path
        The model to score.
    data : path, paths or array, optional
        Maps made by the model's recipes, or any labelled source that `load_images` reads. By default, the maps and
        the label table that the model was trained from.
    split : {"test", "train", "all"}
        Which labelled images to score. A raw source that names no splits is scored whole.
    labels : path or array, optional
        A label table that overrides the data's labels or, with an array of images, their labels.
    masks : path or array, optional
        For a model of pixels, the masks of the raw scenes in `data`.
    ignore : int or str, optional
        Their value that means "no label", or "none". By default 0, unless that is one of the model's classes.
    skip_seen : bool
        Leave out the images that the model was trained on.
    include, exclude : str or sequence, optional
        Keep only the images whose paths match one of these globs, or leave those out.
    label_from, group_from : str, optional
        A regular expression that finds each image's label, or its group, in its path.
    skip_bad : bool
        Skip and list the images that cannot be used, instead of stopping.
    any_range : bool
        Take images whose values look as if they were in other units than the training images.
    layout : str, optional
        An array's axis order where it is unclear, from the letters n, h, w and c.
    path_column, label_column, target_column, split_column, group_column : str, optional
        A manifest's own names for its columns.
    output : path
        The evaluation to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.
    memory : int or str, optional
        The most memory to take, in bytes or like "4G". By default, the job's limit.

    Returns
    -------
    dict
        The report: `accuracy`, `confusion`, `per_class` and more for classes; `r2` and `rmse` for numbers.

    Examples
    --------
    >>> report = cnnpipe.evaluate("model.zarr", data="test.npz")
    >>> report["images"]
    30
    """
    options = selection.reading_options(arguments := dict(locals()), wants_labels=True)
    trained, split = ModelArtifact(model), one_of(split, ("test", "train", "all"), "split")
    table, held_labels = table_or_array(labels)
    if data is None:
        data, table = _training_data(trained, table)
    sources = as_sources(data, held_labels)
    allowed = memory_budget(memory)
    with limited_threads(threads) as n_threads, quiet_decoders(), ExitStack() as stack:
        dataset: Rows
        if trained.is_of_pixels and len(sources) == 1 and not _are_maps(sources[0]):
            scenes = scenes_to_score(sources[0], trained, options, arguments, stack)
            dataset = PixelRows(sources[0], scenes, trained, n_threads, any_range)
        elif masks is not None or ignore is not None or (trained.is_of_pixels and not are_artifacts(sources)):
            raise UsageError(
                "`masks` and `ignore` go with a model of pixels, and such a model with one source as `data`"
            )
        elif are_artifacts(sources):
            selection.require_no_path_options(options, sources[0])
            dataset = stored = StoredRows(paths_among(sources), table, read_with=[trained])
            require_model_fits(trained, stored.inputs)
            require_memory(scoring_bytes(trained, len(stored.columns["id"])) + stored.reading_bytes, allowed)
        else:
            entries = _raw_entries(sources, split, options, trained)
            replay = Replay(trained.recipes, len(entries), skip_bad, any_range)
            needed = replay.memory.plus(Memory(scoring_bytes(trained, len(entries)), 0))
            require_memory(needed.peak(1), allowed)
            dataset = ReplayedRows(sources[0], entries, replay, min(n_threads, needed.most_blocks(allowed)), table)
        chosen = _choose(dataset, trained, split, skip_seen)
        files = [*paths_among(sources), *options.files_read, *([Path(table)] if table else [])]
        with Draft(output, "evaluate", {"model": trained} | dataset.by_role, files) as draft:
            report = score_into(draft, trained, dataset, chosen) | {"split": split}
            parameters = {"split": split} | ({"layout": options.layout} if options.layout else {})
            draft.publish("evaluation", parameters, recipe_hash=trained.attributes["recipe_hash"], report=report)
    return report


def _are_maps(source: Source) -> bool:
    return isinstance(source, Path) and peek(source).get("kind") == "maps"


def _raw_entries(sources: Sequence[Source], split: str, options: Reading, trained: ModelArtifact) -> list[Entry]:
    """A source without splits of its own is all in the one asked for."""
    if not sources:
        raise CnnpipeError("there is nothing to score; give maps or a labelled source")
    options.band_count = trained.recipes[0].loading.source_bands
    options.known_classes.update([] if trained.model.classes is None else trained.model.classes.tolist())
    role = "" if split == "all" else split
    entries = [entry for source in sources for entry in selection.gather({role: source}, options)]
    selection.say_what_was_passed_over(options)
    return entries


def _training_data(trained: ModelArtifact, labels: PathLike | None) -> tuple[Sequence[PathLike], PathLike | None]:
    paths = [trained.input_path(input_role(position)) for position in range(len(trained.recipes))]
    if gone := [path for path in paths if not path.exists()]:
        raise CnnpipeError(f"the maps of {trained.path} are not at {gone[0]}; name them with --data")
    if labels is None and (table := trained.attributes["parameters"]["labels"]):
        labels = trained.path.resolve().parent / table
        log.info(f"Using the labels in {table}, as train did.")
        if labels.is_file() and hash_of(labels.read_bytes()) != trained.attributes["parameters"]["labels_hash"]:
            log.warning(f"{table} has changed since {trained.path} was trained; rerun train if training labels did")
    return paths, labels


def _choose(dataset: Rows, trained: ModelArtifact, split: str, skip_seen: bool) -> Array:
    in_split = dataset.columns["split"] == split if split != "all" else dataset.is_labelled
    chosen: Array = in_split & dataset.is_labelled
    if not chosen.any():
        has_other_split = split == "test" and dataset.is_labelled.any()
        remedy = "load some with --test or --holdout, or use --split train" if has_other_split else "give --labels"
        which = "images" if split == "all" else f"{split} images"
        raise CnnpipeError(f"{dataset.name} has no {which} with labels; {remedy}")
    if dataset.is_numeric != (trained.model.classes is None):
        wanted = "classes" if dataset.is_numeric else "numeric targets"
        raise CnnpipeError(f"{trained.path} predicts {wanted}, which {dataset.name} lacks; give them with --labels")
    if n_unlabelled := np.count_nonzero(in_split & ~chosen):
        log.warning(f"{n_unlabelled:,} {split} images have no label and are left out")

    seen = chosen & is_among(dataset.pixel_hashes(), trained["trained_on"]).any(axis=0)
    if not seen.any() or split == "train":
        return chosen
    leaked = seen & (dataset.columns["split"] == "test")
    if skip_seen and (seen == chosen).all():
        raise CnnpipeError(f"{trained.path} was trained on all these images of {dataset.name}; test on others")
    if leaked.any() and not skip_seen:
        raise CnnpipeError(
            f"{trained.path} was trained on {np.count_nonzero(leaked):,} of the test images in {dataset.name}, such "
            f"as {dataset.columns['id'][leaked.argmax()]}; test on others, or leave these out with --skip-seen"
        )
    log.warning(
        f"{np.count_nonzero(seen):,} images that the model was trained on are {'left out' if skip_seen else 'included'}"
    )
    return chosen & ~seen if skip_seen else chosen
