"""`ops.moves` on a table of Lorentz points, in place and each in one trip through memory."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hyper_mt.geometry.manifold import Hyperboloid
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.rows import ONE, ZERO, set_point, space_dot
from hyper_mt.ops.cpu.simd import LANES, Array, allocating, inline, kernel, load, store, with_first
from hyper_mt.ops.cpu.threads import arrays, divide, in_parallel, share

TILE = 32


class _Space(NamedTuple):
    c: float
    max_radius: float


class _Adam(NamedTuple):
    step_size: float
    second_correction: float
    beta1: float
    beta2: float
    eps: float


def adam_step(
    points: Tensor,
    manifold: Hyperboloid,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    schedule: tuple[Tensor, Tensor],
    constants: tuple[float, float, float],
) -> tuple[Tensor, Tensor, Tensor]:
    arguments = arrays(points, gradient.contiguous(), *moments)
    _adam_step(
        divide(len(points)),
        *arguments,
        _space(manifold),
        _Adam(*map(float, schedule), *map(float, constants)),
    )
    return points, *moments


def squared_gradient_norms(points: Tensor, manifold: Hyperboloid, gradient: Tensor) -> Tensor:
    out = points.new_empty(len(points))
    _squared_norms(*arrays(points, gradient.contiguous(), out), np.float32(manifold.c))
    return out


def climb(points: Tensor, manifold: Hyperboloid, gradient: Tensor, rho: Tensor) -> Tensor:
    uphill = torch.empty_like(points)
    arguments = arrays(points, gradient.contiguous(), uphill)
    _climb(divide(len(points)), *arguments, _space(manifold), np.float32(rho.item()))
    return uphill


def carry_back(points: Tensor, manifold: Hyperboloid, gradient: Tensor, uphill: Tensor) -> Tensor:
    gradient = gradient.contiguous()
    _carry_back(divide(len(points)), *arrays(uphill, points, gradient), np.float32(manifold.c))
    return gradient


def _space(manifold: Hyperboloid) -> _Space:
    return _Space(manifold.c, float(manifold.max_radius or math.inf))


@inline
def _cosh_radius(x: Array, i: int, c: float) -> Any:
    return c * x[i, 0] + (ONE - c)


@inline
def _squared_length(tangent: Array, i: int, c: float) -> Any:
    return max(space_dot(tangent, tangent, i) - c * tangent[i, 0] * tangent[i, 0], ZERO)


@inline
def _conversion(x: Array, gradient: Array, i: int, c: float) -> tuple[float, float, float]:
    """x̄·ḡ, the Riemannian gradient's time, and how much of x̄ it adds to ḡ."""
    cosh, outward, d_time = _cosh_radius(x, i, c), space_dot(x, gradient, i), gradient[i, 0]
    time = cosh * outward + d_time * (x[i, 0] - ONE) * (cosh + ONE)
    return outward, time, cosh * d_time + c * outward


@kernel
def _riemannian_gradient(x: Array, gradient: Array, c: float, out: Array) -> None:
    for i in range(len(x)):
        _, time, along = _conversion(x, gradient, i, c)
        set_point(out, i, time, gradient, ONE, x, along)


@compiled
def _squared_norms(x: Array, gradient: Array, out: Array, c: float) -> None:
    for i in range(len(x)):
        outward, time, along = _conversion(x, gradient, i, c)
        out[i] = space_dot(gradient, gradient, i) + along * outward + time * gradient[i, 0]


@kernel
def _expmap(x: Array, tangent: Array, rates: Array, space: _Space, out: Array) -> None:
    """out[i] = the retraction at x[i] of rates[i]·tangent[i]."""
    c = np.float32(space.c)
    for i in range(len(x)):
        square = c * rates[i] * rates[i] * _squared_length(tangent, i, c)
        if square < 0.01:
            # For short moves these series are exact in float32, and far quicker.
            cosh = ONE + square * (np.float32(1 / 2) + square * np.float32(1 / 24))
            stretch = ONE + square * (np.float32(1 / 6) + square * np.float32(1 / 120))
        else:
            length = math.sqrt(square)
            travelled = min(length, 2 * space.max_radius + 8)
            cosh, stretch = (
                np.float32(math.cosh(travelled)),
                np.float32(math.sinh(travelled) / length),
            )
        set_point(out, i, ZERO, x, cosh, tangent, rates[i] * stretch)
    limit = np.float32(math.sinh(space.max_radius) ** 2)
    for i in range(len(x)):
        square = space_dot(out, out, i)
        shrink = math.sqrt(limit / square) if square > limit else ONE
        square = min(square, limit)
        set_point(
            out, i, ONE + square / (ONE + math.sqrt(ONE + c * square)), out, shrink, out, ZERO
        )


@kernel
def _transport(x: Array, y: Array, tangent: Array, c: float, time_factor: float) -> None:
    """In place. A time_factor of −c leaves the result as a Euclidean gradient."""
    for i in range(len(x)):
        cosh_x, cosh_y = _cosh_radius(x, i, c), _cosh_radius(y, i, c)
        along = space_dot(y, tangent, i) - cosh_y * tangent[i, 0]
        factor = along / max(ONE + cosh_x * cosh_y - c * space_dot(x, y, i), np.float32(2))
        time = time_factor * (tangent[i, 0] + factor * (cosh_x + cosh_y))
        for k in range(0, x.shape[1], LANES):
            both = load(x, i, k, LANES) + load(y, i, k, LANES)
            moved = load(tangent, i, k, LANES) + both * (c * factor)
            store(tangent, i, k, moved if k else with_first(moved, time))


@kernel
def _adam_tile(
    x: Array,
    euclidean: Array,
    momentum: Array,
    second_moment: Array,
    scratch: Array,
    space: _Space,
    adam: _Adam,
) -> None:
    step_size, eps = np.float32(adam.step_size), np.float32(adam.eps)
    correction, beta1 = np.float32(1 / adam.second_correction), np.float32(adam.beta1)
    share1, share2 = np.float32(1 - adam.beta1), np.float32(1 - adam.beta2)
    gradient, moved = scratch[0, : len(x)], scratch[1, : len(x)]
    c = np.float32(space.c)
    _riemannian_gradient(x, euclidean, c, gradient)
    for i in range(len(x)):
        second_moment[i, 0] += share2 * (_squared_length(gradient, i, c) - second_moment[i, 0])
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
    _expmap(x, momentum, rates, space, moved)
    _transport(x, moved, momentum, c, ONE)
    for i in range(len(x)):
        set_point(x, i, moved[i, 0], moved, ONE, moved, ZERO)


@allocating
def _adam_part(
    part: int,
    parts: int,
    x: Array,
    gradient: Array,
    momentum: Array,
    second_moment: Array,
    space: _Space,
    adam: _Adam,
) -> None:
    (start, stop), scratch = share(len(x), part, parts), np.empty((2, TILE, x.shape[1]), np.float32)
    for first in range(start, stop, TILE):
        t = slice(first, min(first + TILE, stop))
        _adam_tile(x[t], gradient[t], momentum[t], second_moment[t], scratch, space, adam)


@allocating
def _climb_part(
    part: int, parts: int, x: Array, gradient: Array, out: Array, space: _Space, rho: float
) -> None:
    (start, stop), tangent = share(len(x), part, parts), np.empty((TILE, x.shape[1]), np.float32)
    rates = np.full((TILE, 2), rho, np.float32)[:, 0]  # strided, as Adam's, for one compilation
    for first in range(start, stop, TILE):
        t = slice(first, min(first + TILE, stop))
        _riemannian_gradient(x[t], gradient[t], np.float32(space.c), tangent)
        _expmap(x[t], tangent, rates, space, out[t])


@kernel
def _carry_part(part: int, parts: int, uphill: Array, x: Array, gradient: Array, c: float) -> None:
    start, stop = share(len(x), part, parts)
    for first in range(start, stop, TILE):
        t = slice(first, min(first + TILE, stop))
        _riemannian_gradient(uphill[t], gradient[t], c, gradient[t])
        _transport(uphill[t], x[t], gradient[t], c, -c)


@compiled
def _adam_step(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_adam_part, division, args)


@compiled
def _climb(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_climb_part, division, args)


@compiled
def _carry_back(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_carry_part, division, args)
