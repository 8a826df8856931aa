"""Vectors of float32 as a Numba type, for loops that must keep their sums in registers.

LLVM maps them onto whatever the processor has. A vector is loaded from a row of a matrix,
whose elements must be adjacent; lanes past the row's end read as zero and are not written.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from hyper_mt.ops.cpu.compiling import compiled

LANES = 16
WIDE = 4 * LANES

Array = np.ndarray[Any, Any]

FLOAT, INT = ir.FloatType(), ir.IntType(32)


def kernel(function: Callable[..., Any], signature: str | None = None, **more: Any) -> Any:
    """Compile a function for other kernels to call. It allocates nothing, so views are free."""
    options = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return compiled(function, signature, _nrt=False, **options, **wrappers, **more)


inline = functools.partial(kernel, forceinline=True)
# For other kernels to call too, but it may allocate.
allocating: Any = functools.partial(compiled, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# One that returns a view, which Numba lets only those do that count references.
viewing: Any = functools.partial(allocating, _nrt=True, forceinline=True, error_model="numpy")


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector({lanes})")
        self.lanes = lanes


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, lanes)(None))


def call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **flags)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Those lanes of the two vectors, laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(lanes))


class Matrix:
    """Emits the loads and stores of vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.height, self.width = cgutils.unpack_tuple(builder, self.array.shape)

    def load(self, row: Any, column: Any, lanes: int) -> Any:
        result = cgutils.alloca_once(self.builder, ir.VectorType(FLOAT, lanes))
        for load_from in self.loaders(column, lanes):
            self.builder.store(load_from(row), result)
        return self.builder.load(result)

    def loaders(self, column: Any, lanes: int) -> Iterator[Callable[[Any], Any]]:
        """Two functions from a row to its vector. What is emitted with each is one branch."""
        builder, (is_whole, inside) = self.builder, self._fit(column, lanes)
        zero, name = ir.VectorType(FLOAT, lanes)(None), f"masked.load.v{lanes}f32.p0"
        place = functools.partial(self._vector_at, column=column, lanes=lanes)
        # A masked access is several times slower on memory that is not in the nearest cache.
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                yield lambda row: builder.load(place(row), align=4)
            with partial:
                yield lambda row: call(builder, name, zero.type, place(row), INT(4), inside, zero)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        builder, lanes = self.builder, vector.type.count
        pointer, (is_whole, inside) = self._vector_at(row, column, lanes), self._fit(column, lanes)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(vector, pointer, align=4)
            with partial:
                name = f"masked.store.v{lanes}f32.p0"
                call(builder, name, ir.VoidType(), vector, pointer, INT(4), inside)

    def prefetch(self, row: Any, column: Any) -> None:
        place = self.builder.bitcast(self.place(row, column), cgutils.voidptr_t)
        to_read, into_l2, as_data = map(INT, (0, 2, 1))
        call(self.builder, "prefetch.p0", ir.VoidType(), place, to_read, into_l2, as_data)

    def place(self, row: Any, column: Any) -> Any:
        where = self.kind, self.array, [row, column]
        return cgutils.get_item_pointer(self.context, self.builder, *where)

    def row_after(self, first: Any, n: int) -> Any:
        """first + n, or the last row if there are fewer."""
        row, last = (
            self.builder.add(first, first.type(n)),
            self.builder.sub(self.height, first.type(1)),
        )
        return self.builder.select(self.builder.icmp_signed("<", row, last), row, last)

    def _vector_at(self, row: Any, column: Any, lanes: int) -> Any:
        kind = ir.VectorType(FLOAT, lanes).as_pointer()
        return self.builder.bitcast(self.place(row, column), kind)

    def _fit(self, column: Any, lanes: int) -> tuple[Any, Any]:
        """Whether all lanes are inside a row, and which are."""
        builder, indices = self.builder, ir.VectorType(INT, lanes)(list(range(lanes)))
        remaining = builder.trunc(builder.sub(self.width, column), INT)
        return (
            builder.icmp_signed(">=", remaining, INT(lanes)),
            builder.icmp_signed("<", indices, repeat(builder, remaining, lanes)),
        )


@intrinsic(prefer_literal=True)
def load(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + lanes]; `lanes` is a constant."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return Matrix(context, builder, matrix, args[0]).load(args[1], args[2], lanes.literal_value)

    return Vector(lanes.literal_value)(matrix, types.intp, types.intp, lanes), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + lanes] = vector."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        Matrix(context, builder, matrix, args[0]).store(*args[1:])

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def shaped(_: Any, array: Any, start: Any, shape: Any) -> Any:
    """array.ravel()[start:] in that shape, unchecked. `reshape` is slow to run and to compile."""
    assert array.layout == "C"
    kind, sizes = array.copy(ndim=len(shape)), types.UniTuple(types.intp, len(shape))

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        whole, view = (
            context.make_array(array)(context, builder, args[0]),
            context.make_array(kind)(context, builder),
        )
        lengths, strides = cgutils.unpack_tuple(builder, args[2]), [whole.itemsize]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.gep(whole.data, [args[1]])
        context.populate_array(
            view, data=data, shape=lengths, strides=strides, itemsize=whole.itemsize, meminfo=None
        )
        return view._getvalue()

    return kind(array, types.intp, sizes), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start matrix[row, column] on its way to the cache. It may lie outside the matrix."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        Matrix(context, builder, matrix, args[0]).prefetch(*args[1:])

    return types.void(matrix, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def full(_: Any, scalar: Any, lanes: Any) -> Any:
    """The scalar in every lane; `lanes` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(
            builder, context.cast(builder, args[0], scalar, types.float32), lanes.literal_value
        )

    return Vector(lanes.literal_value)(scalar, lanes), generate


def lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of a vector and either a vector or a scalar."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = args[1]
            if not isinstance(right, Vector):
                other = repeat(
                    builder, context.cast(builder, other, right, types.float32), left.lanes
                )
            return emit(builder, args[0], other)

        return left(left, right), generate

    return function


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    # "contract" lets a product and a sum become one fused multiply-add.
    function = lanewise(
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

maximum = lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))

with_first = lanewise(
    lambda builder, a, b: builder.insert_element(a, builder.extract_element(b, INT(0)), INT(0))
)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.fadd.v{vector.lanes}f32"
        return call(builder, name, FLOAT, FLOAT(-0.0), args[0], fastmath=["reassoc"])

    return types.float32(vector), generate


@intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    """The first lane with the largest number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        peak = call(builder, f"vector.reduce.fmax.v{vector.lanes}f32", FLOAT, args[0])
        is_peak = builder.fcmp_unordered("==", args[0], repeat(builder, peak, vector.lanes))
        return builder.cttz(builder.bitcast(is_peak, ir.IntType(WIDE)), cgutils.false_bit)

    return types.int64(Vector(WIDE)), generate


def _emit_times_power_of_two(builder: Any, vector: Any, exponent: Any) -> Any:
    integers = ir.VectorType(INT, vector.type.count)
    shifted = builder.shl(
        builder.fptosi(exponent, integers), repeat(builder, INT(23), integers.count)
    )
    return builder.bitcast(builder.add(builder.bitcast(vector, integers), shifted), vector.type)


def _emit_rounded_product(builder: Any, vector: Any, factor: Any) -> Any:
    return call(builder, f"rint.v{vector.type.count}f32", vector.type, builder.fmul(vector, factor))


def _emit_bits_times(builder: Any, vector: Any, factor: Any) -> Any:
    bits = builder.bitcast(vector, ir.VectorType(INT, vector.type.count))
    return builder.fmul(builder.sitofp(bits, vector.type), factor)


_bits_times = lanewise(_emit_bits_times)
_times_power_of_two = lanewise(_emit_times_power_of_two)
_rounded_product = lanewise(_emit_rounded_product)


@inline
def exp(x: Any) -> Any:
    """eˣ for x ≤ 80, to float32's precision. Below −40 it stays at e⁻⁴⁰, clear of subnormals."""
    x = maximum(x, -40.0)
    # eˣ = 2ⁿ·eʳ with |r| ≤ ln(2)/2. ln 2 comes in two parts, the first of which multiplies exactly.
    n = _rounded_product(x, 1.4426950408889634)
    r = x - n * 0.693359375 + n * 2.12194440e-4
    series = (((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    return _times_power_of_two(((series * r + 1 / 2) * r + 1.0) * r + 1.0, n)


@inline
def log(x: Any) -> Any:
    """For x from e⁻⁴⁰ to 1. Newton's method, from what the bits of x say of its exponent."""
    y = _bits_times(x, 0.6931471805599453 / 2**23) - 87.99
    for _ in range(3):
        y += x * exp(y * -1.0) - 1.0
    return y
