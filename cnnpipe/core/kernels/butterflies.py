"""A short inverse Fourier transform as straight-line code.

`butterflies` is the ordinary Cooley–Tukey recursion. It runs once, while compiling, on symbols that
emit an instruction for each operation. Every lane holds a transform of its own, so no lanes mix.
"""

import cmath
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from cnnpipe.core.kernels.compiler import LANES
from cnnpipe.core.kernels.simd import HALF, emit_multiply_add

_IN_REGISTERS = 12


@dataclass(frozen=True)
class Symbol:
    """factor · (real + i·imaginary). The factor waits for the next addition, which it fuses into."""

    builder: Any
    real: Any
    imaginary: Any
    factor: float = 1.0

    def __mul__(self, factor: float) -> Symbol:
        return replace(self, factor=self.factor * factor)

    def __add__(self, other: Symbol) -> Symbol:
        if abs(self.factor) != 1 == abs(other.factor):
            return other + self
        ratio = ir.Constant(HALF, [other.factor / self.factor] * LANES)
        real = emit_multiply_add(self.builder, other.real, ratio, self.real)
        imaginary = emit_multiply_add(self.builder, other.imaginary, ratio, self.imaginary)
        return Symbol(self.builder, real, imaginary, self.factor)

    def __sub__(self, other: Symbol) -> Symbol:
        return self + other * -1

    def parts(self) -> list[Any]:
        factor = ir.Constant(HALF, [self.factor] * LANES)
        return [self.builder.fmul(part, factor) for part in (self.real, self.imaginary)]

    def times_i(self) -> Symbol:
        return replace(self, real=self.builder.fneg(self.imaginary), imaginary=self.real)

    def rotated(self, step: int, length: int) -> Symbol:
        """Multiply by exp(2πi·step/length)."""
        if 4 * step % length == 0:
            return self.times_i().rotated(step - length // 4, length) if step else self
        root = cmath.exp(2j * math.pi * step / length)
        return self * root.real + self.times_i() * root.imag

    def times(self, real: Any, imaginary: Any) -> Symbol:
        """Multiply by a complex number that is known only at run time."""
        builder, turned = self.builder, self.times_i()
        return replace(
            self,
            real=emit_multiply_add(builder, self.real, real, builder.fmul(turned.real, imaginary)),
            imaginary=emit_multiply_add(builder, self.imaginary, real, builder.fmul(turned.imaginary, imaginary)),
        )


type Later = Callable[[], Symbol]  # A value that is loaded only when it is needed.


def _at_hand(value: Symbol) -> Later:
    return lambda: value


def _parked(value: Symbol) -> Later:
    """Put a value in memory, between passes too long for the registers."""
    builder = value.builder
    with builder.goto_entry_block():
        real, imaginary = builder.alloca(HALF), builder.alloca(HALF)
    for part, slot in ((value.real, real), (value.imaginary, imaginary)):
        builder.store(part, slot)
        # Without this barrier LLVM takes the value back into a register, and spills twice as much.
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], side_effect=True)
    return lambda: replace(value, real=builder.load(real), imaginary=builder.load(imaginary))


def factor_pairs(length: int) -> list[tuple[int, int]]:
    """(p, q) with p · q = length and 1 < p ≤ q, the closest last."""
    return [(p, length // p) for p in range(2, math.isqrt(length) + 1) if length % p == 0]


def _prime_butterflies(x: Sequence[Symbol]) -> list[Symbol]:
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


def butterflies(x: Sequence[Later]) -> Iterator[tuple[int, Symbol]]:
    """Yield (index, output)."""
    length = len(x)
    splits = factor_pairs(length)
    if not splits:
        yield from enumerate(_prime_butterflies([value() for value in x]))
        return
    # Factors with nothing in common need no rotations between the passes (Good and Thomas).
    coprime = [(p, q) for p, q in splits if math.gcd(p, q) == 1 and q <= _IN_REGISTERS]
    p, q = (coprime or splits)[-1]
    parts = []
    for j in range(p):
        keep = _parked if length > _IN_REGISTERS and (j < p - 1 or p + q > _IN_REGISTERS + 2) else _at_hand
        inputs = [x[((q * j if coprime else j) + p * m) % length] for m in range(q)]
        parts.append({k: keep(y if coprime else y.rotated(j * k, length)) for k, y in butterflies(inputs)})
    for k in range(q):
        outputs = range(k, length, q)
        for m, y in butterflies([part[k] for part in parts]):
            yield next(index for index in outputs if index % p == m) if coprime else outputs[m], y
