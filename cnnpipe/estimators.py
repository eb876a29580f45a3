"""scikit-learn estimators on images in memory. They need the `sklearn` extra, and write no files."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cnnpipe.core.learning.methods import learn
from cnnpipe.core.maps import Maps, value_names
from cnnpipe.core.recipe import Recipe
from cnnpipe.core.regions import Array, describe
from cnnpipe.core.settings import ConvolutionSettings, LearningSettings, LoadingSettings, PoolingSettings
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.values import SizeLike, SizesLike
from cnnpipe.errors import CnnpipeError, SettingError, missing_extra
from cnnpipe.formats.arrays.held import HeldArray, read_held
from cnnpipe.formats.entries import Entry, Reading
from cnnpipe.pipeline.intake import Intake, entry_columns, fitted_loading
from cnnpipe.pipeline.replay import Replay
from cnnpipe.running.threads import limited_threads, standing_threads

try:
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(str(missing_extra("sklearn", "cnnpipe.estimators"))) from error

__all__ = ["PatchFeatures"]

_LAYOUTS = {2: "nw", 3: "nhw", 4: None}  # With four axes, the shape shows where the channels are.


class _RefusalError(CnnpipeError, ValueError):
    """What both cnnpipe's callers and scikit-learn's expect of bad input."""


@contextlib.contextmanager
def _in_keywords() -> Iterator[None]:
    try:
        yield
    except CnnpipeError as error:
        raise _RefusalError(error.in_keywords if isinstance(error, SettingError) else str(error)) from error


@dataclass(kw_only=True, eq=False, repr=False)
class PatchFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns patch features in `fit`, and convolves and pools them in `transform`.

    It gives the values of `learn_features` and then `extract`, as a row an image. Images are (image, row, column) or
    (image, row, column, channel) arrays, or plainly have their channels first; (image, column) holds one-row signals.

    Parameters
    ----------
    method, count, patch, samples, seed, epsilon, iterations
        As in `cnnpipe.learn_features`.
    decay, sparsity, sparsity_weight, activation, alpha, variance_floor, normalize
        Likewise. Each belongs to some methods only.
    padding, stride, pool_size, pool_stride, grid, op, power, symmetry
        As in `cnnpipe.extract`.
    any_range : bool
        Take images whose values look as if they were in other units than the rest.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the process may use.

    Attributes
    ----------
    filters_ : (feature, row, column, channel) array
        The learned filters, with their preprocessing folded in.
    n_features_in_ : int
        The length of the input's second axis, as scikit-learn counts it.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((20, 16, 16, 3))
    >>> PatchFeatures(method="kmeans", count=10, patch=4, grid=1).fit_transform(images).shape
    (20, 20)
    """

    method: str = LearningSettings.method
    count: int = LearningSettings.count
    patch: SizeLike = 8
    samples: int = LearningSettings.samples
    seed: int = LearningSettings.seed
    epsilon: float = LearningSettings.epsilon
    iterations: int | None = None
    decay: float | None = None
    sparsity: float | None = None
    sparsity_weight: float | None = None
    activation: str | None = None
    alpha: float | None = None
    variance_floor: float | None = None
    normalize: bool | None = None
    padding: str = "valid"
    stride: SizeLike = 1
    pool_size: SizeLike | None = None
    pool_stride: SizeLike | None = None
    grid: SizesLike | None = None
    op: str = "mean"
    power: float = 1.0
    symmetry: str = "none"
    any_range: bool = False
    threads: int | None = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the features.

        Parameters
        ----------
        X : array of images
            What to sample patches from.
        y : ignored
            The features need no labels.

        Returns
        -------
        PatchFeatures
            This estimator.
        """
        with _in_keywords(), standing_threads(self.threads) as parallel_map:
            given = self.get_params()
            learning, placing = LearningSettings.of(given), ConvolutionSettings.of(given)
            pooling, entries = PoolingSettings.of(given), self._entries(X, reset=True)
            intake = Intake.start(entries, LoadingSettings.of(given), skip_bad=False)
            pixels, facts, _ = intake.batch(entries, slice(0, len(entries)))
            loading = fitted_loading(intake.loading, facts, entry_columns(entries), self.any_range)
            features, _ = learn(Maps.of(pixels, 1 / loading.full_scale), np.arange(len(pixels)), learning, parallel_map)
            bank = features.fold()
            recipe = Recipe(loading).convolved(Convolution(bank), placing).pooled(pooling)
            self._output_shape, self._recipe, self.filters_ = recipe.output_shape, recipe, bank.filters
        return self

    def transform(self, X: Any) -> Array:
        """Convolve and pool.

        Parameters
        ----------
        X : array of images
            Of the size that `fit` was given.

        Returns
        -------
        (image, feature) float32 array
            Each image's pooled maps, flattened as (row, column, channel).
        """
        check_is_fitted(self, "filters_")
        with _in_keywords(), limited_threads(self.threads) as n_threads:
            entries = self._entries(X, reset=False)
            out = np.empty((len(entries), np.prod(self._output_shape)), np.float32)
            for indices, rows in Replay([self._recipe]).rows(entries, n_threads):
                out[indices] = rows
        return out

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the output's columns, as `cnnpipe.export` does.

        Parameters
        ----------
        input_features : ignored
            Pixels have no names.

        Returns
        -------
        array of str
            "r0_c1_f5" is channel 5 of the cell in row 0 and column 1.
        """
        check_is_fitted(self, "filters_")
        return np.array(list(value_names(self._output_shape)), object)

    def _entries(self, images: Any, reset: bool) -> list[Entry]:
        values = validate_data(self, images, reset=reset, allow_nd=True)
        if values.ndim not in _LAYOUTS:
            raise CnnpipeError(f"images have 2 to 4 axes (image, row, column, channel), and these have {values.ndim}")
        if reset:
            self._image_shape = values.shape[1:]
        elif values.shape[1:] != self._image_shape:
            raise CnnpipeError(
                f"each image must be {describe(self._image_shape)}, as in fit, and these are "
                f"{describe(values.shape[1:])}; give a single image as images[:1]"
            )
        unlabeled = np.full(len(values), np.nan)  # Their number shows which axis counts the images.
        return read_held(HeldArray(values, unlabeled), Reading(_LAYOUTS[values.ndim]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags
