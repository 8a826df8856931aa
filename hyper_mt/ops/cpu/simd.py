"""Vectors of float32 as a Numba type, for loops that must keep their sums in registers.

LLVM maps them onto whatever the processor has. A vector is loaded from a row of a matrix,
whose elements must be adjacent; lanes past the row's end read as zero and are not written.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from hyper_mt.ops.cpu.compiling import compiled

LANES = 16
WIDE = 4 * LANES

Array = np.ndarray[Any, Any]

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


def kernel(function: Callable[..., Any], signature: str | None = None, **more: Any) -> Any:
    """Compile a function for other kernels to call. It allocates nothing, so views are free."""
    options = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return compiled(function, signature, _nrt=False, **options, **wrappers, **more)


inline = functools.partial(kernel, forceinline=True)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector({lanes})")
        self.lanes = lanes


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **flags)


def _locate(
    context: Any, builder: Any, signature: Any, args: Any, lanes: int
) -> tuple[Any, Any, Any]:
    """The address of matrix[row, column], whether all lanes are inside the row, and which are."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, [row, column])
    remaining = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), column), _INT)
    indices = ir.VectorType(_INT, lanes)(list(range(lanes)))
    return (
        builder.bitcast(pointer, ir.VectorType(_FLOAT, lanes).as_pointer()),
        builder.icmp_signed(">=", remaining, _INT(lanes)),
        builder.icmp_signed("<", indices, _repeat(builder, remaining, lanes)),
    )


@intrinsic(prefer_literal=True)
def load(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + lanes]; `lanes` is a constant."""
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, is_whole, inside = _locate(context, builder, signature, args, count)
        zero = ir.VectorType(_FLOAT, count)(None)
        result = cgutils.alloca_once(builder, zero.type)
        # A masked access is several times slower on memory that is not in the nearest cache.
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(pointer, align=4), result)
            with partial:
                name = f"masked.load.v{count}f32.p0"
                builder.store(
                    _call(builder, name, zero.type, pointer, _INT(4), inside, zero), result
                )
        return builder.load(result)

    return Vector(count)(matrix, row, column, lanes), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + lanes] = vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, is_whole, inside = _locate(context, builder, signature, args, vector.lanes)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(args[3], pointer, align=4)
            with partial:
                name = f"masked.store.v{vector.lanes}f32.p0"
                _call(builder, name, ir.VoidType(), args[3], pointer, _INT(4), inside)

    return types.void(matrix, row, column, vector), generate


@intrinsic(prefer_literal=True)
def full(_: Any, scalar: Any, lanes: Any) -> Any:
    """The scalar in every lane; `lanes` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(
            builder, context.cast(builder, args[0], scalar, types.float32), lanes.literal_value
        )

    return Vector(lanes.literal_value)(scalar, lanes), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of a vector and either a vector or a scalar."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = args[1]
            if not isinstance(right, Vector):
                other = _repeat(
                    builder, context.cast(builder, other, right, types.float32), left.lanes
                )
            return emit(builder, args[0], other)

        return left(left, right), generate

    return function


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    # "contract" lets a product and a sum become one fused multiply-add.
    function = _lanewise(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    for symbol in symbols:
        overload(symbol)(
            lambda a, b: (lambda a, b: function(a, b)) if isinstance(a, Vector) else None
        )


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub,), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")

maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))

with_first = _lanewise(
    lambda builder, a, b: builder.insert_element(a, builder.extract_element(b, _INT(0)), _INT(0))
)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.fadd.v{vector.lanes}f32"
        return _call(builder, name, _FLOAT, _FLOAT(-0.0), args[0], fastmath=["reassoc"])

    return types.float32(vector), generate


def _emit_times_power_of_two(builder: Any, vector: Any, exponent: Any) -> Any:
    integers = ir.VectorType(_INT, vector.type.count)
    shifted = builder.shl(
        builder.fptosi(exponent, integers), _repeat(builder, _INT(23), integers.count)
    )
    return builder.bitcast(builder.add(builder.bitcast(vector, integers), shifted), vector.type)


def _emit_rounded_product(builder: Any, vector: Any, factor: Any) -> Any:
    return _call(
        builder, f"rint.v{vector.type.count}f32", vector.type, builder.fmul(vector, factor)
    )


_times_power_of_two = _lanewise(_emit_times_power_of_two)
_rounded_product = _lanewise(_emit_rounded_product)


@inline
def exp(x: Any) -> Any:
    """eˣ for x ≤ 80, to float32's precision. Below −40 it stays at e⁻⁴⁰, clear of subnormals."""
    x = maximum(x, -40.0)
    # eˣ = 2ⁿ·eʳ with |r| ≤ ln(2)/2. ln 2 comes in two parts, the first of which multiplies exactly.
    n = _rounded_product(x, 1.4426950408889634)
    r = x - n * 0.693359375 + n * 2.12194440e-4
    series = (((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    return _times_power_of_two(((series * r + 1 / 2) * r + 1.0) * r + 1.0, n)
