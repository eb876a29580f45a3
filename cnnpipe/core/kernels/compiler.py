"""Compiles kernels on first use and keeps them in a cache that many jobs can share."""

import contextlib
import functools
import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import llvmlite.binding
import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_lock = threading.Lock()


def _cpu_features() -> str:
    features = numba.config.CPU_FEATURES
    return str(llvmlite.binding.get_host_cpu_features().flatten() if features is None else features)


def _vector_lanes() -> int:
    features = _cpu_features().split(",")
    native = 16 if "+avx512f" in features else 8 if "+avx" in features else 4
    return int(os.environ.get("CNNPIPE_LANES", native))


LANES = _vector_lanes()


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the caller's own code. These kernels are vector instructions, not Python."""
    with global_compiler_lock:
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that is compiled into each kernel that calls it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    with _compiling():
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that Python calls, compiled once for each set of argument types."""
    entry_points: dict[object, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        kinds = _kind(arguments)
        with _lock:
            if kinds not in entry_points:
                entry_points[kinds] = compile_cached(function, tuple(map(numba.typeof, arguments))).entry_point
        return entry_points[kinds](*arguments)

    return cast(Function, call)


def _kind(value: Any) -> object:
    """Tells apart what `numba.typeof` does, in a twentieth of the time."""
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return (value.dtype, value.ndim, value.flags.c_contiguous) if isinstance(value, np.ndarray) else type(value)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first set up its whole compiler, which is slow and serves no cached kernel."""
        try:
            return self._load_overload(signature, context)
        except Exception:  # Unpickling a file that a crash cut short can fail in any way.
            self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk or quota costs the cache, not the run.
            super().save_overload(signature, result)


def compile_cached(function: Callable[..., Any], argument_types: Any) -> Any:
    """Numba's compilation result for one signature of a function, from the cache if it is there.

    Each signature gets a folder of its own. Numba numbers the entries that share a folder, and two
    jobs that add different entries at once can take the same number.
    """
    cache = NullCache()
    with _compiling():
        if root := _cache_root():
            folder = root / f"{function.__name__}-{_digest(argument_types)}"
            users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            with contextlib.suppress(RuntimeError):  # The folder cannot be made.
                cache = _Cache(function)
            numba.config.CACHE_DIR = users_folder
        result = cache.load_overload(argument_types, cpu_target.target_context)
        if result is None:
            _announce()
            result = numba.njit(argument_types, **_OPTIONS)(function).overloads[argument_types]
            cache.save_overload(argument_types, result)
    return result


@functools.cache
def _announce() -> None:
    logging.getLogger("cnnpipe").info("Compiling kernels for this CPU; later runs reuse them.")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _cache_root() -> Path | None:
    """The first writable cache. Its name covers every kernel file, since Numba checks only one."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    cpu = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    version = _digest(sources, numba.__version__, cpu, _cpu_features(), LANES)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises)
    temporary = Path(tempfile.gettempdir(), f"cnnpipe-{os.getuid()}")
    for folder in (Path(numba.config.CACHE_DIR or home, "cnnpipe"), temporary):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Cached kernels are code, so never take them from a folder that someone else planted.
            if folder == temporary and folder.lstat().st_uid != os.getuid():
                continue
            (folder / version).mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=folder / version).close()
        except OSError:
            continue
        return folder / version
    return None
