from pathlib import Path
from typing import get_args

from cnnpipe.core.features import Features
from cnnpipe.core.ranges import Peaks
from cnnpipe.core.regions import describe
from cnnpipe.core.settings import PathLike, SizeLike, as_size, one_of
from cnnpipe.formats.weights.patch_features import Order, read_features
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features


def load_features(
    source: PathLike,
    *,
    patch: SizeLike | None = None,
    order: Order | None = None,
    output: PathLike = "features.zarr",
    threads: int | None = None,
) -> Path:
    """Read sigmoid features from a MAT or .npz file, or a folder of .npy files. Returns the output's path."""
    draft = Draft(output, "load-features", source_files=[Path(source)])
    order = order and one_of(order, get_args(Order), "--order")
    # One thread, so that the folded filters, and so their hash, do not depend on the count.
    with limited_threads(threads), limited_threads(1), draft:
        features = read_features(Path(source), None if patch is None else as_size(patch, "--patch"), order)
        log.info(f"Loaded {len(features.weights):,} features of {describe(features.patch_shape)}.")
        return publish_features(draft, features, {"patch": features.patch_shape[:2]}, _suited_peaks(features), [])


def _suited_peaks(features: Features) -> Peaks:
    """A mean patch that is nearly flat and above zero lies near the middle of the images' range."""
    mean = features.mean_patch
    if mean is None or not 0 < mean.max() < 2 * mean.min():
        return Peaks()
    return Peaks(2 * float(mean.mean()), 4 * float(mean.mean()))
