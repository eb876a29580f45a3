"""Inverse Fourier transforms of complex vectors, as straight-line code for each length.

`_transform` is the ordinary Cooley–Tukey recursion. It runs once, while compiling, on symbols that
emit an instruction for each operation. Every lane holds a transform of its own, so no lanes mix.
"""

import cmath
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import ir
from numba import types

from cnnpipe.core.kernels.compiling import LANES, compile_cached
from cnnpipe.core.kernels.simd import instruction

_HALF = ir.VectorType(ir.FloatType(), LANES)
_ADDRESS = ir.IntType(64)
_FLAGS = ["contract", "nsz"]


@dataclass(frozen=True)
class _Symbol:
    builder: Any
    real: Any
    imaginary: Any

    def _pairwise(self, operation: Any, real: Any, imaginary: Any) -> "_Symbol":
        parts = operation(self.real, real, flags=_FLAGS), operation(self.imaginary, imaginary, flags=_FLAGS)
        return _Symbol(self.builder, *parts)

    def __add__(self, other: "_Symbol") -> "_Symbol":
        return self._pairwise(self.builder.fadd, other.real, other.imaginary)

    def __sub__(self, other: "_Symbol") -> "_Symbol":
        return self._pairwise(self.builder.fsub, other.real, other.imaginary)

    def __mul__(self, factor: float) -> "_Symbol":
        constant = ir.Constant(_HALF, [factor] * LANES)
        return self._pairwise(self.builder.fmul, constant, constant)

    def times_i(self) -> "_Symbol":
        return _Symbol(self.builder, self.builder.fneg(self.imaginary), self.real)

    def rotated(self, step: int, length: int) -> "_Symbol":
        """Multiply by exp(2πi·step/length)."""
        if 4 * step % length == 0:
            return self.times_i().rotated(step - length // 4, length) if step else self
        root = cmath.exp(2j * math.pi * step / length)
        # In this form both products fuse into additions: the second into the butterfly that follows.
        if abs(root.real) > abs(root.imag):
            return (self + self.times_i() * (root.imag / root.real)) * root.real
        return (self.times_i() + self * (root.real / root.imag)) * root.imag


def _butterfly(x: Sequence[_Symbol]) -> list[_Symbol]:
    """The transform of 2, 4 or an odd number of values."""
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if len(x) == 4:
        a, b, c, d = x[0] + x[2], x[0] - x[2], x[1] + x[3], (x[1] - x[3]).times_i()
        return [a + c, b + d, a - c, b - d]
    half = range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    y = [sum(sums, x[0])] * len(x)
    for k in half:
        angles = [2 * math.pi * j * k / len(x) for j in half]
        even = sum((value * math.cos(angle) for value, angle in zip(sums, angles, strict=True)), x[0])
        first, *rest = (value * math.sin(angle) for value, angle in zip(differences, angles, strict=True))
        odd = sum(rest, first).times_i()
        y[k], y[-k] = even + odd, even - odd
    return y


def _transform(load: Callable[[int], _Symbol], inputs: range) -> Iterator[tuple[int, _Symbol]]:
    """Yield (index, output). Loading late and yielding early keeps few values in registers."""
    length = len(inputs)
    if length == 1:
        yield 0, load(inputs[0])
        return
    radix = next(radix for radix in (4, 2, 3, 5, 7) if length % radix == 0)
    parts = [dict(_transform(load, inputs[j::radix])) for j in range(radix)]
    for k in range(length // radix):
        outputs = _butterfly([part[k].rotated(j * k, length) for j, part in enumerate(parts)])
        yield from zip(range(k, length, length // radix), outputs, strict=True)


def _emit(length: int, builder: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> None:
    def halves(start: Any, step: Any, index: int) -> list[Any]:
        offset = builder.mul(step, _ADDRESS(index))
        first = builder.gep(builder.inttoptr(start, ir.IntType(8).as_pointer()), [offset])
        real = builder.bitcast(first, _HALF.as_pointer())
        return [real, builder.gep(real, [_ADDRESS(1)])]

    def load(index: int) -> _Symbol:
        return _Symbol(builder, *(builder.load(half, align=4) for half in halves(source, source_step, index)))

    for index, value in _transform(load, range(length)):
        for part, half in zip((value.real, value.imaginary), halves(target, target_step, index), strict=True):
            builder.store(part, half, align=4)


_compiled: dict[int, Any] = {}  # An address is valid only while its function is kept.


def transform_address(length: int) -> int:
    """Where the code for this length lies. Kernels call it there, so a new length recompiles no kernel."""
    if length not in _compiled:
        parameters = [types.intp] * 4
        body = instruction(types.void, *parameters)(functools.partial(_emit, length))

        def fourier(source: int, source_step: int, target: int, target_step: int) -> None:
            body(source, source_step, target, target_step)

        _compiled[length] = compile_cached(numba.cfunc, fourier, types.void(*parameters), length)
    return int(_compiled[length].address)


@instruction(types.void, *[types.intp] * 5)
def transform(builder: Any, address: Any, *arguments: Any) -> None:
    """transform(address, source, source_step, target, target_step), all in bytes. It works in place too."""
    kind = ir.FunctionType(ir.VoidType(), [_ADDRESS] * 4)
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
