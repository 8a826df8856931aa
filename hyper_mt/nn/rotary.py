"""Rotary positions (Su et al., 2021) on the hyperboloid.

Turning pairs of space coordinates is an isometry. When each query and key is turned by angles in
proportion to its position, their distance depends on how far apart they stand, not on where.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.nn.backend import kernels_for

# The fastest pair turns by one radian a token, and the slowest by nearly this.
SLOWEST_TURN = 0.01


def turns_at(positions: Tensor, head_dim: int, dtype: torch.dtype) -> Tensor:
    """(...) → (..., head_dim): the cosine for each pair of a head's coordinates, then the sines."""
    pair = torch.arange(head_dim // 2, dtype=dtype, device=positions.device)
    # The first pair holds time, and must stay.
    speeds = torch.where(pair == 0, 0.0, SLOWEST_TURN ** ((pair - 1) / (len(pair) - 1)))
    angles = positions[..., None] * speeds
    return torch.cat([angles.cos(), angles.sin()], -1)


def rotate(query_key_value: Tensor, turns: Tensor) -> Tensor:
    """Turn each head of the queries and keys in (..., 3d). The values stay as they are."""
    if (kernels := kernels_for(query_key_value)) and query_key_value.dim() == 2:
        return _RotateByKernel.apply(kernels, query_key_value, turns)
    query_key, value = query_key_value.tensor_split([2 * query_key_value.shape[-1] // 3], -1)
    cos, sin = turns[..., None, :].chunk(2, -1)
    a, b = query_key.unflatten(-1, (-1, cos.shape[-1], 2)).unbind(-1)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    return torch.cat([turned.flatten(-3), value], -1)


class _RotateByKernel(torch.autograd.Function):
    """The gradient is turned back."""

    @staticmethod
    def forward(ctx: Any, kernels: Any, query_key_value: Tensor, turns: Tensor) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(turns)
        return kernels.rotated(query_key_value, turns, 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.kernels.rotated(d_out, ctx.saved_tensors[0], -1), None
