from pathlib import Path
from typing import get_args

from cnnpipe.core.features import Features
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.regions import describe
from cnnpipe.core.values import PathLike, SizeLike, as_size, one_of
from cnnpipe.formats.weights.patch_features import Order, read_features
from cnnpipe.pipeline.arguments import public
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features


@public
def load_features(
    source: PathLike,
    *,
    patch: SizeLike | None = None,
    order: Order | None = None,
    output: PathLike = "features.zarr",
    threads: int | None = None,
) -> Path:
    """Read features that were learned elsewhere.

    Parameters
    ----------
    source : path
        A MAT or .npz file, or a folder of .npy files, with optTheta, ZCAWhite and meanPatch, or with W and b.
    patch : size, optional
        The patch size, where the file does not settle it.
    order : {"column-major", "row-major"}, optional
        How optTheta was flattened, where the weights do not show it.
    output : path
        The features to write.
    threads : int, optional
        The most threads that read and unpack the file.

    Returns
    -------
    Path
        The features' path.

    Examples
    --------
    >>> cnnpipe.load_features("STL10Features.mat")
    PosixPath('features.zarr')
    """
    draft = Draft(output, "load-features", source_files=[Path(source)])
    order = order and one_of(order, get_args(Order), "order")
    with limited_threads(threads), draft:
        features = read_features(Path(source), None if patch is None else as_size(patch, "patch"), order)
        log.info(f"Loaded {len(features.weights):,} features of {describe(features.patch_shape)}.")
        with limited_threads(1):  # The folded filters, and so their hash, must not depend on the count.
            return publish_features(draft, features, {"patch": features.patch_shape[:2]}, _suited_range(features))


def _suited_range(features: Features) -> ValueRange:
    """A mean patch that is nearly flat and above zero lies near the middle of the images' range."""
    mean = features.mean_patch
    if mean is None or not 0 < mean.max() < 2 * mean.min():
        return ValueRange()
    level = float(mean.mean())
    return ValueRange(least=(level, level), largest=(4 * level, 2 * level), typical_peak=2 * level)
