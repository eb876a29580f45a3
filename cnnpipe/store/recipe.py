"""The steps from a raw image to some maps, with their filters, as artifacts embed them."""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from cnnpipe.core.features import Activation, Contrast, FilterBank
from cnnpipe.core.layer import Layer, Step, layers
from cnnpipe.core.regions import Shape, describe
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.steps.pooling import Pooling
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.metadata import hash_of


@dataclass(frozen=True)
class Loading:
    """How raw images became arrays."""

    shape: Shape  # (row, column, channel)
    dtype: str
    fit: Literal["crop", "pad", "stretch"] | None  # None if they were not resized.
    nodata: str | None  # A number as text, since JSON has no NaN.
    full_scale: float  # The stored value that means 1.
    peaks: tuple[float, float]  # `Peaks` outside the test split.


@dataclass(frozen=True)
class Recipe:
    loading: Loading
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step | None) -> "Recipe":
        return Recipe(self.loading, (*self.steps, *filter(None, steps)))

    @property
    def hash(self) -> str:
        """The same for any images, and for `extract` as for `convolve` then `pool`."""
        return hash_of([_step_json(step) for step in self.steps])

    @property
    def filter_hashes(self) -> list[str]:
        """What the channels mean."""
        return [bank_hash(step.bank) for step in self.steps if isinstance(step, Convolution)]

    @property
    def n_files(self) -> int:
        """Two for each array of each bank, one for its group, and one for the group that holds them."""
        counts = [9 if step.bank.contrast else 5 for step in self.steps if isinstance(step, Convolution)]
        return sum(counts) + bool(counts)

    def layers(self, dtype: DTypeLike) -> list[Layer]:
        return layers(self.loading.shape, self.steps, dtype)

    def describe(self) -> list[str]:
        images = f"{describe(self.loading.shape)} {self.loading.dtype} images"
        return [images + (f" (--fit {self.loading.fit})" if self.loading.fit else ""), *map(_describe_step, self.steps)]

    def write(self, draft: Draft) -> dict[str, Any]:
        """Store the filters, and return the rest for the root attributes."""
        for step in self.steps:
            if isinstance(step, Convolution):
                write_bank(draft, step.bank, f"recipe/{bank_hash(step.bank)}/")
        return {"loading": dataclasses.asdict(self.loading), "steps": [_step_json(step) for step in self.steps]}

    @classmethod
    def read(cls, artifact: Artifact, stored: dict[str, Any]) -> "Recipe":
        steps: list[Step] = []
        for step in map(_with_tuples, stored["steps"]):
            if step.pop("step") == "pool":
                steps.append(Pooling(**step))
            else:
                bank = read_bank(artifact, step, f"recipe/{step['filters']}/")
                steps.append(Convolution(bank, step["padding"], step["stride"]))
        return cls(Loading(**_with_tuples(stored["loading"])), tuple(steps))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


def _step_json(step: Step) -> dict[str, Any]:
    if isinstance(step, Pooling):
        return {"step": "pool", **dataclasses.asdict(step)}
    placing = {"padding": step.padding, "stride": step.stride}
    return {"step": "convolve", "filters": bank_hash(step.bank), **bank_settings(step.bank), **placing}


def _describe_step(step: Step) -> str:
    if isinstance(step, Convolution):
        return (
            f"{len(step.bank)} {step.bank.activation.name} features of {describe(step.bank.patch)} "
            f"({bank_hash(step.bank)[:8]}), {step.padding} padding, stride {describe(step.stride)}"
        )
    where = f"a {describe(step.grid)} grid" if step.grid else f"{describe(step.size or ())} regions"
    stride = f" {describe(step.stride)} apart" if step.stride and step.stride != step.size else ""
    return f"{step.op} over {where}{stride}" + (f", to the power {step.power:g}" if step.power != 1 else "")


def bank_settings(bank: FilterBank) -> dict[str, Any]:
    floor = bank.contrast.variance_floor if bank.contrast else None
    return {"activation": bank.activation.name, "alpha": float(bank.activation.alpha), "variance_floor": floor}


def bank_hash(bank: FilterBank) -> str:
    levels = (bank.contrast.channel_mean, bank.contrast.channel_scale) if bank.contrast else ()
    arrays = [hashlib.sha256(np.ascontiguousarray(a).data).hexdigest() for a in (bank.filters, bank.bias, *levels)]
    return hash_of([bank.filters.shape, bank_settings(bank), arrays])


def write_bank(draft: Draft, bank: FilterBank, prefix: str = "") -> None:
    draft.put(f"{prefix}filters", bank.filters, "feature", "row", "column", "channel")
    draft.put(f"{prefix}bias", bank.bias, "feature")
    if bank.contrast:
        draft.put(f"{prefix}channel_mean", bank.contrast.channel_mean, "channel")
        draft.put(f"{prefix}channel_scale", bank.contrast.channel_scale, "channel")


def read_bank(artifact: Artifact, settings: dict[str, Any], prefix: str = "") -> FilterBank:
    contrast = None
    if (floor := settings["variance_floor"]) is not None:
        contrast = Contrast(artifact[f"{prefix}channel_mean"], artifact[f"{prefix}channel_scale"], floor)
    activation = Activation(settings["activation"], settings["alpha"])
    return FilterBank(artifact[f"{prefix}filters"], artifact[f"{prefix}bias"], activation, contrast)
