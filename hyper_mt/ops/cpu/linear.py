"""`lorentz_linear`, forward and backward, in tiles of rows so that z never leaves the cache.

The rows are cut into parts, none of them empty, that threads take.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from hyper_mt.ops.constants import MAX_COORDINATE, MIN_TIME, NEGLIGIBLE
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.lanes import dropped
from hyper_mt.ops.cpu.matrix import product, room_for, scratch, transpose
from hyper_mt.ops.cpu.rows import ONE, ZERO, set_point, space_dot
from hyper_mt.ops.cpu.simd import (
    LANES,
    WIDE,
    Array,
    allocating,
    exp,
    full,
    kernel,
    load,
    shaped,
    store,
)
from hyper_mt.ops.cpu.threads import in_parallel, share

TILE = 64
# With one signature for training and for the search, it is compiled once.
_PROJECT = """void(float32[:, :], float32[:, :], float32[::1], float32[::1], float32[:, :], boolean,
    float32[:, ::1], float32[:, :], float32[:, :])"""


class Dropout(NamedTuple):
    """`ops.dropout.Dropout`, with no keys for none."""

    threshold: np.int32
    boost: np.float32
    row_keys: Array
    column_keys: Array  # (1, inputs)


class Layer(NamedTuple):
    """The first three are stacks: the rows fall evenly to their entries."""

    weight: Array  # (stack, outputs, inputs)
    bias: Array  # (stack, outputs)
    log_scale: Array  # (stack, maps)
    heads: int
    is_space: Array  # (1, inputs), or empty if time counts


@kernel
def _drop(dropout: Dropout, first_row: int, x: Array, out: Array) -> None:
    for i in range(len(x)):
        row_key = dropout.row_keys[first_row + i]
        for j in range(0, x.shape[1], WIDE):
            boosted, keys = (
                load(x, i, j, WIDE) * dropout.boost,
                load(dropout.column_keys, 0, j, WIDE),
            )
            store(out, i, j, dropped(boosted, keys, row_key, dropout.threshold))


@kernel
def _lift(z: Array, scale: Array, polar: Array) -> None:
    """Lift z, (rows·heads, d), in place. Notes each point's sigmoid(z₀) and 1/‖z̄‖ in `polar`."""
    for i in range(len(z)):
        squared_norm = space_dot(z, z, i)
        if squared_norm > np.float32(MAX_COORDINATE**2):
            for j in range(1, z.shape[1]):
                z[i, j] = min(max(z[i, j], -MAX_COORDINATE), MAX_COORDINATE)
            squared_norm = space_dot(z, z, i)
        polar[0, i] = min(-z[i, 0], np.float32(80))
        polar[1, i] = (
            ZERO if squared_norm < np.float32(NEGLIGIBLE) else ONE / math.sqrt(squared_norm)
        )
    for i in range(0, len(z), LANES):
        store(polar, 0, i, full(1.0, LANES) / (exp(load(polar, 0, i, LANES)) + 1.0))
    for first in range(0, len(z), len(scale)):
        for head in range(len(scale)):
            i = first + head
            time = polar[0, i] * scale[head] + np.float32(MIN_TIME)
            length = math.sqrt(time * time - ONE)
            set_point(z, i, time, z, length * polar[1, i], z, ZERO)
            if polar[1, i] == 0:
                z[i, 1] = length


@kernel
def _lift_backward(
    y: Array, d_y: Array, scale: Array, polar: Array, d_z: Array, d_scale: Array
) -> None:
    """Fill d_z from the lifted points y, and add to the gradient of the scale."""
    for first in range(0, len(y), len(scale)):
        for head in range(len(scale)):
            i = first + head
            sigmoid, inverse_norm, time = polar[0, i], polar[1, i], y[i, 0]
            squared_length = time * time - ONE
            along = space_dot(d_y, y, i) / squared_length if inverse_norm else ZERO
            stretch = math.sqrt(squared_length) * inverse_norm
            d_time = d_y[i, 0] + along * time
            d_first = d_time * scale[head] * sigmoid * (ONE - sigmoid)
            set_point(d_z, i, d_first, d_y, stretch, y, -along * stretch)
            d_scale[head] += d_time * sigmoid


@functools.partial(kernel, signature=_PROJECT)
def project(
    x: Array,
    transposed: Array,
    bias: Array,
    scale: Array,
    residual: Array,
    with_time: bool,
    out: Array,
    polar: Array,
    room: Array,
) -> None:
    """out = lift(x·Wᵀ + b + residual), head by head. An empty `residual` is left out."""
    offset = shaped(bias, 0, (1, len(bias)))
    for i in range(len(x)):
        for j in range(0, len(bias), WIDE):
            start = load(offset, 0, j, WIDE)
            store(out, i, j, start + load(residual, i, j, WIDE) if len(residual) else start)
        if not with_time:
            out[i, 0] = bias[0]
    product(x, transposed, out, True, room)
    points = len(out) * len(scale)
    _lift(shaped(out, 0, (points, len(bias) // len(scale))), scale, polar[:, :points])


@kernel
def _mask(matrix: Array, is_space: Array, out: Array) -> None:
    for i in range(len(matrix)):
        for j in range(0, matrix.shape[1], WIDE):
            part = load(matrix, i, j, WIDE)
            store(out, i, j, part * load(is_space, 0, j, WIDE) if len(is_space) else part)


@allocating
def _unstack(layer: Layer, entry: int) -> tuple[Array, Array]:
    """The weight as it counts, and a scale for each head."""
    weight = scratch(layer.weight.shape[1], layer.weight.shape[2])
    _mask(layer.weight[entry], layer.is_space, weight)
    scale = np.empty(layer.log_scale.shape[1] * layer.heads, np.float32)
    for head in range(len(scale)):
        scale[head] = math.exp(layer.log_scale[entry, head // layer.heads])
    return weight, scale


@allocating
def _forward(
    part: int,
    parts: int,
    x: Array,
    dropout: Dropout,
    layer: Layer,
    residual: Array,
    y: Array,
    polar: Array,
    bf16: bool,
) -> None:
    (start, stop), entry = share(len(x), part, parts), part * len(layer.weight) // parts
    (weight, scale), bias = _unstack(layer, entry), layer.bias[entry]
    transposed, kept = scratch(x.shape[1], len(weight)), scratch(np.int64(TILE), x.shape[1])
    transpose(weight, transposed, ONE)
    with_time, room = len(layer.is_space) == 0, room_for(bf16)
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs = x[tile]
        if len(dropout.row_keys):
            inputs = kept[: len(inputs)]
            _drop(dropout, first, x[tile], inputs)
        noted = polar[:, first * len(scale) :]
        project(inputs, transposed, bias, scale, residual[tile], with_time, y[tile], noted, room)


class Gradients(NamedTuple):
    """The last three have a first dimension for parts, and the last starts at zero."""

    y: Array
    x: Array
    residual: Array
    weight: Array
    bias: Array
    log_scale: Array


@allocating
def _backward(
    part: int,
    parts: int,
    x: Array,
    dropout: Dropout,
    layer: Layer,
    y: Array,
    polar: Array,
    d: Gradients,
    bf16: bool,
) -> None:
    (start, stop), entry = share(len(x), part, parts), part * len(layer.weight) // parts
    weight, scale = _unstack(layer, entry)
    kept, spare = scratch(np.int64(TILE), x.shape[1]), np.empty((TILE, len(weight)), np.float32)
    d_weight, room = scratch(len(weight), x.shape[1]), room_for(bf16)
    d_bias, d_scale = np.zeros((1, len(weight)), np.float32), np.zeros(len(scale), np.float32)
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs, rows = x[tile], tile.stop - first
        d_z = d.residual[tile] if len(d.residual) else spare[:rows]
        shape = rows * len(scale), len(weight) // len(scale)
        points, d_points = shaped(y[tile], 0, shape), shaped(d.y[tile], 0, shape)
        noted = polar[:, first * len(scale) :]
        _lift_backward(points, d_points, scale, noted, shaped(d_z, 0, shape), d_scale)
        for j in range(0, len(weight), WIDE):
            sums = load(d_bias, 0, j, WIDE)
            for i in range(rows):
                sums += load(d_z, i, j, WIDE)
            store(d_bias, 0, j, sums)
        product(d_z, weight, d.x[tile], False, room)
        if len(dropout.row_keys):
            inputs = kept[:rows]
            _drop(dropout, first, d.x[tile], d.x[tile])
            _drop(dropout, first, x[tile], inputs)
        product(d_z.T, inputs, d_weight, first > start, room)
        for i in range(rows if len(layer.is_space) else 0):
            d_z[i, 0] = 0
    _mask(d_weight, layer.is_space, d.weight[part])
    for j in range(len(weight)):
        d.bias[part, j] = d_bias[0, j]
    for head in range(len(scale)):
        d.log_scale[part, head // layer.heads] += d_scale[head] * scale[head]


@compiled
def forward(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_forward, division, args)


@compiled
def backward(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_backward, division, args)
