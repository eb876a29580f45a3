"""A vector type for Numba that holds one float32 for each feature of a pack.

A pack fills two of the CPU's registers. The Fourier route reads the two as the real and imaginary
parts of complex numbers. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from cnnpipe.core.kernels.compiler import LANES

WIDTH = 2 * LANES
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
HALF, HALF_BYTES = ir.VectorType(ir.FloatType(), LANES), 4 * LANES  # One register.
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, WIDTH)

type Vector = Any


class VectorType(types.Type):  # type: ignore[misc]
    pass


vector = VectorType("Vector")
register_model(VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS))


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a Numba function from one that emits LLVM code. `Array` parameters arrive as pointers."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        def declare(given: tuple[Any, ...]) -> Any:
            kinds = [kind if wanted is types.Array else wanted for kind, wanted in zip(given, parameters, strict=True)]
            return result(*kinds), generate

        # Numba reads the number of arguments from the function's own signature.
        by_count = [
            lambda _, a: declare((a,)),
            lambda _, a, b: declare((a, b)),
            lambda _, a, b, c: declare((a, b, c)),
            lambda _, a, b, c, d: declare((a, b, c, d)),
            lambda _, a, b, c, d, e: declare((a, b, c, d, e)),
        ]
        function: Callable[..., Any] = intrinsic(by_count[len(parameters) - 1])
        return function

    return decorate


def _constant(values: Iterable[int]) -> Any:
    return ir.Constant(_INTS, list(values))


def emit_broadcast(builder: Any, scalar: Any, width: int = WIDTH) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)(None))


def vector_pointer(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), FLOATS.as_pointer())


@instruction(vector, types.Array, types.intp)
def load(builder: Any, data: Any, offset: Any) -> Any:
    return builder.load(vector_pointer(builder, data, offset), align=4)


@instruction(types.void, types.Array, types.intp, vector)
def store(builder: Any, data: Any, offset: Any, value: Any) -> None:
    builder.store(value, vector_pointer(builder, data, offset), align=4)


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments)


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _constant(range(WIDTH)), emit_broadcast(builder, builder.trunc(count, _INT)))


@instruction(vector, types.Array, types.intp, types.intp)
def load_first(builder: Any, data: Any, offset: Any, count: Any) -> Any:
    """Load `count` lanes; the others are zero."""
    arguments = [vector_pointer(builder, data, offset), _INT(4), _first_lanes(builder, count), FLOATS(None)]
    return _call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", FLOATS, arguments)


@instruction(types.void, types.Array, types.intp, vector, types.intp)
def store_first(builder: Any, data: Any, offset: Any, value: Any, count: Any) -> None:
    arguments = [value, vector_pointer(builder, data, offset), _INT(4), _first_lanes(builder, count)]
    _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), arguments)


@instruction(vector, types.float32)
def splat(builder: Any, scalar: Any) -> Any:
    return emit_broadcast(builder, scalar)


@instruction(vector, types.Array, types.intp)
def load_splat(builder: Any, data: Any, offset: Any) -> Any:
    return emit_broadcast(builder, builder.load(builder.gep(data, [offset])))


@instruction(types.void, types.Array, types.intp, types.Array, types.intp)
def copy_value(builder: Any, target: Any, at: Any, source: Any, offset: Any) -> None:
    builder.store(builder.load(builder.gep(source, [offset])), builder.gep(target, [at]))


@instruction(types.void, types.Array, types.intp)
def prefetch(builder: Any, data: Any, offset: Any) -> None:
    """Start fetching a cache line. The offset may lie past the array's end."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [builder.gep(data, [offset]), _INT(0), _INT(3), _INT(1)])


def _define_operator(python_operator: Callable[..., Any], name: str) -> None:
    operation = instruction(vector, vector, vector)(lambda builder, x, y: getattr(builder, name)(x, y))
    overload(python_operator, inline="always")(
        lambda x, y: (lambda x, y: operation(x, y)) if x == y == vector else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def emit_multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """x · y + z, in one instruction where the CPU has it."""
    return _call(builder, f"llvm.fmuladd.v{x.type.count}f32", x.type, [x, y, z])


multiply_add = instruction(vector, vector, vector, vector)(emit_multiply_add)
negative = instruction(vector, vector)(lambda builder, x: builder.fneg(x))


@instruction(vector, vector, vector)
def minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@instruction(vector, vector, vector)
def maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@instruction(vector, vector)
def times_minus_i(builder: Any, x: Any) -> Any:
    """(real, imaginary) becomes (imaginary, −real)."""
    return builder.shuffle_vector(x, builder.fneg(x), _constant(range(LANES, 3 * LANES)))


def _interleaving(half: int) -> Callable[..., Any]:
    lanes = range(half * LANES, (half + 1) * LANES)
    order = _constant(lane + source for lane in lanes for source in (0, WIDTH))
    return instruction(vector, vector, vector)(lambda builder, x, y: builder.shuffle_vector(x, y, order))


interleave_low, interleave_high = _interleaving(0), _interleaving(1)


@instruction(vector, vector)
def low_bits_as_exponent(builder: Any, x: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(x, _INTS), _constant([23] * WIDTH)), FLOATS)


def _shuffled(builder: Any, x: Any, y: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(x, y, ir.VectorType(_INT, len(order))(order))


def _halved(builder: Any, x: Any) -> Any:
    half = x.type.count // 2
    return builder.fadd(_shuffled(builder, x, x, range(half)), _shuffled(builder, x, x, range(half, 2 * half)))


def _emit_add_lanes(builder: Any, data: Any, offset: Any, vectors: list[Any]) -> None:
    """Add each vector's sum to one of as many values in a row. Interleaving pairs shares most of the work."""
    n_sums, run = len(vectors), 1
    vectors = [_halved(builder, x) for x in vectors]
    while len(vectors) > 1:
        # As the CPU's own unpacking does: runs of lanes from each in turn, within groups of four.
        low = [
            g + at + lane + x
            for g in range(0, LANES, 4)
            for at in range(0, 2, run)
            for x in (0, LANES)
            for lane in range(run)
        ]
        high = [lane + 2 for lane in low]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(_shuffled(builder, *pair, low), _shuffled(builder, *pair, high)) for pair in pairs]
        run *= 2
    (sums,) = vectors
    while sums.type.count > n_sums:
        sums = _halved(builder, sums)
    target = builder.bitcast(builder.gep(data, [offset]), sums.type.as_pointer())
    builder.store(builder.fadd(builder.load(target, align=4), sums), target, align=4)


def _adding_lanes(n_vectors: int) -> Callable[..., Any]:
    def emit(builder: Any, data: Any, offset: Any, vectors: Any) -> None:
        _emit_add_lanes(builder, data, offset, cgutils.unpack_tuple(builder, vectors))

    return instruction(types.void, types.Array, types.intp, types.UniTuple(vector, n_vectors))(emit)


add_lanes_of_one, add_lanes_of_two, add_lanes_of_four = map(_adding_lanes, (1, 2, 4))
