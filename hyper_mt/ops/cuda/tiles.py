"""Tiles of row-major matrices, and their products."""

from typing import TypeAlias

import triton
import triton.language as tl

# Inside a kernel, all three are Triton's tensors.
Pointer: TypeAlias = tl.tensor
Number: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor

# Three products on the tensor cores, which together are about as accurate as one in float32.
EXACT = "tf32x3"


def tile_width(size: int) -> int:
    """The narrowest tile that holds that many columns and that the tensor cores take."""
    return max(triton.next_power_of_2(size), 16)


@triton.jit
def block(index: Number, size: tl.constexpr) -> Tile:
    return index * size + tl.arange(0, size)


@triton.jit
def load(
    matrix: Pointer, stride: Number, rows: Tile, columns: Tile, height: Number, width: Number
) -> Tile:
    """matrix[rows][:, columns], with zeros beyond its height and width."""
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None].to(tl.int64) * stride + columns[None, :], inside, 0.0)


@triton.jit
def store(
    matrix: Pointer,
    stride: Number,
    rows: Tile,
    columns: Tile,
    height: Number,
    width: Number,
    tile: Tile,
) -> None:
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None].to(tl.int64) * stride + columns[None, :], tile, inside)


@triton.jit
def dot(a: Tile, b: Tile, precision: tl.constexpr) -> Tile:
    if precision == "bf16":
        return tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))
    else:
        return tl.dot(a, b, input_precision=precision)


@triton.jit
def softmax_step(scores: Tile, top: Tile, total: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    """Take more columns into a running softmax (Milakov and Gimelshein, 2018).

    Returns their weights, the factor for the earlier weights, and the new top and total.
    """
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
    return weights, shrink[:, None], new_top, total * shrink + tl.sum(weights, 1)
