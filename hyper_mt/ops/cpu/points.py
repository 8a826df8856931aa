"""`ops.moves` on a table of Lorentz points, in place and each in one trip through memory."""

import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from hyper_mt.geometry.manifold import Lorentz
from hyper_mt.ops.cpu.rows import ONE, ZERO, inner, set_point, space_dot
from hyper_mt.ops.cpu.simd import LANES, Array, kernel, load, store, with_first
from hyper_mt.ops.cpu.threads import arrays, parallel, share, use_torch_threads

TILE = 32


class _Adam(NamedTuple):
    step_size: float
    second_correction: float
    beta1: float
    beta2: float
    eps: float


def adam_step(
    points: Tensor,
    manifold: Lorentz,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    schedule: tuple[Tensor, Tensor],
    constants: tuple[float, float, float],
) -> tuple[Tensor, Tensor, Tensor]:
    arguments = arrays(points, gradient.contiguous(), *moments, _scratch(points))
    _adam_step(*arguments, _radius(manifold), _Adam(*map(float, schedule), *map(float, constants)))
    return points, *moments


def climb(points: Tensor, manifold: Lorentz, gradient: Tensor, rho: Tensor) -> Tensor:
    uphill = torch.empty_like(points)
    arguments = arrays(points, gradient.contiguous(), uphill, _scratch(points))
    _climb(*arguments, _radius(manifold), np.float32(rho.item()))
    return uphill


def carry_back(points: Tensor, manifold: Lorentz, gradient: Tensor, uphill: Tensor) -> Tensor:
    gradient = gradient.contiguous()
    _carry_back(*arrays(uphill, points, gradient), use_torch_threads())
    return gradient


def _scratch(points: Tensor) -> Tensor:
    return points.new_empty(use_torch_threads(), 2, TILE, points.shape[1])


def _radius(manifold: Lorentz) -> float:
    return float(manifold.max_radius or math.inf)


@kernel
def _riemannian_gradient(x: Array, gradient: Array, out: Array) -> None:
    for i in range(len(x)):
        along = space_dot(x, gradient, i) + x[i, 0] * gradient[i, 0]
        set_point(out, i, along * x[i, 0] - gradient[i, 0], gradient, ONE, x, along)


@kernel
def _expmap(x: Array, tangent: Array, rates: Array, max_radius: float, out: Array) -> None:
    """out[i] = the retraction at x[i] of rates[i]·tangent[i]."""
    for i in range(len(x)):
        square = rates[i] * rates[i] * max(inner(tangent, tangent, i), ZERO)
        if square < 0.01:
            # For short moves these series are exact in float32, and far quicker.
            cosh = ONE + square * (np.float32(1 / 2) + square * np.float32(1 / 24))
            stretch = ONE + square * (np.float32(1 / 6) + square * np.float32(1 / 120))
        else:
            length = math.sqrt(square)
            travelled = min(length, 2 * max_radius + 8)
            cosh, stretch = (
                np.float32(math.cosh(travelled)),
                np.float32(math.sinh(travelled) / length),
            )
        set_point(out, i, ZERO, x, cosh, tangent, rates[i] * stretch)
    limit = np.float32(math.sinh(max_radius) ** 2)
    for i in range(len(x)):
        square = space_dot(out, out, i)
        shrink = math.sqrt(limit / square) if square > limit else ONE
        set_point(out, i, math.sqrt(ONE + min(square, limit)), out, shrink, out, ZERO)


@kernel
def _transport(x: Array, y: Array, tangent: Array, time_sign: float) -> None:
    """In place. A time_sign of −1 leaves the result as a Euclidean gradient."""
    for i in range(len(x)):
        factor = inner(y, tangent, i) / max(ONE - inner(x, y, i), np.float32(2))
        time = time_sign * (tangent[i, 0] + factor * (x[i, 0] + y[i, 0]))
        for k in range(0, x.shape[1], LANES):
            moved = (
                load(tangent, i, k, LANES) + (load(x, i, k, LANES) + load(y, i, k, LANES)) * factor
            )
            store(tangent, i, k, moved if k else with_first(moved, time))


@kernel
def _adam_tile(
    x: Array,
    euclidean: Array,
    momentum: Array,
    second_moment: Array,
    scratch: Array,
    max_radius: float,
    adam: _Adam,
) -> None:
    step_size, eps = np.float32(adam.step_size), np.float32(adam.eps)
    correction, beta1 = np.float32(1 / adam.second_correction), np.float32(adam.beta1)
    share1, share2 = np.float32(1 - adam.beta1), np.float32(1 - adam.beta2)
    gradient, moved = scratch[0, : len(x)], scratch[1, : len(x)]
    _riemannian_gradient(x, euclidean, gradient)
    for i in range(len(x)):
        second_moment[i, 0] += share2 * (
            max(inner(gradient, gradient, i), ZERO) - second_moment[i, 0]
        )
        set_point(
            momentum,
            i,
            beta1 * momentum[i, 0] + share1 * gradient[i, 0],
            momentum,
            beta1,
            gradient,
            share1,
        )
    rates = gradient[:, 0]
    for i in range(len(x)):
        rates[i] = -step_size / (math.sqrt(second_moment[i, 0] * correction) + eps)
    _expmap(x, momentum, rates, max_radius, moved)
    _transport(x, moved, momentum, ONE)
    for i in range(len(x)):
        set_point(x, i, moved[i, 0], moved, ONE, moved, ZERO)


@kernel
def _climb_tile(
    x: Array, gradient: Array, out: Array, scratch: Array, max_radius: float, rho: float
) -> None:
    tangent, rates = scratch[0, : len(x)], scratch[1, :, 0]
    for i in range(len(x)):
        rates[i] = rho
    _riemannian_gradient(x, gradient, tangent)
    _expmap(x, tangent, rates, max_radius, out)


@parallel
def _adam_step(
    x: Array,
    gradient: Array,
    momentum: Array,
    second_moment: Array,
    scratch: Array,
    max_radius: float,
    adam: _Adam,
) -> None:
    for thread in numba.prange(len(scratch)):
        start, stop = share(len(x), np.int64(thread), len(scratch))
        for first in range(start, stop, TILE):
            t = slice(first, min(first + TILE, stop))
            _adam_tile(
                x[t],
                gradient[t],
                momentum[t],
                second_moment[t],
                scratch[thread],
                max_radius,
                adam,
            )


@parallel
def _climb(
    x: Array, gradient: Array, out: Array, scratch: Array, max_radius: float, rho: float
) -> None:
    for thread in numba.prange(len(scratch)):
        start, stop = share(len(x), np.int64(thread), len(scratch))
        for first in range(start, stop, TILE):
            t = slice(first, min(first + TILE, stop))
            _climb_tile(x[t], gradient[t], out[t], scratch[thread], max_radius, rho)


@parallel
def _carry_back(uphill: Array, x: Array, gradient: Array, threads: int) -> None:
    for thread in numba.prange(threads):
        start, stop = share(len(x), np.int64(thread), threads)
        for first in range(start, stop, TILE):
            t = slice(first, min(first + TILE, stop))
            _riemannian_gradient(uphill[t], gradient[t], gradient[t])
            _transport(uphill[t], x[t], gradient[t], -ONE)
