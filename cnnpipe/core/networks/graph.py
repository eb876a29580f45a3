"""A network's ONNX graph, and the sessions in which ONNX Runtime runs it."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnpipe.core.networks.outputs import Output
from cnnpipe.core.regions import Array, Size
from cnnpipe.errors import CnnpipeError, missing_extra

_INPUT_TYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64, "tensor(uint8)": np.uint8}
_ONLY_FATAL_LOGS = 4
_starting = threading.Lock()


@dataclass(frozen=True)
class Graph:
    """What is known of a graph without reading it, and a way to read it. Its outputs are the layers picked."""

    name: str
    digest: str
    n_bytes: int
    precision: str
    n_bands: int
    channels_last: bool
    outputs: tuple[Output, ...]
    pixel_bytes: int  # The most memory that a run takes, for each pixel,
    pair_bytes: float  # and for each pair of pixels.
    read: Callable[[], bytes] = field(compare=False, repr=False)
    # They last only as long as the graph does, since each holds a copy of the weights.
    _sessions: dict[tuple[Size | None, bool], Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    _grids: dict[Size, Size] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def has_windows(self) -> bool:
        """Whether every cell sees only the pixels near it."""
        return all(output.cells == "windows" for output in self.outputs)

    def grid(self, size: Size) -> Size:
        """The rows and columns of the coarsest layer's maps."""
        if size not in self._grids:
            if any(output.cells == "unknown" for output in self.outputs):
                grids = [maps.shape[1:] for maps in self.run(np.zeros((self.n_bands, *size), np.float32))]
            else:
                grids = [output.grid(size) for output in self.outputs]
            self._grids[size] = min(rows for rows, _ in grids), min(columns for _, columns in grids)
        return self._grids[size]

    def run(self, image: Array, *, plainly: bool = False) -> list[Array]:
        """Each layer's (channel, row, column) maps of one (band, row, column) image. Threads may call it at once.

        Images go one at a time, so that no operation, such as quantization, can mix two of them. To run `plainly`
        is to run each operation as it is written, with none fused.
        """
        session = self._session((image.shape[1], image.shape[2]), plainly)
        (taken,) = session.get_inputs()
        batch_size = taken.shape[0] if isinstance(taken.shape[0], int) else 1
        arranged = np.moveaxis(image, 0, 2) if self.channels_last else image
        batch = np.broadcast_to(arranged, (max(1, batch_size), *arranged.shape))
        dtype = _INPUT_TYPES.get(taken.type, np.float32)
        if dtype == np.uint8:
            batch = np.rint(batch).clip(0, 255)
        try:
            results = session.run(None, {taken.name: np.ascontiguousarray(batch, dtype)})
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            rows, columns = image.shape[1:]
            raise CnnpipeError(
                f"{self.name} fails on images of {rows}x{columns} ({_last_words(error)}); load the features "
                "with the size that the graph was exported at"
            ) from error
        return [self._as_maps(values) for values in results]

    def _session(self, size: Size, plainly: bool) -> Any:
        # A graph that is told its size works out its positions once. Windows of scenes come in too many sizes.
        key = None if self.has_windows else size, plainly
        with _starting:
            if key not in self._sessions:
                for other in [other for other in self._sessions if other != (size[::-1], plainly)]:
                    del self._sessions[other]  # An image and its quarter turn are all that take turns.
                self._sessions[key] = _start_session(self, *key)
            return self._sessions[key]

    def _as_maps(self, results: Array) -> Array:
        if not 1 <= results.ndim <= 4:
            raise CnnpipeError(f"a layer of {self.name} has {results.ndim} axes, so it holds no maps; pick another")
        values: Array = results[0].astype(np.float32, copy=False)
        if values.ndim == 3:
            return np.moveaxis(values, 2, 0) if self.channels_last else values
        # A transformer's (token, channel) values become one column of cells.
        return values.T[..., None] if values.ndim == 2 else values.reshape(-1, 1, 1)


def _start_session(graph: Graph, size: Size | None, plainly: bool) -> Any:
    # Left alone, ONNX Runtime reports to its makers from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra("networks", "Running a network") from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Blocks are what threads share out.
    options.log_severity_level = _ONLY_FATAL_LOGS
    options.enable_cpu_mem_arena = size is not None  # An arena never shrinks, and each new size adds to it.
    if plainly:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for axis, length in zip(("image", "row", "column"), (1, *size) if size else (), strict=False):
        options.add_free_dimension_override_by_name(axis, length)
    content = graph.read()
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise CnnpipeError(
            f"ONNX Runtime cannot load {graph.name} ({_last_words(error)}); export it with standard operators, "
            "or upgrade onnxruntime"
        ) from error


def _last_words(error: Exception) -> str:
    """ONNX Runtime's messages end with the cause, after lines of C++."""
    return " ".join(str(error).split())[-200:]
