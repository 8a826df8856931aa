"""`ops.lift`, in place on rows of points. Its derivative needs two numbers a point, and not z."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops import constants
from hyper_mt.ops.cuda.tiles import Number, Pointer, Tile, block, load, store

MIN_TIME = tl.constexpr(constants.MIN_TIME)
MAX_COORDINATE = tl.constexpr(constants.MAX_COORDINATE)
NEGLIGIBLE = tl.constexpr(constants.NEGLIGIBLE)
NUMBERS_A_BLOCK = 1024


def lift_in_place(z: Tensor, log_scale: Tensor, heads: int) -> Tensor:
    """Returns sigmoid(z₀) and 1/‖z̄‖ for each point: (2, rows, maps, heads)."""
    polar = z.new_empty(2, len(z), len(log_scale), heads)
    _launch(_forward, z, polar, log_scale)
    return polar


def lift_backward(
    y: Tensor, polar: Tensor, log_scale: Tensor, d_y: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of z and, in shares to be summed along each row, of the scales' logarithms."""
    d_z, d_log_scale = torch.empty_like(y), y.new_empty(len(log_scale), _blocks(y, polar)[0])
    _launch(_backward, y, polar, log_scale, d_y, d_z, d_log_scale)
    return d_z, d_log_scale


def _blocks(y: Tensor, polar: Tensor) -> tuple[int, int, int, int]:
    """The number of blocks, a point's dimension, and a block's width and number of points."""
    _, rows, maps, heads = polar.shape
    dim = y.shape[1] // (maps * heads)
    width = triton.next_power_of_2(dim)
    size = max(NUMBERS_A_BLOCK // width, 1)
    return triton.cdiv(rows * maps * heads, size), dim, width, size


def _launch(kernel: Any, y: Tensor, polar: Tensor, log_scale: Tensor, *others: Tensor) -> None:
    (_, rows, maps, heads), (blocks, *shape) = polar.shape, _blocks(y, polar)
    kernel[(blocks,)](y, *polar, log_scale, *others, rows * maps * heads, maps, heads, *shape)


@triton.jit
def _shell(sigmoid: Tile, log_scale: Pointer, points: Tile, maps: Number, heads: Number) -> Tile:
    """Each point's scale, t and √(t² − 1)."""
    scale = tl.exp(tl.load(log_scale + points // heads % maps))
    time = sigmoid * scale + MIN_TIME
    return scale, time, tl.sqrt(time * time - 1)


@triton.jit(do_not_specialize=["inverse_norms", "count", "maps", "heads"])
def _forward(
    z: Pointer,
    sigmoids: Pointer,
    inverse_norms: Pointer,
    log_scale: Pointer,
    count: Number,
    maps: Number,
    heads: Number,
    dim: tl.constexpr,
    width: tl.constexpr,
    size: tl.constexpr,
) -> None:
    points, columns = block(tl.program_id(0), size), tl.arange(0, width)
    tile, is_time = load(z, dim, points, columns, count, dim), columns[None, :] == 0
    sigmoid = tl.sigmoid(tl.sum(tl.where(is_time, tile, 0.0), 1))
    _, time, length = _shell(sigmoid, log_scale, points, maps, heads)
    space = tl.clamp(tile, -MAX_COORDINATE, MAX_COORDINATE, tl.PropagateNan.ALL)
    space = tl.where(is_time, 0.0, space)
    squared_norm = tl.sum(space * space, 1)
    inverse_norm = tl.where(squared_norm < NEGLIGIBLE, 0.0, tl.rsqrt(squared_norm))
    is_first_axis = (inverse_norm[:, None] == 0) & (columns[None, :] == 1)
    space = tl.where(is_first_axis, length[:, None], space * (length * inverse_norm)[:, None])
    store(z, dim, points, columns, count, dim, tl.where(is_time, time[:, None], space))
    tl.store(sigmoids + points, sigmoid, points < count)
    tl.store(inverse_norms + points, inverse_norm, points < count)


@triton.jit(do_not_specialize=["inverse_norms", "count", "maps", "heads"])
def _backward(
    y: Pointer,
    sigmoids: Pointer,
    inverse_norms: Pointer,
    log_scale: Pointer,
    d_y: Pointer,
    d_z: Pointer,
    d_log_scale: Pointer,
    count: Number,
    maps: Number,
    heads: Number,
    dim: tl.constexpr,
    width: tl.constexpr,
    size: tl.constexpr,
) -> None:
    points, columns = block(tl.program_id(0), size), tl.arange(0, width)
    sigmoid = tl.load(sigmoids + points, points < count, 0.0)
    inverse_norm = tl.load(inverse_norms + points, points < count, 0.0)
    scale, time, length = _shell(sigmoid, log_scale, points, maps, heads)
    gradient, is_time = load(d_y, dim, points, columns, count, dim), columns[None, :] == 0
    to_unit = tl.where(inverse_norm == 0, 0.0, 1 / length)[:, None]
    unit = tl.where(is_time, 0.0, load(y, dim, points, columns, count, dim) * to_unit)
    along = tl.sum(gradient * unit, 1)
    d_time = tl.sum(tl.where(is_time, gradient, 0.0), 1) + along * time / length
    d_space = (gradient - unit * along[:, None]) * (length * inverse_norm)[:, None]
    d_sigmoid = (d_time * scale * sigmoid * (1 - sigmoid))[:, None]
    store(d_z, dim, points, columns, count, dim, tl.where(is_time, d_sigmoid, d_space))
    for index in range(maps):
        share = tl.sum(tl.where(points // heads % maps == index, d_time * sigmoid * scale, 0.0))
        tl.store(d_log_scale + index * tl.num_programs(0) + tl.program_id(0), share)
