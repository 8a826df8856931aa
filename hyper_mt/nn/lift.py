"""`lift`, which puts any vector on the manifold (Chen et al., 2022), and its derivative."""

from typing import Any

import torch
from torch import Tensor

from hyper_mt.geometry.constants import MAX_COORDINATE, MIN_TIME, NEGLIGIBLE
from hyper_mt.geometry.lorentz import axis, dot, with_time


def lift(z: Tensor, scale: Tensor) -> Tensor:
    """(t, z̄·√(t² − 1)/‖z̄‖) with t = sigmoid(z₀)·scale + 1.1.

    Where z̄ = 0 gives no direction, the first space axis is taken.

    Args:
        z: shape (..., d).
        scale: positive; broadcasts against (..., 1).
    """
    return _Lift.apply(z, scale)


def _polar(z: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """sigmoid(z₀), t, √(t² − 1), 1/‖z̄‖ (0 if there is none) and z̄."""
    gate = z[..., :1].sigmoid()
    time = gate * scale + MIN_TIME
    space = with_time(z, 0.0).clamp(-MAX_COORDINATE, MAX_COORDINATE)
    squared_norm = dot(space, space)
    inverse_norm = torch.where(squared_norm < NEGLIGIBLE, 0.0, squared_norm.rsqrt())
    return gate, time, (time * time - 1).sqrt(), inverse_norm, space


class _Lift(torch.autograd.Function):
    """The derivative in closed form, which keeps only z."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, scale: Tensor) -> Tensor:
        ctx.save_for_backward(z, scale)
        _, time, length, inverse_norm, space = _polar(z, scale)
        undirected = torch.where(inverse_norm == 0, length, 0.0)
        return with_time(space * (length * inverse_norm) + axis(z, 1) * undirected, time)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        z, scale = ctx.saved_tensors
        gate, time, length, inverse_norm, space = _polar(z, scale)
        # With u = z̄/‖z̄‖, the part of the gradient along u changes t, and the rest turns u.
        along = dot(gradient, space) * inverse_norm
        d_time = gradient[..., :1] + along * time / length
        d_space = (gradient - space * (along * inverse_norm)) * (length * inverse_norm)
        d_z = with_time(d_space, d_time * scale * gate * (1 - gate))
        return d_z, (d_time * gate).sum_to_size(scale.shape)
