"""`lift`, which puts any vector on the manifold (Chen et al., 2022)."""

import torch
from torch import Tensor

from hyper_mt.geometry.lorentz import axis
from hyper_mt.ops.constants import MAX_COORDINATE, MIN_TIME, NEGLIGIBLE


def lift(z: Tensor, scale: Tensor | float) -> Tensor:
    """(t, z̄·√(t² − 1)/‖z̄‖) with t = sigmoid(z₀)·scale + 1.1.

    Where z̄ = 0 gives no direction, the first space axis is taken.

    Args:
        z: shape (..., d).
        scale: positive; broadcasts against (..., 1).
    """
    time = torch.sigmoid(z[..., :1]) * scale + MIN_TIME
    space = z[..., 1:].clamp(-MAX_COORDINATE, MAX_COORDINATE)
    is_undirected = _norm(space.detach()).square() < NEGLIGIBLE
    space = torch.where(is_undirected, axis(space, 0), space)
    return torch.cat([time, space * ((time * time - 1).sqrt() / _norm(space))], -1)


def _norm(space: Tensor) -> Tensor:
    return torch.linalg.vector_norm(space, dim=-1, keepdim=True)
