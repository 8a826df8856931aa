"""`lorentz_linear`, forward and backward, in tiles of rows so that z never leaves the cache."""

import math
from typing import NamedTuple

import numba
import numpy as np

from hyper_mt.ops.constants import HASH_MIXER, MAX_COORDINATE, MIN_TIME, NEGLIGIBLE
from hyper_mt.ops.cpu.matrix import multiply
from hyper_mt.ops.cpu.rows import ONE, ZERO, set_point, space_dot
from hyper_mt.ops.cpu.simd import LANES, Array, exp, full, kernel, load, store
from hyper_mt.ops.cpu.threads import parallel, share

TILE = 64


class Dropout(NamedTuple):
    """`ops.dropout.Dropout`, with no keys for none."""

    threshold: np.int32
    boost: np.float32
    row_keys: Array
    column_keys: Array


@kernel
def _drop(dropout: Dropout, first_row: int, x: Array, out: Array) -> None:
    for i in range(len(x)):
        row_key = dropout.row_keys[first_row + i]
        for j in range(x.shape[1]):
            bits = np.int32((row_key ^ dropout.column_keys[j]) * HASH_MIXER)
            bits = np.int32((bits ^ (bits >> 15)) * (dropout.column_keys[j] | 1))
            out[i, j] = ZERO if bits < dropout.threshold else x[i, j] * dropout.boost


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


@kernel
def project(
    x: Array,
    transposed: Array,
    bias: Array,
    scale: Array,
    residual: Array,
    out: Array,
    polar: Array,
) -> None:
    """out = lift(x·Wᵀ + b + residual), head by head. An empty `residual` is left out."""
    for i in range(len(x)):
        if len(residual):
            for j in range(len(bias)):
                out[i, j] = bias[j] + residual[i, j]
        else:
            for j in range(len(bias)):
                out[i, j] = bias[j]
    multiply(x, transposed, out, True)
    points = len(out) * len(scale)
    _lift(out.reshape((points, len(bias) // len(scale))), scale, polar[:, :points])


@kernel
def _forward(
    start: int,
    stop: int,
    x: Array,
    dropout: Dropout,
    transposed: Array,
    bias: Array,
    scale: Array,
    residual: Array,
    out: Array,
    polar: Array,
    scratch: Array,
) -> None:
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs = x[tile]
        if len(dropout.row_keys):
            inputs = scratch[: len(inputs)]
            _drop(dropout, first, x[tile], inputs)
        noted = polar[:, first * len(scale) :]
        project(inputs, transposed, bias, scale, residual[tile], out[tile], noted)


@kernel
def _backward(
    start: int,
    stop: int,
    x: Array,
    dropout: Dropout,
    weight: Array,
    scale: Array,
    y: Array,
    polar: Array,
    d_y: Array,
    d_x: Array,
    d_residual: Array,
    sums: tuple[Array, Array, Array],
    scratch: tuple[Array, Array],
) -> None:
    d_weight, d_bias, d_scale = sums
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs = x[tile]
        rows = len(inputs)
        d_z = d_residual[tile] if len(d_residual) else scratch[1][:rows]
        shape = rows * len(scale), len(weight) // len(scale)
        noted = polar[:, first * len(scale) :]
        points, d_points = y[tile].reshape(shape), d_y[tile].reshape(shape)
        _lift_backward(points, d_points, scale, noted, d_z.reshape(shape), d_scale)
        for i in range(rows):
            for j in range(len(weight)):
                d_bias[j] += d_z[i, j]
        if not len(dropout.row_keys):
            multiply(d_z, weight, d_x[tile], False)
        else:
            inputs = scratch[0][:rows]
            multiply(d_z, weight, inputs, False)
            _drop(dropout, first, inputs, d_x[tile])
            _drop(dropout, first, x[tile], inputs)
        multiply(d_z.T, inputs, d_weight, True)


@parallel
def forward(
    x: Array,
    dropout: Dropout,
    transposed: Array,
    bias: Array,
    scale: Array,
    residual: Array,
    out: Array,
    polar: Array,
    scratch: Array,
) -> None:
    """`scratch` is (threads, TILE, inputs)."""
    for thread in numba.prange(len(scratch)):
        start, stop = share(len(x), np.int64(thread), len(scratch))
        _forward(
            start, stop, x, dropout, transposed, bias, scale, residual, out, polar, scratch[thread]
        )


@parallel
def backward(
    x: Array,
    dropout: Dropout,
    weight: Array,
    scale: Array,
    y: Array,
    polar: Array,
    d_y: Array,
    d_x: Array,
    d_residual: Array,
    d_weight: Array,
    d_bias: Array,
    d_scale: Array,
    inputs: Array,
    d_z: Array,
) -> None:
    """The last five have a first dimension for threads: three sums, and two tiles of scratch."""
    for thread in numba.prange(len(inputs)):
        start, stop = share(len(x), np.int64(thread), len(inputs))
        sums = d_weight[thread], d_bias[thread], d_scale[thread]
        scratch = inputs[thread], d_z[thread]
        _backward(
            start, stop, x, dropout, weight, scale, y, polar, d_y, d_x, d_residual, sums, scratch
        )
