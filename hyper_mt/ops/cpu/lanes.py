"""What moves numbers between a vector's lanes, or works on their bits."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from hyper_mt.ops.constants import HASH_MIXER
from hyper_mt.ops.cpu.simd import INT, LANES, Matrix, lanewise, repeat, shuffle

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_AVX512, HAS_BF16 = "+avx512f" in _FEATURES, "+avx512bf16" in _FEATURES


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(INT, vector.type.count))


def _zipped(builder: Any, a: Any, b: Any, start: int) -> Any:
    """a[start], b[start], a[start + 1], b[start + 1]..."""
    return shuffle(builder, a, b, (start + n // 2 + n % 2 * LANES for n in range(LANES)))


def _emit_crossed(builder: Any, a: Any, b: Any) -> Any:
    return shuffle(builder, a, b, ((n ^ 1) + n % 2 * LANES for n in range(LANES)))


def _emit_paired(builder: Any, low: Any, high: Any) -> Any:
    half, shift, upper = (repeat(builder, INT(n), low.type.count) for n in (1 << 15, 16, -1 << 16))
    first, second = (builder.add(_bits(builder, vector), half) for vector in (low, high))
    both = builder.or_(builder.lshr(first, shift), builder.and_(second, upper))
    return builder.bitcast(both, low.type)


# a₀, b₀, a₁, b₁... from the first halves.
zipped = lanewise(lambda builder, a, b: _zipped(builder, a, b, 0))
# a₁, b₀, a₃, b₂...
crossed = lanewise(_emit_crossed)
# Both vectors rounded to bf16, each lane holding one number of each.
paired = lanewise(_emit_paired)


@intrinsic
def dropped(_: Any, x: Any, column_keys: Any, row_key: Any, threshold: Any) -> Any:
    """x, with zeros where `ops.dropout.drop` has them. The lanes of `column_keys` are int32."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        row, least, mixer, shift, one = (
            repeat(builder, n, x.lanes) for n in (*args[2:], INT(HASH_MIXER), INT(15), INT(1))
        )
        columns = _bits(builder, args[1])
        bits = builder.mul(builder.xor(row, columns), mixer)
        bits = builder.mul(builder.xor(bits, builder.ashr(bits, shift)), builder.or_(columns, one))
        return builder.select(builder.icmp_signed("<", bits, least), args[0].type(None), args[0])

    return x(x, column_keys, types.int32, types.int32), generate


@intrinsic
def transpose_block(_: Any, matrix: Any, row: Any, column: Any, out: Any, factor: Any) -> Any:
    """Write factor·matrixᵀ into `out`, for the LANES × LANES block from (row, column) on."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        source = Matrix(context, builder, matrix, args[0])
        target, times = Matrix(context, builder, out, args[3]), repeat(builder, args[4], LANES)
        rows = [
            builder.fmul(source.load(source.row_after(args[1], n), args[2], LANES), times)
            for n in range(LANES)
        ]
        # log₂(LANES) perfect shuffles are a transposition.
        half = LANES // 2
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_zipped(builder, a, b, start) for a, b in pairs for start in (0, half)]
        # Rows past the end land on the last one, which is written after them.
        for n in reversed(range(LANES)):
            target.store(target.row_after(args[2], n), args[1], rows[n])

    return types.void(matrix, types.intp, types.intp, out, types.float32), generate
