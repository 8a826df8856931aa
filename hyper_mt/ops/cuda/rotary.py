"""`ops.rotary.rotate`."""

import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops.cuda.tiles import Number, Pointer, block, load, store

HEIGHT, WIDTH = 16, 64


def rotated(query_key_value: Tensor, cos_sin: Tensor, direction: int, out: Tensor) -> None:
    """Direction −1 rotates back."""
    x = query_key_value.contiguous()
    grid = triton.cdiv(len(x), HEIGHT), triton.cdiv(x.shape[1], WIDTH)
    sizes = *x.shape, cos_sin.shape[1], HEIGHT, WIDTH
    _rotate[grid](x, cos_sin.contiguous(), out, float(direction), *sizes)


@triton.jit(do_not_specialize=["count"])
def _rotate(
    x: Pointer,
    cos_sin: Pointer,
    out: Pointer,
    direction: Number,
    count: Number,
    length: tl.constexpr,
    dim: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    rows, columns = block(tl.program_id(0), height), block(tl.program_id(1), width)
    a, b = load(x, length, rows, columns, count, length).reshape(height, width // 2, 2).split()
    pairs = block(tl.program_id(1), width // 2)
    is_value = (pairs >= length // 3)[None, :]
    cos = tl.where(is_value, 1.0, load(cos_sin, dim, rows, pairs % (dim // 2), count, dim))
    sin = load(cos_sin + dim // 2, dim, rows, pairs % (dim // 2), count, dim)
    sin = tl.where(is_value, 0.0, direction * sin)
    turned = tl.join(a * cos - b * sin, a * sin + b * cos).reshape(height, width)
    store(out, length, rows, columns, count, length, turned)
