"""A matrix as unit·(high + low), both in float16: 22 bits, as in `tiles.EXACT`, at twice its rate.

A matrix whose tiles are read many times over is split once, before the kernel.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops.cuda.tiles import Number, Tile, load

# The largest number is scaled to this, so that float16's range goes to the small ones.
TOP = tl.constexpr(2.0**15)


def in_halves(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """high, low and unit."""
    unit = (matrix.norm(torch.inf) / TOP.value).clamp_min(torch.finfo(matrix.dtype).tiny)
    scaled = matrix.contiguous() / unit
    high = scaled.half()
    return high, (scaled - high).half(), unit


@triton.jit
def load_halves(
    matrix: tl.tuple, rows: Tile, columns: Tile, height: Number, width: Number
) -> tl.tuple:
    high = load(matrix[0], width, rows, columns, height, width)
    low = load(matrix[1], width, rows, columns, height, width)
    return high, low, tl.load(matrix[2])


@triton.jit
def _product(a_high: Tile, a_low: Tile, b_high: Tile, b_low: Tile) -> Tile:
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))


@triton.jit
def dot_halves(a: tl.tuple, b: tl.tuple) -> Tile:
    """a·bᵀ."""
    return _product(a[0], a[1], tl.trans(b[0]), tl.trans(b[1])) * (a[2] * b[2])


@triton.jit
def weighted_sum(weights: Tile, rows: tl.tuple) -> Tile:
    """weights·rows, for float32 weights of at most 1."""
    high = (weights * TOP).to(tl.float16)
    low = (weights * TOP - high.to(tl.float32)).to(tl.float16)
    return _product(high, low, rows[0], rows[1]) * (rows[2] / TOP)
