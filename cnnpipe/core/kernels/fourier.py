"""Inverse Fourier transforms of complex vectors, as straight-line code for each length.

`_transform` is the ordinary Cooley–Tukey recursion. It runs once, while compiling, on symbols that
emit an instruction for each operation. Every lane holds a transform of its own, so no lanes mix.
"""

import cmath
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cnnpipe.core.kernels.compiling import LANES, compile_cached
from cnnpipe.core.kernels.simd import emit_multiply_add, instruction

_HALF = ir.VectorType(ir.FloatType(), LANES)
_ADDRESS = ir.IntType(64)
_IN_REGISTERS = 12


@dataclass(frozen=True)
class _Symbol:
    """factor · (real + i·imaginary). The factor waits for the next addition, which it fuses into."""

    builder: Any
    real: Any
    imaginary: Any
    factor: float = 1.0

    def __mul__(self, factor: float) -> "_Symbol":
        return replace(self, factor=self.factor * factor)

    def __add__(self, other: "_Symbol") -> "_Symbol":
        if abs(self.factor) != 1 == abs(other.factor):
            return other + self
        ratio = ir.Constant(_HALF, [other.factor / self.factor] * LANES)
        real = emit_multiply_add(self.builder, other.real, ratio, self.real)
        imaginary = emit_multiply_add(self.builder, other.imaginary, ratio, self.imaginary)
        return _Symbol(self.builder, real, imaginary, self.factor)

    def __sub__(self, other: "_Symbol") -> "_Symbol":
        return self + other * -1

    def parts(self) -> list[Any]:
        factor = ir.Constant(_HALF, [self.factor] * LANES)
        return [self.builder.fmul(part, factor) for part in (self.real, self.imaginary)]

    def times_i(self) -> "_Symbol":
        return replace(self, real=self.builder.fneg(self.imaginary), imaginary=self.real)

    def rotated(self, step: int, length: int) -> "_Symbol":
        """Multiply by exp(2πi·step/length)."""
        if 4 * step % length == 0:
            return self.times_i().rotated(step - length // 4, length) if step else self
        root = cmath.exp(2j * math.pi * step / length)
        return self * root.real + self.times_i() * root.imag


_Later: TypeAlias = Callable[[], _Symbol]  # A value that is loaded only when it is needed.


def _at_hand(value: _Symbol) -> _Later:
    return lambda: value


def _prime_transform(x: Sequence[_Symbol]) -> list[_Symbol]:
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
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


def _transform(x: Sequence[_Later], park: Callable[[_Symbol], _Later]) -> Iterator[tuple[int, _Symbol]]:
    """Yield (index, output). `park` puts a value in memory, between passes too long for the registers."""
    length = len(x)
    splits = [(p, length // p) for p in range(2, math.isqrt(length) + 1) if length % p == 0]
    if not splits:
        yield from enumerate(_prime_transform([value() for value in x]))
        return
    # Factors with nothing in common need no rotations between the passes (Good and Thomas).
    coprime = [(p, q) for p, q in splits if math.gcd(p, q) == 1 and q <= _IN_REGISTERS]
    p, q = (coprime or splits)[-1]
    parts = []
    for j in range(p):
        keep = park if length > _IN_REGISTERS and (j < p - 1 or p + q > _IN_REGISTERS + 2) else _at_hand
        inputs = [x[((q * j if coprime else j) + p * m) % length] for m in range(q)]
        parts.append({k: keep(y if coprime else y.rotated(j * k, length)) for k, y in _transform(inputs, park)})
    for k in range(q):
        outputs = range(k, length, q)
        for m, y in _transform([part[k] for part in parts], park):
            yield next(index for index in outputs if index % p == m) if coprime else outputs[m], y


def _emit(length: int, n_outputs: int, builder: Any, places: Sequence[Any]) -> None:
    source, source_step, target, target_step = places

    def halves(start: Any, step: Any, index: int) -> list[Any]:
        real = builder.inttoptr(builder.add(start, builder.mul(step, _ADDRESS(index))), _HALF.as_pointer())
        return [real, builder.gep(real, [_ADDRESS(1)])]

    def later(pointers: list[Any], factor: float = 1.0) -> _Later:
        return lambda: _Symbol(builder, builder.load(pointers[0], align=4), builder.load(pointers[1], align=4), factor)

    def park(value: _Symbol) -> _Later:
        slots = [builder.alloca(_HALF), builder.alloca(_HALF)]
        for part, slot in zip((value.real, value.imaginary), slots, strict=True):
            builder.store(part, slot)
            # Without this barrier LLVM takes the value back into a register, and spills twice as much.
            builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], side_effect=True)
        return later(slots, value.factor)

    for index, value in _transform([later(halves(source, source_step, n)) for n in range(length)], park):
        if index < n_outputs:  # LLVM drops the work that only the other outputs need.
            for part, half in zip(value.parts(), halves(target, target_step, index), strict=True):
                builder.store(part, half, align=4)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _straight_line(_: Any, length: Any, n_outputs: Any, places: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        _emit(length.literal_value, n_outputs.literal_value, builder, cgutils.unpack_tuple(builder, values[2]))

    return types.void(length, n_outputs, places), generate


@functools.cache  # An address is valid only while its function is kept.
def _compiled(length: int, n_outputs: int) -> Any:
    def fourier(source: int, source_step: int, target: int, target_step: int) -> None:
        _straight_line(length, n_outputs, (source, source_step, target, target_step))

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
