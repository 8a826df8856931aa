"""`nn.rotary.rotate`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops.cuda.tiles import Number, Pointer, block, load, store

HEIGHT, WIDTH = 16, 64


def rotated(query_key_value: Tensor, turns: Tensor, direction: int) -> Tensor:
    """Direction −1 turns back."""
    x = query_key_value.contiguous()
    out, grid = torch.empty_like(x), (triton.cdiv(len(x), HEIGHT), triton.cdiv(x.shape[1], WIDTH))
    sizes = *x.shape, turns.shape[1], HEIGHT, WIDTH
    _rotate[grid](x, turns.expand(len(x), -1).contiguous(), out, float(direction), *sizes)
    return out


@triton.jit(do_not_specialize=["count"])
def _rotate(
    x: Pointer,
    turns: Pointer,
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
    # The values take the turn of a head's first pair, which is none.
    pairs = tl.where(pairs < length // 3, pairs % (dim // 2), 0)
    cos = load(turns, dim, rows, pairs, count, dim)
    sin = direction * load(turns + dim // 2, dim, rows, pairs, count, dim)
    turned = tl.join(a * cos - b * sin, a * sin + b * cos).reshape(height, width)
    store(out, length, rows, columns, count, length, turned)
