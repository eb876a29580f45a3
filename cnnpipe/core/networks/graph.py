"""A network's ONNX graph, and the sessions in which ONNX Runtime runs it."""

import math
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
_BATCH_PIXELS = 2**17  # Enough that a transformer's weights are not read from memory for every small image.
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
                grids = [maps.shape[2:] for maps in self.run_blank(size)]
            else:
                grids = [output.grid(size) for output in self.outputs]
            self._grids[size] = min(rows for rows, _ in grids), min(columns for _, columns in grids)
        return self._grids[size]

    def batch_size(self, size: Size) -> int:
        """How many images to run at once. One, wherever an operation such as quantization could mix two of them."""
        may_mix = self.precision == "int8" or any(output.cells == "unknown" for output in self.outputs)
        return 1 if may_mix else max(1, _BATCH_PIXELS // math.prod(size))

    def run(self, images: Array, *, plainly: bool = False) -> list[Array]:
        """Each layer's (image, channel, row, column) maps of a batch of (image, band, row, column) pixels.

        Threads may call it at once. To run `plainly` is to run each operation as it is written, with none fused.
        """
        n_images, _, rows, columns = images.shape
        session = self._session((rows, columns), plainly)
        (taken,) = session.get_inputs()
        batch = images.transpose(0, 2, 3, 1) if self.channels_last else images
        if isinstance(fixed_count := taken.shape[0], int) and fixed_count > n_images:
            batch = np.resize(batch, (fixed_count, *batch.shape[1:]))
        dtype = _INPUT_TYPES.get(taken.type, np.float32)
        if dtype == np.uint8:
            batch = np.rint(batch).clip(0, 255)
        try:
            results = session.run(None, {taken.name: np.ascontiguousarray(batch, dtype)})
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise CnnpipeError(
                f"{self.name} fails on images of {rows}x{columns} ({_last_words(error)}); load the features "
                "with the size that the graph was exported at"
            ) from error
        return [self._as_maps(values)[:n_images] for values in results]

    def run_blank(self, size: Size) -> list[Array]:
        """To learn the shapes of the layers."""
        return self.run(np.zeros((1, self.n_bands, *size), np.float32))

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
        values = results.astype(np.float32, copy=False)
        if values.ndim == 4:
            return values.transpose(0, 3, 1, 2) if self.channels_last else values
        # A transformer's (image, token, channel) values become one column of cells.
        return values.mT[..., None] if values.ndim == 3 else values.reshape(len(values), -1, 1, 1)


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
    if size:
        options.add_free_dimension_override_by_name("row", size[0])
        options.add_free_dimension_override_by_name("column", size[1])
    if size and graph.batch_size(size) == 1:
        options.add_free_dimension_override_by_name("image", 1)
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
