"""The innermost step of a matrix product: a block of it, whose sums stay in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hyper_mt.ops.cpu.simd import FLOAT, LANES, Matrix, call, repeat, shuffle

# (builder, sums, a row of b, a number of a) → the new sums
Step = Callable[[Any, Any, Any, Any], Any]


class _BFloat(ir.Type):
    """LLVM has it, and llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_BFloat(), 2 * LANES)


def add_products(builder: Any, sums: Any, row: Any, factor: Any) -> Any:
    product = builder.fmul(row, repeat(builder, factor, sums.type.count), flags=["contract"])
    return builder.fadd(sums, product, flags=["contract"])


def add_paired_products(builder: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Each lane's dot product with `pair`, as `lanes.paired` makes them. Only where `HAS_BF16`."""
    factor, parts = builder.bitcast(repeat(builder, pair, LANES), _HALVES), []
    for start in range(0, sums.type.count, LANES):
        part, other = (shuffle(builder, x, x, range(start, start + LANES)) for x in (sums, pairs))
        name, other = "x86.avx512bf16.dpbf16ps.512", builder.bitcast(other, _HALVES)
        parts.append(call(builder, name, part.type, part, other, factor))
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[n], parts[n + 1], lanes) for n in range(0, len(parts), 2)]
    return parts[0]


def block_product(height: int, lanes: int, step: Step) -> Any:
    """A function that writes or adds the height × lanes block of a·b from (row, column) on.

    Its rows share each load from b. A block that reaches past the last row repeats that.
    """

    @intrinsic
    def multiply(_: Any, a: Any, b: Any, out: Any, add: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            left, right, result = (
                Matrix(context, builder, *each)
                for each in zip(signature.args[:3], args, strict=False)
            )
            adds, first_row, first_column = args[3:]
            rows = [left.row_after(first_row, n) for n in range(height)]
            zero = ir.VectorType(FLOAT, lanes)(None)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
            for i in rows:
                result.prefetch(i, first_column)
            for load in right.loaders(first_column, lanes):
                with cgutils.for_range(builder, right.height) as loop:
                    _forbid_unrolling(builder)
                    shared = load(loop.index)
                    for i, own in zip(rows, sums, strict=True):
                        factor = builder.load(left.place(i, loop.index))
                        builder.store(step(builder, builder.load(own), shared, factor), own)
            with builder.if_then(adds):
                for i, own in zip(rows, sums, strict=True):
                    earlier = result.load(i, first_column, lanes)
                    builder.store(builder.fadd(builder.load(own), earlier), own)
            for i, own in zip(rows, sums, strict=True):
                result.store(i, first_column, builder.load(own))

        return types.void(a, b, out, types.boolean, types.intp, types.intp), generate

    return multiply


def _forbid_unrolling(builder: Any) -> None:
    """LLVM leaves alone a loop that has assembly in it. Unrolled, its addresses would spill."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
