"""The stages' settings, as frozen values that check themselves. Commands, stack files and estimators share them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from cnnpipe.core.regions import Size
from cnnpipe.core.values import as_amount, as_bands, as_count, as_numbers, as_size, as_sizes, one_of
from cnnpipe.errors import UsageError

type Fit = Literal["crop", "pad", "stretch"]
type Padding = Literal["valid", "same", "full"]
type Symmetry = Literal["none", "mirror", "all"]
type Precision = Literal["float32", "int8"]
type Method = Literal["autoencoder", "kmeans", "patches", "random"]
type DType = str | type | np.dtype[Any]

_MOST_SCALE = 32
_DICTIONARY = {"activation": "threshold", "alpha": 0.5, "variance_floor": 10 / 255**2, "normalize": True}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "autoencoder": {"decay": 3e-3, "sparsity": 0.035, "sparsity_weight": 5.0, "iterations": 1000},
    "kmeans": _DICTIONARY | {"iterations": 20},
    "patches": _DICTIONARY,
    "random": _DICTIONARY,
}


@dataclass(frozen=True)
class Settings:
    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of a function's arguments that are named like its fields, in any form that users write."""
        return cls(
            **{field.name: arguments[field.name] for field in dataclasses.fields(cls) if field.name in arguments}
        )

    def _settle(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class LoadingSettings(Settings):
    size: Size | None = None
    fit: Fit | None = None  # None exactly if there is no size.
    nodata: float | None = None
    any_range: bool = False
    bands: tuple[int, ...] | None = None  # Counted from 1.

    def __post_init__(self) -> None:
        if self.bands is not None:
            self._settle(bands=as_bands(self.bands, "bands"))
        if self.size is None and self.fit is not None:
            raise UsageError(f"`fit` {self.fit} says how to bring images to a size; give `size` too")
        if self.size is not None:
            self._settle(size=as_size(self.size, "size"), fit=one_of(self.fit or "crop", Fit, "fit"))


@dataclass(frozen=True)
class LearningSettings(Settings):
    """The settings from `iterations` on belong to some methods only. None asks for the method's default."""

    method: Method = "autoencoder"
    count: int = 400
    patch: Size = (8, 8)
    samples: int = 100_000
    seed: int = 0
    epsilon: float = 0.1
    iterations: Any = None
    decay: Any = None
    sparsity: Any = None
    sparsity_weight: Any = None
    activation: Any = None
    alpha: Any = None
    variance_floor: Any = None
    normalize: Any = None

    def __post_init__(self) -> None:
        defaults = _METHOD_DEFAULTS[one_of(self.method, Method, "method")]
        optional = {name for settings in _METHOD_DEFAULTS.values() for name in settings}
        given = {name: value for name in optional if (value := getattr(self, name)) is not None}
        if foreign := given.keys() - defaults.keys():
            raise UsageError(f"`{min(foreign)}` does not apply to `method` {self.method}")
        self._settle(
            **defaults | given,
            count=as_count(self.count, "count"),
            patch=as_size(self.patch, "patch"),
            samples=as_count(self.samples, "samples", 2),
            seed=as_count(self.seed, "seed", 0),
            epsilon=as_amount(self.epsilon, "epsilon"),
        )
        if self.iterations is not None:
            self._settle(iterations=as_count(self.iterations, "iterations"))
        if self.method == "autoencoder":
            self._settle(
                decay=as_amount(self.decay, "decay", zero=True),
                sparsity=as_amount(self.sparsity, "sparsity", below=1),
                sparsity_weight=as_amount(self.sparsity_weight, "sparsity_weight", zero=True),
            )
            return
        is_threshold = one_of(self.activation, ("threshold", "abs", "relu", "sigmoid"), "activation") == "threshold"
        if self.activation == "sigmoid":
            if given.get("normalize"):
                raise UsageError("`activation` sigmoid measures a patch's level, which `normalize` removes; drop one")
            self._settle(normalize=False)
        if "alpha" in given and not is_threshold:
            raise UsageError("`alpha` applies to `activation` threshold only")
        if "variance_floor" in given and not self.normalize:
            raise UsageError("`variance_floor` applies only to patches that are normalized")
        self._settle(
            alpha=as_amount(self.alpha, "alpha", zero=True) * is_threshold,
            variance_floor=as_amount(self.variance_floor, "variance_floor") if self.normalize else None,
            normalize=bool(self.normalize),
        )


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """What is left empty is the network's own, or is fitted."""

    layer: tuple[str, ...] = ()
    size: Size | None = None
    precision: Precision = "float32"
    bands: tuple[int, ...] | None = None  # Counted from 1.
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        self._settle(
            layer=tuple(dict.fromkeys(self.layer.split(",") if isinstance(self.layer, str) else self.layer or ())),
            size=None if self.size is None else as_size(self.size, "size"),
            precision=one_of(self.precision, Precision, "precision"),
            bands=None if self.bands is None else as_bands(self.bands, "bands"),
            mean=as_numbers(self.mean, "mean"),
            deviation=tuple(as_amount(value, "deviation") for value in as_numbers(self.deviation, "deviation")),
        )


@dataclass(frozen=True)
class ConvolutionSettings(Settings):
    padding: Padding = "valid"
    stride: Size = (1, 1)
    batch: int | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        dtype = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
        self._settle(
            padding=one_of(self.padding, Padding, "padding"),
            stride=as_size(self.stride, "stride"),
            batch=None if self.batch is None else as_count(self.batch, "batch"),
            dtype=one_of(dtype, ("float32", "float16", "float64"), "dtype"),
        )


@dataclass(frozen=True)
class PoolingSettings(Settings):
    """Each operation is done over each grid, or over regions of the size. With neither, the maps decide the grid."""

    pool_size: Size | None = None
    pool_stride: Size | None = None
    grid: tuple[Size, ...] | None = None
    op: tuple[str, ...] = ("mean",)
    power: float = 1.0
    symmetry: Symmetry = "none"
    prefix: str = "pool_"  # How the caller names the size and the stride.

    def __post_init__(self) -> None:
        size, stride = f"{self.prefix}size", f"{self.prefix}stride"
        if self.pool_size is not None and self.grid is not None:
            raise UsageError(f"`{size}` and `grid` both say where to pool; give one of them")
        if self.pool_stride is not None and self.pool_size is None:
            raise UsageError(f"`{stride}` moves regions of a given size; give `{size}` too")
        if as_amount(self.power, "power") > 1:
            raise UsageError(f"`power` must be at most 1, not {self.power}")
        if self.pool_size is not None:
            step = self.pool_size if self.pool_stride is None else self.pool_stride
            self._settle(pool_size=as_size(self.pool_size, size), pool_stride=as_size(step, stride))
        ops = self.op.split(",") if isinstance(self.op, str) else self.op
        self._settle(
            grid=None if self.grid is None else as_sizes(self.grid, "grid"),
            op=tuple(one_of(op, ("mean", "max", "statistics"), "op") for op in ops),
            power=as_amount(self.power, "power"),
            symmetry=one_of(self.symmetry, Symmetry, "symmetry"),
        )
        if "statistics" in self.op and len(self.op) * len(self.grid or [None]) > 1:
            raise UsageError("`op` statistics takes one `grid` and no other operation; run it alone, and train on both")


@dataclass(frozen=True)
class SceneSettings(Settings):
    """None asks for the default."""

    level: Any = None
    ignore: int | str | None = None  # "none" says that every value is a class.
    pixels: Any = None
    unlabeled_pixels: Any = None

    def __post_init__(self) -> None:
        self._settle(
            level=as_count(self.level or 0, "level", 0),
            ignore=None if self.ignore is None else str(self.ignore),
            pixels=as_count(20_000 if self.pixels is None else self.pixels, "pixels", 2),
            unlabeled_pixels=as_count(self.unlabeled_pixels or 0, "unlabeled_pixels", 0),
        )


@dataclass(frozen=True)
class PixelSettings(Settings):
    scale: int | None = None  # None is the scale that the features were learned at.
    stride: Size = (1, 1)
    smooth: int = 1
    symmetry: Symmetry = "none"

    def __post_init__(self) -> None:
        self._settle(
            scale=None if self.scale is None else as_count(self.scale, "scale"),
            stride=as_size(self.stride, "stride"),
            smooth=as_count(self.smooth, "smooth"),
            symmetry=one_of(self.symmetry, Symmetry, "symmetry"),
        )
        if self.stride[0] != self.stride[1]:
            raise UsageError("on scenes, `stride` is one number")
        if max(self.scale or 1, self.stride[0], self.smooth) > _MOST_SCALE:
            raise UsageError(
                f"`scale`, `stride` and `smooth` are {_MOST_SCALE} at most; to see further, load a coarser `level`"
            )


@dataclass(frozen=True)
class SegmentSettings(Settings):
    probabilities: bool = False
    level: int | None = None
    step: Size | None = None
    window: Size | None = None
    any_range: bool = False
    layout: str | None = None

    def __post_init__(self) -> None:
        self._settle(
            probabilities=bool(self.probabilities),
            level=None if self.level is None else as_count(self.level, "level", 0),
            step=None if self.step is None else as_size(self.step, "step"),
            window=None if self.window is None else as_size(self.window, "window"),
            any_range=bool(self.any_range),
            layout=self.layout and self.layout.lower(),
        )
