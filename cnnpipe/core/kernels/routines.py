"""Transforms of one size, each compiled on its own. Kernels call them by address, so no new size recompiles those."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cnnpipe.core.kernels.compiler import compile_cached
from cnnpipe.core.kernels.simd import HALF, instruction

ADDRESS = ir.IntType(64)
_emitters: dict[str, Callable[..., None]] = {}


@dataclass(frozen=True)
class Run:
    """Places in memory, `step` bytes apart, while code is being emitted."""

    builder: Any
    start: Any
    step: Any

    def address(self, index: Any) -> Any:
        return self.builder.add(self.start, self.builder.mul(self.step, index))

    def every(self, step: int, first: Any) -> Run:
        return Run(self.builder, self.address(first), self.builder.mul(self.step, ADDRESS(step)))

    def _pointer(self, index: int, n_bytes: int) -> Any:
        address = self.builder.add(self.address(ADDRESS(index)), ADDRESS(n_bytes))
        return self.builder.inttoptr(address, HALF.as_pointer())

    def load(self, index: int, n_bytes: int = 0) -> Any:
        """The half vector that lies `n_bytes` past a place."""
        return self.builder.load(self._pointer(index, n_bytes), align=4)

    def store(self, index: int, value: Any, n_bytes: int = 0) -> None:
        self.builder.store(value, self._pointer(index, n_bytes), align=4)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _emitted(_: Any, name: Any, places: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        source, source_step, target, target_step = cgutils.unpack_tuple(builder, values[1])
        _emitters[name.literal_value](Run(builder, source, source_step), Run(builder, target, target_step))

    return types.void(name, places), generate


@functools.cache  # An address is valid only while its function is kept.
def _compiled(emit: Callable[..., None], sizes: Sequence[int]) -> Any:
    name = "_".join([emit.__name__, *map(str, sizes)])
    _emitters[name] = functools.partial(emit, *sizes)

    def routine(source: int, source_step: int, target: int, target_step: int) -> None:
        _emitted(name, (source, source_step, target, target_step))

    # The name becomes a symbol, and cached code that shares a symbol is mistaken for the same code.
    routine.__name__ = routine.__qualname__ = name
    return compile_cached(routine, (types.intp,) * 4)


def routine_address(emit: Callable[..., None], *sizes: int) -> int:
    """Where the code lies that `emit(*sizes, source, target)` writes."""
    result = _compiled(emit, sizes)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


@instruction(types.void, *[types.intp] * 5)
def transform(builder: Any, address: Any, *arguments: Any) -> None:
    """transform(address, source, source_step, target, target_step), all in bytes."""
    kind = ir.FunctionType(ir.VoidType(), [ADDRESS] * 4)
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
