"""How each kind of step is stored: its settings as JSON under a key, and its arrays in the `recipe/` group."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from cnnpipe.core.features import Activation, Contrast, FilterBank
from cnnpipe.core.hashes import hash_of, hash_of_array
from cnnpipe.core.networks.bands import Bands
from cnnpipe.core.networks.graph import Graph
from cnnpipe.core.networks.outputs import Output
from cnnpipe.core.regions import Array
from cnnpipe.core.steps.convolution import Convolution
from cnnpipe.core.steps.invariance import Invariance
from cnnpipe.core.steps.network import Network
from cnnpipe.core.steps.pixelwise import Pixelwise
from cnnpipe.core.steps.pooling import Pooling, Poolings
from cnnpipe.core.steps.statistics import Statistics
from cnnpipe.core.steps.step import Step
from cnnpipe.errors import CnnpipeError
from cnnpipe.store.large_weights import ArrayReader

# By name: the values and their dimensions or, for large weights, a way to read them.
type Arrays = dict[str, tuple[Array, tuple[str, ...]] | Callable[[], bytes]]
type ReadArray = Callable[[str], Array]


@dataclass(frozen=True)
class Row:
    """Stores the named fields of a step. They may hold JSON's values, tuples, arrays and other steps."""

    kind: type[Step]
    fields: tuple[str, ...]

    def encode(self, step: Any, arrays: Arrays) -> dict[str, Any]:
        return {name: _encode_value(getattr(step, name), arrays) for name in self.fields}

    def decode(self, stored: dict[str, Any], read: ArrayReader) -> Step:
        return self.kind(**{name: _decode_value(stored[name], read) for name in self.fields})


class _ConvolutionRow(Row):
    def encode(self, step: Convolution, arrays: Arrays) -> dict[str, Any]:
        arrays |= bank_arrays(step.bank, f"recipe/{step.bank.digest}/")
        return {"filters": step.bank.digest, **step.bank.settings, **super().encode(step, arrays)}

    def decode(self, stored: dict[str, Any], read: ArrayReader) -> Step:
        bank = read_bank(stored, read, f"recipe/{stored['filters']}/")
        return Convolution(bank, stored["padding"], tuple(stored["stride"]))


class _NetworkRow(Row):
    def encode(self, step: Network, arrays: Arrays) -> dict[str, Any]:
        arrays[f"recipe/{step.graph.digest}"] = step.graph.read
        graph = {part.name: getattr(step.graph, part.name) for part in fields(Graph) if part.compare}
        return {"graph": graph, "bands": step.bands and asdict(step.bands), **super().encode(step, arrays)}

    def decode(self, stored: dict[str, Any], read: ArrayReader) -> Step:
        def values(parts: dict[str, Any]) -> dict[str, Any]:
            return {name: _decode_value(value, read) for name, value in parts.items()}

        known = values(stored["graph"])
        known["outputs"] = tuple(map(Output._make, known["outputs"]))
        graph = Graph(**known, read=read.large(f"recipe/{known['digest']}"))
        bands = stored["bands"] and Bands(**values(stored["bands"]))
        return Network(graph, bands=bands, **values({name: stored[name] for name in self.fields}))


STEPS: dict[str, Row] = {
    "network": _NetworkRow(Network, ("mean", "deviation", "size", "picks")),
    "convolve": _ConvolutionRow(Convolution, ("padding", "stride")),
    "pool": Row(Pooling, ("op", "size", "stride", "grid", "power")),
    "poolings": Row(Poolings, ("parts", "power")),
    "statistics": Row(Statistics, ("size", "stride", "grid", "power")),
    "pixelwise": Row(Pixelwise, ("steps", "scale", "smoothing")),
    "invariance": Row(Invariance, ("steps", "symmetry", "power")),
}


def encode_step(step: Step, arrays: Arrays) -> dict[str, Any]:
    """The step's JSON. Its arrays are added to `arrays`."""
    key = next(key for key, row in STEPS.items() if row.kind is type(step))
    return {"step": key, **STEPS[key].encode(step, arrays)}


def decode_step(stored: dict[str, Any], read: ArrayReader) -> Step:
    if stored["step"] not in STEPS:
        raise CnnpipeError(f"its recipe has a step '{stored['step']}', which this cnnpipe does not know; upgrade it")
    return STEPS[stored["step"]].decode(stored, read)


def _encode_value(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, Step):
        return encode_step(value, arrays)
    if isinstance(value, np.ndarray):
        digest = hash_of([value.shape, value.dtype.name, hash_of_array(value)])
        arrays[f"recipe/{digest}"] = value, tuple(f"{digest[:8]}_{axis}" for axis in range(value.ndim))
        return {"array": digest}
    return [_encode_value(item, arrays) for item in value] if isinstance(value, tuple) else value


def _decode_value(value: Any, read: ArrayReader) -> Any:
    if isinstance(value, dict):
        return decode_step(value, read) if "step" in value else read(f"recipe/{value['array']}")
    return tuple(_decode_value(item, read) for item in value) if isinstance(value, list) else value


def bank_arrays(bank: FilterBank, prefix: str = "") -> Arrays:
    arrays: Arrays = {
        "filters": (bank.filters, ("feature", "row", "column", "channel")),
        "bias": (bank.bias, ("feature",)),
    }
    if bank.contrast:
        arrays["channel_mean"] = bank.contrast.channel_mean, ("channel",)
        arrays["channel_scale"] = bank.contrast.channel_scale, ("channel",)
    return {prefix + name: array for name, array in arrays.items()}


def read_bank(settings: dict[str, Any], read: ReadArray, prefix: str = "") -> FilterBank:
    contrast = None
    if (floor := settings["variance_floor"]) is not None:
        contrast = Contrast(read(f"{prefix}channel_mean"), read(f"{prefix}channel_scale"), floor)
    activation = Activation(settings["activation"], settings["alpha"])
    return FilterBank(read(f"{prefix}filters"), read(f"{prefix}bias"), activation, contrast)
