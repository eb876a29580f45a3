import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cnnpipe.commands.convolve import convolve
from cnnpipe.commands.extract import extract
from cnnpipe.commands.learn_features import learn_features
from cnnpipe.commands.load_features import load_features
from cnnpipe.commands.load_images import load_images
from cnnpipe.commands.pool import pool
from cnnpipe.commands.train import train
from cnnpipe.core.hashes import hash_of
from cnnpipe.core.settings import Precision
from cnnpipe.core.values import PathLike, as_count
from cnnpipe.errors import UsageError, about
from cnnpipe.pipeline.arguments import also_takes, public
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.listing import Listing, list_entries
from cnnpipe.pipeline.pretrained import PretrainedNetwork
from cnnpipe.pipeline.scene_sources import SceneListing, list_scenes
from cnnpipe.pipeline.search.scenes import search_scenes
from cnnpipe.pipeline.search.towers import IMAGES
from cnnpipe.pipeline.search.whole_images import Found, search
from cnnpipe.pipeline.search.with_network import search_with_network
from cnnpipe.pipeline.sources import Images
from cnnpipe.pipeline.stacks import read_stack
from cnnpipe.pipeline.workshop import Workshop
from cnnpipe.running.limits import memory_budget, require_memory
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads, thread_count
from cnnpipe.store import destination
from cnnpipe.store.models import ModelArtifact

_STAGES: dict[str, Callable[..., Any]] = {
    "load-images": load_images,
    "load-features": load_features,
    "learn-features": learn_features,
    "convolve": convolve,
    "pool": pool,
    "extract": extract,
    "train": train,
}
_LEAST_BYTES = 800 * 2**20  # The search and the learning, which do not grow with the number of images.
_WEIGHT_COPIES = 4  # Of a network, while its layers are picked and it is made ready to run.
_THREAD_BYTES = 80 * 2**20  # What each further thread adds to those.
_RESIDENT_BYTES = 250 * 2**20  # What earlier stages leave in the process: libraries and compiled kernels.
_SOURCES = ("source", "train", "test", "unlabeled", "labels", "masks")


@public
@also_takes(load_images)
def fit(
    source: Images | None = None,
    *,
    balance: bool = False,
    network: PathLike | None = None,
    precision: Precision | None = None,
    stack: PathLike | None = None,
    work: PathLike | None = None,
    seed: int = 0,
    output: PathLike = "model.zarr",
    threads: int | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Path:
    """Go from labelled images to a model, choosing the settings by validation on the training split.

    It runs the ordinary stages into a work folder, and writes its choice to `stack.toml` there. A second run skips
    what is finished.

    Parameters
    ----------
    source : path, array or list of arrays, optional
        Anything that `load_images` reads.
    balance : bool
        Give each class the same total weight, in choosing and in training.
    network : path, optional
        A pretrained network to build on, as `load_features` takes it. Without one, nothing is downloaded.
    precision : {"float32", "int8"}, optional
        The network's. By default it is int8 for DINOv2, and float32 for the others.
    stack : path, optional
        A stack file to run, with no search.
    work : path, optional
        The work folder. By default it is named like the output: model.work.
    seed : int
        Fixes every stage's random choices.
    output : path
        The model to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.
    memory : int or str, optional
        The most memory to take, in bytes or like "4G". By default, the job's limit.
    scheduler : str, optional
        The address of a Dask cluster to extract the features on.
    train, test, unlabeled, labels, size, fit, classes, limit, holdout, flip, nodata, skip_bad, any_range, layout
        As in `load_images`. Without `size`, the search picks one.
    masks, ignore, level, pixels, unlabeled_pixels
        Likewise. With masks, the model classifies pixels, and `segment` applies it.
    include, exclude, label_from, group_from, bands, sample
        Likewise.
    path_column, label_column, target_column, split_column, group_column
        Likewise.

    Returns
    -------
    Path
        The model's path.

    Examples
    --------
    >>> cnnpipe.fit(train="train.npz", test="test.npz", output="best.zarr")
    PosixPath('best.zarr')
    """
    if (precision and not network) or (network and stack):
        raise UsageError("`precision` goes with `network`, and neither goes with `stack`, which names its own features")
    model, loading = Path(output), _given(options | {"source": source})
    destination.require_replaceable(model, "train")
    folder = model.with_suffix(".work") if work is None else Path(work)
    given_stack = None if stack is None else read_stack(Path(stack))
    pretrained = PretrainedNetwork(network) if network else None
    weight_bytes = pretrained.n_bytes if pretrained else 0
    least, allowed = _LEAST_BYTES + _WEIGHT_COPIES * weight_bytes, memory_budget(memory)
    require_memory(least, allowed)
    threads = min(thread_count(threads), 2 + (allowed - least) // _THREAD_BYTES)
    arguments = _defaults() | {"seed": seed} | loading
    listing = list_scenes(arguments, folder / IMAGES) or list_entries(arguments)
    destination.require_apart(model, listing.files)

    defaults = {"seed": as_count(seed, "seed", 0), "balance": balance, "threads": threads, "scheduler": scheduler}
    defaults["memory"] = allowed - _RESIDENT_BYTES - 2 * weight_bytes
    workshop = Workshop(folder, _STAGES, loading, _stamp(listing, loading), defaults)
    with limited_threads(threads), quiet_decoders(), _removed_if_empty(folder):
        if given_stack:
            with about(stack):
                workshop.check(given_stack)
            workshop.run(given_stack, model)
            log.info(f"{_validated(model)}.")
        else:
            workshop.require_stack_unedited()
            if isinstance(listing, SceneListing):
                found = search_scenes(workshop, pretrained, precision)
            else:
                task = workshop, listing.entries, balance
                found = search_with_network(*task, pretrained, precision) if pretrained else search(*task)
            _finish(workshop, found, model)
    return model


def _defaults() -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(load_images).parameters.items()}


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Only what the user asked for overrides a stack's own settings."""
    unset = (type(None), bool, tuple)
    return {name: value for name, value in arguments.items() if not isinstance(value, unset) or value}


def _stamp(listing: Listing | SceneListing, loading: dict[str, Any]) -> str:
    return hash_of([listing.stamp(), {name: repr(value) for name, value in loading.items() if name not in _SOURCES}])


@contextlib.contextmanager
def _removed_if_empty(folder: Path) -> Iterator[None]:
    """A refused source leaves no new folder behind."""
    is_new = not folder.exists()
    try:
        yield
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def _finish(workshop: Workshop, found: Found, model: Path) -> None:
    remark = (
        f"cnnpipe fit chose: {found.choice}.\nEach table is one stage and its options. Run an edited copy with --stack."
    )
    path = workshop.write_stack(found.stack, remark)
    workshop.run(found.stack, model)
    log.info(f"Chose {found.choice}; see {path}.")
    log.info(f"{_validated(model)}; band statistics alone give {found.baseline:.3f}.")
    log.info("The same images made the choices, so that runs high: report the test score that evaluate gives.")


def _validated(model: Path) -> str:
    training = ModelArtifact(model).attributes["training"]
    if (score := training["cross_validated_score"]) is None:
        return f"The training {training['score_name']} is {training['training_score']:.3f}"
    return f"The cross-validated {training['score_name']} is {score:.3f}"
