"""Features artifacts: one step that is ready to apply. Filters come with the weights that they were folded from."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnpipe.core.features import Features
from cnnpipe.core.hashes import hash_of
from cnnpipe.core.ranges import ValueRange
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.steps.step import Step
from cnnpipe.errors import about
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.large_weights import ArrayReader
from cnnpipe.store.recipes import put_arrays, read_value_range
from cnnpipe.store.steps import Arrays, bank_arrays, decode_step, encode_step, read_bank

_UNFOLDED = {
    "weights": ("feature", "whitened"),
    "hidden_bias": ("feature",),
    "whitening": ("whitened", "patch"),
    "mean_patch": ("patch",),
    "decoder": ("whitened", "feature"),
    "decoder_bias": ("whitened",),
}


class FeaturesArtifact(Artifact):
    required_kind = "features"

    @functools.cached_property
    def step(self) -> Step:
        if "filters" in self:
            return Convolution(read_bank(self.attributes, self.__getitem__))
        with about(self.path):
            return decode_step(self.attributes["step"], ArrayReader(self))

    @property
    def value_range(self) -> ValueRange:
        """Of the images that the features suit."""
        return read_value_range(self.attributes)

    def unfolded(self) -> Features | None:
        """None unless the features are filters."""
        if not isinstance(self.step, Convolution):
            return None
        arrays, bank = {name: self[name] for name in _UNFOLDED if name in self}, self.step.bank
        return Features((*bank.patch, bank.n_channels), activation=bank.activation, contrast=bank.contrast, **arrays)


def publish_features(
    draft: Draft,
    features: Features | Step,
    parameters: dict[str, Any],
    value_range: ValueRange,
    learned_after: Sequence[str] = (),
    **attributes: Any,
) -> Path:
    """`value_range` is that of the images that they suit; `learned_after` hashes the weights before them."""
    arrays: Arrays = {}
    if isinstance(features, Features):
        bank = features.fold()
        arrays = bank_arrays(bank) | {
            name: (values, dimensions)
            for name, dimensions in _UNFOLDED.items()
            if (values := getattr(features, name)) is not None
        }
        attributes |= bank.settings | {"recipe_hash": bank.digest}
    else:
        step = encode_step(features, arrays)
        attributes |= {"step": step, "recipe_hash": hash_of(step)}
    put_arrays(draft, arrays)
    suited = {"value_range": dataclasses.asdict(value_range), "learned_after": list(learned_after)}
    peaks = value_range.typical_peak, value_range.largest[0]
    return draft.publish("features", parameters, **attributes, **suited, peaks=peaks)
