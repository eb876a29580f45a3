"""The code for an inverse Fourier transform of complex vectors in memory."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from cnnpipe.core.kernels.butterflies import Later, Symbol, butterflies, factor_pairs
from cnnpipe.core.kernels.compiler import LANES
from cnnpipe.core.kernels.routines import ADDRESS, Run
from cnnpipe.core.kernels.simd import HALF, HALF_BYTES, emit_broadcast

# Longer straight-line code spills registers, and overflows the CPU's cache of decoded instructions.
_LONGEST_STRAIGHT = 36 if LANES == 16 else 24


def _load(run: Run, index: int) -> Symbol:
    return Symbol(run.builder, run.load(index), run.load(index, HALF_BYTES))


def _later(run: Run, count: int) -> list[Later]:
    return [functools.partial(_load, run, index) for index in range(count)]


def _store(run: Run, index: int, value: Symbol) -> None:
    real, imaginary = value.parts()
    run.store(index, real)
    run.store(index, imaginary, HALF_BYTES)


def _emit_two_passes(length: int, n_outputs: int, source: Run, target: Run) -> None:
    """One step of Cooley–Tukey as loops: p transforms of length q, rotations, then q of length p."""
    builder = source.builder
    q, p = factor_pairs(length)[-1]
    between = Run(builder, builder.ptrtoint(builder.alloca(HALF, 2 * length), ADDRESS), ADDRESS(2 * HALF_BYTES))
    with cgutils.for_range(builder, ADDRESS(p)) as j:
        for k, value in butterflies(_later(source.every(p, j.index), q)):
            _store(between.every(p, j.index), k, value)

    roots = np.exp(2j * np.pi * np.outer(range(q), range(p)) / length).astype(np.complex64).view(np.float32)
    kind = ir.ArrayType(ir.ArrayType(ir.FloatType(), 2 * p), q)
    table = cgutils.global_constant(builder, "roots", kind(roots.tolist()))

    def rotated(k: Any, j: int) -> Symbol:
        value = _load(between.every(1, builder.mul(k, ADDRESS(p))), j)
        root = (builder.load(builder.gep(table, [ADDRESS(0), k, ADDRESS(at)])) for at in (2 * j, 2 * j + 1))
        return value.times(*(emit_broadcast(builder, part, LANES) for part in root)) if j else value

    with cgutils.for_range(builder, ADDRESS(q)) as loop:
        for m, value in butterflies([functools.partial(rotated, loop.index, j) for j in range(p)]):
            with builder.if_then(builder.icmp_signed("<", loop.index, ADDRESS(n_outputs - m * q))):
                _store(target.every(q, loop.index), m, value)


def emit_fourier(length: int, n_outputs: int, source: Run, target: Run) -> None:
    """The first outputs, which may replace the inputs. LLVM drops the work that only the others need."""
    if length > _LONGEST_STRAIGHT:
        _emit_two_passes(length, n_outputs, source, target)
        return
    for index, value in butterflies(_later(source, length)):
        if index < n_outputs:
            _store(target, index, value)
