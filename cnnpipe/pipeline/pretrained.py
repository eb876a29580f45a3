"""Opens pretrained networks for commands, which must import without the `networks` extra."""

from pathlib import Path
from typing import TYPE_CHECKING

from cnnpipe.core.settings import NetworkSettings
from cnnpipe.core.steps.network import Network
from cnnpipe.core.values import PathLike
from cnnpipe.errors import about, missing_extra
from cnnpipe.formats.entries import reading
from cnnpipe.formats.scenes.fingerprints import stamp_of_files

if TYPE_CHECKING:
    from cnnpipe.formats.weights.graph import Architecture

_PATCH_SUFFIXES = ".mat", ".npz"
_READ_IN_FOLDERS = ".npy", ".safetensors", ".onnx", ".data", ".onnx_data", ".json"


def is_network(source: PathLike) -> bool:
    """Anything there is but the files of patch features, so that a network in another format gets advice."""
    path = Path(source)
    if path.is_dir():
        return not any(path.glob("[!.]*.npy"))
    return str(source).startswith("hf:") or (path.exists() and path.suffix.lower() not in _PATCH_SUFFIXES)


def files_of_features(source: PathLike) -> list[Path]:
    """The source and, in a folder, the files that could be read."""
    path = Path(source)
    return [path, *sorted(file for file in path.glob("*") if file.suffix.lower() in _READ_IN_FOLDERS)]


def source_stamp(source: PathLike) -> str:
    """It changes whenever the files of some features do. A model on the Hub counts as unchanging."""
    return stamp_of_files(files_of_features(source))


class PretrainedNetwork:
    """A model that has been read, from which steps with any of its layers can be made."""

    def __init__(self, source: PathLike) -> None:
        try:
            from cnnpipe.formats.weights import graph, model_folders, networks
        except ImportError as error:
            raise missing_extra("networks", f"Reading {source} as a pretrained network") from error
        self.source, self._make = source, networks.make_network
        with reading(source, "a network"):
            self._pretrained = model_folders.read_pretrained(str(source))
            self.architecture: Architecture = self._pretrained.architecture
            self.n_bytes = graph.weight_bytes(self.architecture.model)

    def step(self, settings: NetworkSettings) -> Network:
        with reading(self.source, "a network"), about(self.source):
            return self._make(self._pretrained, settings)
