"""`lorentz_linear`: matrix products that apply dropout as they go, and `lift`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops import constants
from hyper_mt.ops.cuda import tiles
from hyper_mt.ops.cuda.lift import lift_backward, lift_in_place
from hyper_mt.ops.cuda.tiles import Number, Pointer, Tile, block, dot, load, store
from hyper_mt.ops.dropout import Dropout

HASH_MIXER = tl.constexpr(constants.HASH_MIXER)
# The rows, outputs and inputs of each product's tile, and how it is run: tuned on an H100.
PRODUCT = {"height": 64, "across": 64, "along": 32, "num_warps": 4, "num_stages": 3}
WEIGHT_GRADIENT = {"height": 32, "across": 64, "along": 64, "num_warps": 4, "num_stages": 3}
# A weight's gradient has few tiles, so its sum over rows is shared out to make this many.
WEIGHT_PROGRAMS = 256


def forward(
    notes: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    heads: int,
    dropout: Dropout | None,
    _: None,
) -> Tensor:
    precision = "bf16" if torch.is_autocast_enabled("cuda") else tiles.EXACT
    notes.settings = *(dropout or [None] * 4), precision
    y = x.new_empty(*x.shape[:-1], len(weight))
    added = None if residual is None else _rows(residual)
    _multiply(_rows(x), weight, bias, added, _rows(y), notes.settings, is_gradient=False)
    notes.polar = lift_in_place(_rows(y), log_scale, heads)
    return y


def backward(
    notes: Any,
    d_y: Tensor,
    y: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    *_: Any,
) -> list[Tensor | None]:
    rows, d_x = _rows(x), x.new_empty(x.shape)
    d_z, d_log_scales = lift_backward(_rows(y), notes.polar, log_scale, _rows(d_y))
    with _branch(x) as beside:
        with beside:
            d_weight, d_bias = _weight_gradient(rows, d_z, notes.settings)
        _multiply(d_z, weight.T, None, None, _rows(d_x), notes.settings, is_gradient=True)
        d_log_scale = d_log_scales.sum(1)
    d_residual = None if residual is None else d_z.view_as(y)
    return [d_x, d_weight, None if bias is None else d_bias, d_log_scale, d_residual]


def _rows(x: Tensor) -> Tensor:
    return x.contiguous().view(-1, x.shape[-1])


@contextlib.contextmanager
def _branch(x: Tensor) -> Iterator[Any]:
    """Gives a context whose kernels, in a CUDA graph, run beside the rest of this block's."""
    if not (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        yield contextlib.nullcontext()
        return
    main, side = torch.cuda.current_stream(), _side_stream(x.device)
    side.wait_stream(main)
    yield torch.cuda.stream(side)
    main.wait_stream(side)


_side_stream = functools.cache(torch.cuda.Stream)


def _multiply(
    rows: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor,
    settings: Any,
    is_gradient: bool,
) -> None:
    """dropout(rows)·matrixᵀ + bias + residual; or, for a gradient, dropout(rows·matrixᵀ)."""
    down, across = (
        triton.cdiv(len(rows), PRODUCT["height"]),
        triton.cdiv(len(matrix), PRODUCT["across"]),
    )
    tensors = rows, matrix.contiguous(), bias, residual, out
    _product[(down * across,)](
        *tensors, len(rows), *matrix.shape, *settings, is_gradient, **PRODUCT
    )


def _weight_gradient(x: Tensor, d_z: Tensor, settings: Any) -> tuple[Any, Any]:
    (count, inputs), outputs, tile = x.shape, d_z.shape[1], WEIGHT_GRADIENT
    across, along = triton.cdiv(outputs, tile["across"]), triton.cdiv(inputs, tile["along"])
    shares = min(triton.cdiv(WEIGHT_PROGRAMS, across * along), triton.cdiv(count, tile["height"]))
    sums = x.new_empty(shares, outputs * inputs + outputs)
    _back_to_weight[across, along, shares](x, d_z, sums, count, outputs, inputs, *settings, **tile)
    d_weight, d_bias = sums.sum(0).split([outputs * inputs, outputs])
    return d_weight.view(outputs, inputs), d_bias


@triton.jit
def _drop(values: Tile, rows: Tile, columns: Tile, shape: tl.tuple, dropout: tl.tuple) -> Tile:
    """`ops.dropout.drop` on a tile."""
    threshold, boost, row_keys, column_keys = dropout
    row_key = tl.load(row_keys + rows, rows < shape[0], 0)[:, None]
    column_key = tl.load(column_keys + columns, columns < shape[1], 0)[None, :]
    bits = (row_key ^ column_key) * HASH_MIXER
    bits = (bits ^ (bits >> 15)) * (column_key | 1)
    return tl.where(bits < threshold, 0.0, values * boost)


@triton.jit(do_not_specialize=["count", "threshold"])
def _product(
    x: Pointer,
    matrix: Pointer,
    bias: Pointer,
    residual: Pointer,
    out: Pointer,
    count: Number,
    outputs: Number,
    inputs: Number,
    threshold: Number,
    boost: Number,
    row_keys: Pointer,
    column_keys: Pointer,
    precision: tl.constexpr,
    is_gradient: tl.constexpr,
    height: tl.constexpr,
    across: tl.constexpr,
    along: tl.constexpr,
) -> None:
    program, abreast = tl.program_id(0), tl.cdiv(outputs, across)
    rows, outs = block(program // abreast, height), block(program % abreast, across)
    total = tl.zeros((height, across), tl.float32)
    for step in range(tl.cdiv(inputs, along)):
        ins = block(step, along)
        tile = load(x, inputs, rows, ins, count, inputs)
        if not is_gradient:  # noqa: SIM102
            if row_keys is not None:
                tile = _drop(
                    tile, rows, ins, (count, inputs), (threshold, boost, row_keys, column_keys)
                )
        total += dot(tile, load(matrix, inputs, outs, ins, outputs, inputs).T, precision)
    if is_gradient:  # noqa: SIM102
        if row_keys is not None:
            total = _drop(
                total, rows, outs, (count, outputs), (threshold, boost, row_keys, column_keys)
            )
    if bias is not None:
        total += tl.load(bias + outs, outs < outputs, 0.0)[None, :]
    if residual is not None:
        total += load(residual, outputs, rows, outs, count, outputs)
    store(out, outputs, rows, outs, count, outputs, total)


@triton.jit(do_not_specialize=["count", "threshold"])
def _back_to_weight(
    x: Pointer,
    d_z: Pointer,
    sums: Pointer,
    count: Number,
    outputs: Number,
    inputs: Number,
    threshold: Number,
    boost: Number,
    row_keys: Pointer,
    column_keys: Pointer,
    precision: tl.constexpr,
    height: tl.constexpr,
    across: tl.constexpr,
    along: tl.constexpr,
) -> None:
    """Each row of `sums` gets one share of the weight's gradient, and then of the bias's."""
    outs, ins = block(tl.program_id(0), across), block(tl.program_id(1), along)
    d_weight = tl.zeros((across, along), tl.float32)
    d_bias = tl.zeros((height, across), tl.float32)
    for step in range(tl.program_id(2), tl.cdiv(count, height), tl.num_programs(2)):
        rows = block(step, height)
        tile = load(x, inputs, rows, ins, count, inputs)
        if row_keys is not None:
            tile = _drop(
                tile, rows, ins, (count, inputs), (threshold, boost, row_keys, column_keys)
            )
        gradient = load(d_z, outputs, rows, outs, count, outputs)
        d_weight += dot(gradient.T, tile, precision)
        d_bias += gradient
    sums += tl.program_id(2) * (outputs * inputs + outputs)
    store(sums, inputs, outs, ins, outputs, inputs, d_weight)
    if tl.program_id(1) == 0:
        tl.store(sums + outputs * inputs + outs, tl.sum(d_bias, 0), outs < outputs)
