"""Features that were learned elsewhere: the exercise's MAT file and its Python ports.

In all of them a patch's index is row + a·column + a·b·channel, as in MATLAB.
"""

import logging
import math
from pathlib import Path
from typing import Literal

import numpy as np

from cnnpipe.core.features import Features
from cnnpipe.core.regions import Array, Size, describe
from cnnpipe.errors import CnnpipeError, about
from cnnpipe.formats.arrays.variables import open_variables
from cnnpipe.formats.entries import Variable

type Order = Literal["column-major", "row-major"]

_NAMES = {
    "optTheta": ("opttheta", "optparam", "theta"),
    "ZCAWhite": ("zcawhite", "whitening"),
    "meanPatch": ("meanpatch",),
    "W": ("w", "w1"),
    "b": ("b", "b1"),
    "patchSize": ("patchsize",),
}


def square_patch(size: int) -> tuple[int, int, int] | None:
    """The square grey or colour patch with this many values. No size has both."""
    shapes = ((math.isqrt(size // n_channels),) * 2 + (n_channels,) for n_channels in (1, 3))
    return next((shape for shape in shapes if math.prod(shape) == size), None)


def matlab_positions(patch_shape: tuple[int, int, int]) -> Array:
    """For each value of a (row, column, channel) patch, its index in MATLAB's order."""
    return np.arange(math.prod(patch_shape)).reshape(patch_shape, order="F").ravel()


def read_features(path: Path, patch: Size | None, order: Order | None) -> Features:
    if not path.exists():
        raise CnnpipeError(f"{path} does not exist; check the path. A model on the Hub is hf:OWNER/MODEL")
    variables: dict[str, Variable] = {}
    for file in sorted(path.glob("[!.]*.npy")) if path.is_dir() else [path]:
        variables |= open_variables(file)
    arrays = {name: variables[key].read() for name, keys in _NAMES.items() for key in keys if key in variables}
    with about(path):
        needed = ("W", "b") if arrays.keys() & {"W", "b"} else ("optTheta", "ZCAWhite", "meanPatch")
        if missing := [name for name in needed if name not in arrays]:
            found = ", ".join(variable.name for variable in variables.values()) or "nothing"
            raise CnnpipeError(
                f"{missing[0]} is missing (it has {found}); give optTheta, ZCAWhite and meanPatch, or W and b"
            )
        for name, values in arrays.items():
            if values.dtype.kind not in "uif" or not values.size or not np.isfinite(values).all():
                raise CnnpipeError(f"{name} is empty or holds NaN, infinity or values that are not real numbers")
        return _assemble({name: values.astype(np.float64) for name, values in arrays.items()}, patch, order)


def _assemble(arrays: dict[str, Array], patch: Size | None, order: Order | None) -> Features:
    decoder = decoder_bias = None
    if patch is None and arrays.get("patchSize", np.empty(0)).size == 2 and arrays["patchSize"].min() >= 1:
        patch = int(arrays["patchSize"].flat[0]), int(arrays["patchSize"].flat[1])
    if "W" in arrays:
        weights, bias = arrays["W"], arrays["b"].ravel()
        if weights.ndim == 4:
            if patch not in (None, weights.shape[1:3]):
                raise CnnpipeError(f"W is {describe(weights.shape)}; it must be (feature, row, column, channel)")
            patch = weights.shape[1], weights.shape[2]
            weights = weights.transpose(0, 3, 2, 1).reshape(len(weights), -1)
        weights = weights.T if weights.ndim == 2 and len(weights) != len(bias) else weights
        if weights.ndim != 2 or len(weights) != len(bias):
            raise CnnpipeError(f"W is {describe(arrays['W'].shape)}; it needs a row for each of b's {len(bias)} values")
    else:
        weights, decoder, bias, decoder_bias = _unpack(arrays["optTheta"].ravel(), arrays["meanPatch"].size, order)

    size = weights.shape[1]
    shape = (*patch, size // math.prod(patch)) if patch else square_patch(size)
    if shape is None or math.prod(shape) != size:
        wrong = f"do not fill {describe(patch)} patches" if patch else "are not square grey or colour patches"
        raise CnnpipeError(f"features of {size} values {wrong}; give the right --patch AxB")
    whitening, mean_patch = arrays.get("ZCAWhite"), arrays.get("meanPatch")
    whitening_fits = whitening is None or whitening.shape == (size, size)
    if not whitening_fits or (mean_patch is not None and mean_patch.size != size):
        raise CnnpipeError(f"ZCAWhite must be {size}x{size} and meanPatch must have {size} values, to fit the weights")
    at = matlab_positions(shape)
    return Features(
        shape,
        weights[:, at],
        bias,
        whitening=None if whitening is None else whitening[np.ix_(at, at)],
        mean_patch=None if mean_patch is None else mean_patch.ravel()[at],
        decoder=None if decoder is None else decoder[at],
        decoder_bias=None if decoder_bias is None else decoder_bias[at],
    )


def _unpack(theta: Array, size: int, order: Order | None) -> tuple[Array, Array, Array, Array]:
    """[W1(:); W2(:); b1; b2]. A trained encoder resembles its transposed decoder, in the right order only."""
    n_features, leftover = divmod(len(theta) - size, 2 * size + 1)
    if leftover or n_features < 1:
        raise CnnpipeError(f"optTheta's {len(theta):,} values fit no autoencoder on meanPatch's {size} values")
    first, second, bias, decoder_bias = np.split(theta, np.cumsum([n_features * size] * 2 + [n_features]))
    readings: dict[Order, tuple[Array, Array]] = {
        "column-major": (first.reshape(size, n_features).T, second.reshape(n_features, size).T),
        "row-major": (first.reshape(n_features, size), second.reshape(size, n_features)),
    }
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second)) or 1.0
    likeness = {name: float(np.sum(encoder * decoder.T)) / lengths for name, (encoder, decoder) in readings.items()}
    worse, better = sorted(likeness, key=likeness.__getitem__)
    is_clear = likeness[better] - abs(likeness[worse]) > max(0.3, 5 / math.sqrt(len(first)))
    if order is None and not is_clear:
        raise CnnpipeError(
            "the weights do not show how they were flattened; give --order column-major (MATLAB, Octave) "
            "or --order row-major (NumPy)"
        )
    if order == worse and is_clear:
        logging.getLogger("cnnpipe").warning(f"the weights look {better}, but --order says {order}")
    return *readings[order or better], bias, decoder_bias


def matlab_variables(features: Features) -> dict[str, Array]:
    """An autoencoder as the variables of STL10Features.mat."""
    decoder = features.decoder
    decoder_bias = features.decoder_bias
    whitening = features.whitening
    mean = features.mean_patch
    at = np.argsort(matlab_positions(features.patch_shape))
    variables = {"W": features.weights[:, at], "b": features.hidden_bias[:, None]}
    if decoder is not None and decoder_bias is not None:
        parts = features.weights[:, at], decoder[at], features.hidden_bias, decoder_bias[at]
        variables = {"optTheta": np.concatenate([part.ravel(order="F") for part in parts])[:, None]}
    variables["patchSize"] = np.array(features.patch_shape[:2], float)
    if whitening is not None:
        variables["ZCAWhite"] = whitening[np.ix_(at, at)]
    if mean is not None:
        variables["meanPatch"] = mean[at, None]
    return variables
