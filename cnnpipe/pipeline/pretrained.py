"""Opens pretrained networks for commands, which must import without the `networks` extra."""

from pathlib import Path
from typing import TYPE_CHECKING

from cnnpipe.core.settings import NetworkSettings
from cnnpipe.core.steps.network import Network
from cnnpipe.core.values import PathLike
from cnnpipe.errors import about, missing_extra

if TYPE_CHECKING:
    from cnnpipe.formats.weights.graph import Architecture

_PATCH_SUFFIXES = ".mat", ".npz"


def is_network(source: PathLike) -> bool:
    """Anything there is but the files of patch features, so that a network in another format gets advice."""
    path = Path(source)
    if path.is_dir():
        return not any(path.glob("[!.]*.npy"))
    return str(source).startswith("hf:") or (path.exists() and path.suffix.lower() not in _PATCH_SUFFIXES)


def source_stamp(source: PathLike) -> list[tuple[str, int, int]]:
    """It changes whenever the files of some features do. A model on the Hub counts as unchanging."""
    path = Path(source)
    files = sorted(file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file())
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


class PretrainedNetwork:
    """A model that has been read, from which steps with any of its layers can be made."""

    def __init__(self, source: PathLike) -> None:
        try:
            from cnnpipe.formats.weights import graph, model_folders, networks
        except ImportError as error:
            raise missing_extra("networks", f"Reading {source} as a pretrained network") from error
        self.source, self._make = source, networks.make_network
        self._pretrained = model_folders.read_pretrained(str(source))
        self.architecture: Architecture = self._pretrained.architecture
        self.n_bytes = graph.weight_bytes(self.architecture.model)

    def step(self, settings: NetworkSettings) -> Network:
        with about(self.source):
            return self._make(self._pretrained, settings)
