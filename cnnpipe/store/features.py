"""Features artifacts: the folded filters, with the weights that they were folded from."""

import functools
from pathlib import Path
from typing import Any

from cnnpipe.core.features import Features, FilterBank
from cnnpipe.core.ranges import Peaks
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import Draft
from cnnpipe.store.recipe import bank_hash, bank_settings, read_bank, write_bank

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
    def bank(self) -> FilterBank:
        return read_bank(self, self.attributes)

    def unfolded(self) -> Features:
        arrays = {name: self[name] for name in _UNFOLDED if name in self}
        bank = self.bank
        return Features((*bank.patch, bank.n_channels), activation=bank.activation, contrast=bank.contrast, **arrays)


def publish_features(
    draft: Draft,
    features: Features,
    parameters: dict[str, Any],
    peaks: Peaks,
    learned_after: list[str],
    **attributes: Any,
) -> Path:
    """`peaks` describes the images that they suit; `learned_after` hashes the filters before them."""
    bank = features.fold()
    write_bank(draft, bank)
    for name, dimensions in _UNFOLDED.items():
        if (values := getattr(features, name)) is not None:
            draft.put(name, values, *dimensions)
    attributes |= bank_settings(bank) | {"peaks": peaks, "learned_after": learned_after}
    return draft.publish("features", parameters, recipe_hash=bank_hash(bank), **attributes)
