"""The named weights of a safetensors file, each of which a builder must account for."""

import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cnnpipe.core.regions import Array, Shape
from cnnpipe.errors import CnnpipeError

_WRAPPERS = re.compile(r"^((module|model|_orig_mod|backbone|resnet|dinov2)\.)+")
_UNUSED = re.compile(r"^(fc|head|classifier)\.|(num_batches_tracked|mask_token)$")


class UnknownArchitectureError(CnnpipeError):
    """The weights or their configuration are not those of a built-in architecture. The message says how."""


class Tensors:
    """Weights by name, without the prefixes that wrappers add, and without any classifier."""

    def __init__(self, path: Path) -> None:
        try:
            stored = load_file(path)
        except SafetensorError as error:
            raise CnnpipeError(f"{path} is not a whole safetensors file ({error}); fetch or save it again") from error
        named = {_WRAPPERS.sub("", name): values for name, values in stored.items()}
        self._left = {name: values for name, values in named.items() if not _UNUSED.search(name)}

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def shape(self, name: str) -> Shape:
        return self._left[name].shape

    def take(self, name: str) -> Array:
        if name not in self._left:
            raise UnknownArchitectureError(f"it lacks {name}")
        return self._left.pop(name).astype(np.float32, copy=False)

    def rename(self, pattern: str, replacement: str) -> None:
        self._left = {re.sub(pattern, replacement, name): values for name, values in self._left.items()}

    def require_all_taken(self) -> None:
        """A weight left over belongs to an operation that the graph lacks, so its maps would be wrong."""
        if self._left:
            raise UnknownArchitectureError(f"it also has {min(self._left)}")
