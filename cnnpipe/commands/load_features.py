import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cnnpipe.core.features import Features
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.regions import describe
from cnnpipe.core.settings import NetworkSettings, Precision
from cnnpipe.core.steps.step import Step
from cnnpipe.core.values import BandsLike, NumbersLike, PathLike, SizeLike, as_size, one_of
from cnnpipe.errors import UsageError
from cnnpipe.formats.weights.patch_features import Order, read_features
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.pretrained import PretrainedNetwork, files_of_features, is_network
from cnnpipe.running.progress import log
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.features import publish_features
from cnnpipe.store.maps import MapsArtifact


@public
def load_features(
    source: PathLike,
    *,
    patch: SizeLike | None = None,
    order: Order | None = None,
    layer: str | Sequence[str] = (),
    size: SizeLike | None = None,
    precision: Precision = "float32",
    images: PathLike | None = None,
    bands: BandsLike | None = None,
    mean: NumbersLike | None = None,
    deviation: NumbersLike | None = None,
    output: PathLike = "features.zarr",
    threads: int | None = None,
) -> Path:
    """Read features that were learned elsewhere.

    Parameters
    ----------
    source : path
        A pretrained network: "hf:OWNER/MODEL", a model's folder, or a .safetensors or .onnx file. Or patch features:
        a MAT or .npz file, or a folder of .npy files, with optTheta, ZCAWhite and meanPatch, or with W and b.
    patch : size, optional
        The patch size, where the file does not settle it.
    order : {"column-major", "row-major"}, optional
        How optTheta was flattened, where the weights do not show it.
    layer : str or sequence of str
        The network's layers to keep, as `info` lists them. They are averaged down to the coarsest one's grid.
    size : size, optional
        What the network's input is resized to. By default it sees each image at its own size.
    precision : {"float32", "int8"}
        int8 nearly halves a transformer's time.
    images : path, optional
        Images to whose training split the network's bands and their stretch are fitted. Without them, `convolve`
        and `extract` fit these to the images that they are given.
    bands : sequence of int, optional
        The bands that the network sees, counted from 1. Every three make one pass through it.
    mean, deviation : float or sequence of float, optional
        The normalization of pixels in 0..1. By default, what the model's files say, or else ImageNet's.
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
    >>> cnnpipe.load_features("hf:timm/resnet18.a1_in1k", layer=["layer2", "layer3"], output="resnet.zarr")
    PosixPath('resnet.zarr')
    """
    settings = NetworkSettings.of(locals())
    if is_network(source):
        if patch is not None or order is not None:
            raise UsageError(f"`patch` and `order` are for patch features, and {source} is taken for a network")
        with limited_threads(threads):
            return _load_network(source, settings, images, output)
    if Path(source).exists() and (settings != NetworkSettings() or images is not None):
        raise UsageError(f"{source} holds patch features, which take only `patch` and `order`")
    draft = Draft(output, "load-features", source_files=files_of_features(source))
    order = order and one_of(order, Order, "order")
    with limited_threads(threads), draft:
        features = read_features(Path(source), None if patch is None else as_size(patch, "patch"), order)
        log.info(f"Loaded {len(features.weights):,} features of {describe(features.patch_shape)}.")
        with limited_threads(1):  # The folded filters, and so their hash, must not depend on the count.
            return publish_features(draft, features, {"patch": features.patch_shape[:2]}, _suited_range(features))


def _load_network(source: PathLike, settings: NetworkSettings, images: PathLike | None, output: PathLike) -> Path:
    inputs = {} if images is None else {"maps": MapsArtifact.as_input(images)}
    with Draft(output, "load-features", inputs, files_of_features(source)) as draft:
        pretrained = PretrainedNetwork(source)
        network: Step = pretrained.step(settings)
        value_range = ValueRange()
        for training in inputs.values():
            network, value_range = training.fitted(network), training.recipe.loading.value_range
        log.info(f"Loaded {network.describe()}.")
        parameters = {name: value for name, value in dataclasses.asdict(settings).items() if value}
        return publish_features(draft, network, parameters, value_range, layers=list(pretrained.architecture.layers))


def _suited_range(features: Features) -> ValueRange:
    """A mean patch that is nearly flat and above zero lies near the middle of the images' range."""
    mean = features.mean_patch
    if mean is None or not 0 < mean.max() < 2 * mean.min():
        return ValueRange()
    level = float(mean.mean())
    return ValueRange(least=(level, level), largest=(4 * level, 2 * level), typical_peak=2 * level)
