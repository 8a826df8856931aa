"""`LorentzLinear`, forward and backward, a tile of rows at a time so that z never leaves the cache."""

import math
from typing import NamedTuple

import numba
import numpy as np

from hyper_mt.constants import HASH_MIXER, MAX_COORDINATE, MIN_TIME, NEGLIGIBLE
from hyper_mt.kernels.matrix import combine_rows, multiply, space_dot
from hyper_mt.kernels.simd import Array, kernel
from hyper_mt.kernels.threads import parallel, share

TILE = 64
ONE = np.float32(1)


class Gate(NamedTuple):
    """What happens to the input on its way in: relu, then dropout."""

    floor: np.float32  # 0 for relu, or −∞
    threshold: np.int32  # hashes below this are dropped
    boost: np.float32  # 1/(1 − rate)
    row_keys: Array
    column_keys: Array


@kernel
def _pass_gate(gate: Gate, first_row: int, x: Array, values: Array, out: Array) -> None:
    """out = values·(the gate's slope at x). With values = x, that is the gate itself."""
    for i in range(len(x)):
        row_key = gate.row_keys[first_row + i]
        for j in range(x.shape[1]):
            bits = np.int32((row_key ^ gate.column_keys[j]) * HASH_MIXER)
            bits = np.int32((bits ^ (bits >> 15)) * (gate.column_keys[j] | 1))
            closed = (bits < gate.threshold) | (x[i, j] <= gate.floor)
            out[i, j] = np.float32(0) if closed else values[i, j] * gate.boost


@kernel
def _lift(z: Array, scale: float, polar: Array) -> None:
    """Lift each row in place, and note its sigmoid(z₀) and 1/‖z̄‖ in `polar`."""
    for i in range(len(z)):
        squared_norm = space_dot(z, z, i)
        if squared_norm > MAX_COORDINATE**2:
            for j in range(1, z.shape[1]):
                z[i, j] = min(max(z[i, j], -MAX_COORDINATE), MAX_COORDINATE)
            squared_norm = space_dot(z, z, i)
        polar[i, 0] = ONE / (ONE + math.exp(-z[i, 0]))
        polar[i, 1] = np.float32(0) if squared_norm < NEGLIGIBLE else ONE / math.sqrt(squared_norm)
    for i in range(len(z)):
        time = polar[i, 0] * scale + np.float32(MIN_TIME)
        length = math.sqrt(time * time - ONE)
        combine_rows(z, i, z, length * polar[i, 1], z, np.float32(0))
        z[i, 0] = time
        if polar[i, 1] == 0:
            z[i, 1] = length


@kernel
def _lift_backward(y: Array, d_y: Array, d_z: Array, scale: float, polar: Array) -> float:
    """Fill d_z from the lifted points y, and return the gradient of the scale."""
    d_scale = np.float32(0)
    for i in range(len(y)):
        gate, inverse_norm, time = polar[i, 0], polar[i, 1], y[i, 0]
        squared_length = time * time - ONE
        along = space_dot(d_y, y, i) / squared_length if inverse_norm else np.float32(0)
        stretch = math.sqrt(squared_length) * inverse_norm
        combine_rows(d_z, i, d_y, stretch, y, -along * stretch)
        d_time = d_y[i, 0] + along * time
        d_z[i, 0] = d_time * scale * gate * (ONE - gate)
        d_scale += d_time * gate
    return d_scale  # type: ignore[return-value]


@kernel
def project(x: Array, transposed: Array, bias: Array, scale: Array, residual: Array, out: Array, polar: Array) -> None:
    """out = lift(x·Wᵀ + b + residual), head by head. An empty `residual` is left out."""
    for i in range(len(x)):
        if len(residual):
            for j in range(len(bias)):
                out[i, j] = bias[j] + residual[i, j]
        else:
            for j in range(len(bias)):
                out[i, j] = bias[j]
    multiply(x, transposed, out, True)
    width = len(bias) // len(scale)
    for head in range(len(scale)):
        _lift(out[:, head * width : (head + 1) * width], scale[head], polar[:, head])


@kernel
def _is_open(gate: Gate) -> bool:
    return bool(gate.boost == 1 and gate.floor < 0)


@kernel
def _forward(
    start: int, stop: int, x: Array, gate: Gate, transposed: Array, bias: Array, scale: Array, residual: Array,
    out: Array, polar: Array, scratch: Array,
) -> None:
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs = x[tile]
        if not _is_open(gate):
            inputs = scratch[: len(inputs)]
            _pass_gate(gate, first, x[tile], x[tile], inputs)
        project(inputs, transposed, bias, scale, residual[tile], out[tile], polar[tile])


@kernel
def _backward(
    start: int, stop: int, x: Array, gate: Gate, weight: Array, scale: Array, y: Array, polar: Array, d_y: Array,
    d_x: Array, d_residual: Array, sums: tuple[Array, Array, Array], scratch: tuple[Array, Array],
) -> None:
    d_weight, d_bias, d_scale = sums
    width = len(weight) // len(scale)
    for first in range(start, stop, TILE):
        tile = slice(first, min(first + TILE, stop))
        inputs = x[tile]
        rows = len(inputs)
        d_z = d_residual[tile] if len(d_residual) else scratch[1][:rows]
        for head in range(len(scale)):
            part = slice(head * width, (head + 1) * width)
            d_scale[head] += _lift_backward(y[tile, part], d_y[tile, part], d_z[:, part], scale[head], polar[tile, head])
        for i in range(rows):
            for j in range(len(weight)):
                d_bias[j] += d_z[i, j]
        if _is_open(gate):
            multiply(d_z, weight, d_x[tile], False)
        else:
            inputs = scratch[0][:rows]
            multiply(d_z, weight, inputs, False)
            _pass_gate(gate, first, x[tile], inputs, d_x[tile])
            _pass_gate(gate, first, x[tile], x[tile], inputs)
        multiply(d_z.T, inputs, d_weight, True)


@parallel
def forward(
    x: Array, gate: Gate, transposed: Array, bias: Array, scale: Array, residual: Array, out: Array, polar: Array,
    scratch: Array,
) -> None:
    """`scratch` is (threads, TILE, inputs)."""
    for thread in numba.prange(len(scratch)):
        start, stop = share(len(x), np.int64(thread), len(scratch))
        _forward(start, stop, x, gate, transposed, bias, scale, residual, out, polar, scratch[thread])


@parallel
def backward(
    x: Array, gate: Gate, weight: Array, scale: Array, y: Array, polar: Array, d_y: Array, d_x: Array,
    d_residual: Array, d_weight: Array, d_bias: Array, d_scale: Array, inputs: Array, d_z: Array,
) -> None:
    """The last five have a first dimension for threads: three sums, and two tiles of scratch."""
    for thread in numba.prange(len(inputs)):
        start, stop = share(len(x), np.int64(thread), len(inputs))
        sums, scratch = (d_weight[thread], d_bias[thread], d_scale[thread]), (inputs[thread], d_z[thread])
        _backward(start, stop, x, gate, weight, scale, y, polar, d_y, d_x, d_residual, sums, scratch)
