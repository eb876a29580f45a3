"""Inverse Fourier transforms of complex vectors in memory, compiled once for each length."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cnnpipe.core.kernels.butterflies import HALF, Later, Symbol, butterflies, factor_pairs
from cnnpipe.core.kernels.compiler import LANES, compile_cached
from cnnpipe.core.kernels.simd import emit_broadcast, instruction

_ADDRESS = ir.IntType(64)
# Longer straight-line code spills registers, and overflows the CPU's cache of decoded instructions.
_LONGEST_STRAIGHT = 36 if LANES == 16 else 24


@dataclass(frozen=True)
class _Run:
    """Complex vectors in memory, `step` bytes apart."""

    builder: Any
    start: Any
    step: Any

    def _address(self, index: Any) -> Any:
        return self.builder.add(self.start, self.builder.mul(self.step, index))

    def _halves(self, index: int) -> list[Any]:
        real = self.builder.inttoptr(self._address(_ADDRESS(index)), HALF.as_pointer())
        return [real, self.builder.gep(real, [_ADDRESS(1)])]

    def every(self, step: int, first: Any) -> "_Run":
        return _Run(self.builder, self._address(first), self.builder.mul(self.step, _ADDRESS(step)))

    def load(self, index: int) -> Symbol:
        return Symbol(self.builder, *(self.builder.load(half, align=4) for half in self._halves(index)))

    def later(self, count: int) -> list[Later]:
        return [functools.partial(self.load, index) for index in range(count)]

    def store(self, index: int, value: Symbol) -> None:
        for part, half in zip(value.parts(), self._halves(index), strict=True):
            self.builder.store(part, half, align=4)


def _emit_two_passes(length: int, n_outputs: int, source: _Run, target: _Run) -> None:
    """One step of Cooley–Tukey as loops: p transforms of length q, rotations, then q of length p."""
    builder = source.builder
    q, p = factor_pairs(length)[-1]
    between = _Run(builder, builder.ptrtoint(builder.alloca(HALF, 2 * length), _ADDRESS), _ADDRESS(8 * LANES))
    with cgutils.for_range(builder, _ADDRESS(p)) as j:
        for k, value in butterflies(source.every(p, j.index).later(q)):
            between.every(p, j.index).store(k, value)

    roots = np.exp(2j * np.pi * np.outer(range(q), range(p)) / length).astype(np.complex64).view(np.float32)
    kind = ir.ArrayType(ir.ArrayType(ir.FloatType(), 2 * p), q)
    table = cgutils.global_constant(builder, "roots", kind(roots.tolist()))

    def rotated(k: Any, j: int) -> Symbol:
        value = between.every(1, builder.mul(k, _ADDRESS(p))).load(j)
        root = (builder.load(builder.gep(table, [_ADDRESS(0), k, _ADDRESS(at)])) for at in (2 * j, 2 * j + 1))
        return value.times(*(emit_broadcast(builder, part, LANES) for part in root)) if j else value

    with cgutils.for_range(builder, _ADDRESS(q)) as loop:
        for m, value in butterflies([functools.partial(rotated, loop.index, j) for j in range(p)]):
            with builder.if_then(builder.icmp_signed("<", loop.index, _ADDRESS(n_outputs - m * q))):
                target.every(q, loop.index).store(m, value)


def _emit(length: int, n_outputs: int, builder: Any, places: Sequence[Any]) -> None:
    """LLVM drops the work that only the other outputs need."""
    source, target = _Run(builder, *places[:2]), _Run(builder, *places[2:])
    if length > _LONGEST_STRAIGHT:
        _emit_two_passes(length, n_outputs, source, target)
        return
    for index, value in butterflies(source.later(length)):
        if index < n_outputs:
            target.store(index, value)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _inverse_transform(_: Any, length: Any, n_outputs: Any, places: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        _emit(length.literal_value, n_outputs.literal_value, builder, cgutils.unpack_tuple(builder, values[2]))

    return types.void(length, n_outputs, places), generate


@functools.cache  # An address is valid only while its function is kept.
def _compiled(length: int, n_outputs: int) -> Any:
    def fourier(source: int, source_step: int, target: int, target_step: int) -> None:
        _inverse_transform(length, n_outputs, (source, source_step, target, target_step))

    # The name becomes a symbol, and cached code that shares a symbol is mistaken for the same code.
    fourier.__name__ = fourier.__qualname__ = f"fourier_{length}_{n_outputs}"
    return compile_cached(fourier, (types.intp,) * 4)


def transform_address(length: int, n_outputs: int) -> int:
    """Where the code for a transform's first outputs lies. Kernels call it there, so no new size recompiles them."""
    result = _compiled(length, n_outputs)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


@instruction(types.void, *[types.intp] * 5)
def transform(builder: Any, address: Any, *arguments: Any) -> None:
    """transform(address, source, source_step, target, target_step), all in bytes. It works in place too."""
    kind = ir.FunctionType(ir.VoidType(), [_ADDRESS] * 4)
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
