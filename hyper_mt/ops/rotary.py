"""Rotary positions (Su et al., 2021) on the hyperboloid.

Rotating pairs of space coordinates is an isometry. When each query and key is rotated in
proportion to its position, their distance depends on how far apart they stand, not on where.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.probe import variable

# The fastest pair turns by one radian a token, and the slowest by nearly this.
LOWEST_FREQUENCY = 0.01


def rotation_at(positions: Tensor, head_dim: int, dtype: torch.dtype) -> Tensor:
    """(...) → (..., head_dim): the cosine for each pair of a head's coordinates, then the sines."""
    pair = torch.arange(head_dim // 2, dtype=dtype, device=positions.device)
    # The first pair holds time, and must stay.
    frequencies = torch.where(pair == 0, 0.0, LOWEST_FREQUENCY ** ((pair - 1) / (len(pair) - 1)))
    angles = positions[..., None] * frequencies
    return torch.cat([angles.cos(), angles.sin()], -1)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield variable(9, 96), rotation_at(torch.arange(9) ** 3, 16, torch.float32)


def _fits(query_key_value: Tensor, cos_sin: Tensor, *_: Any) -> bool:
    return cos_sin.shape[:-1] == query_key_value.shape[:-1] and not cos_sin.requires_grad


@operation(_examples, _fits)
def rotate(query_key_value: Tensor, cos_sin: Tensor) -> Tensor:
    """Rotate each head of the queries and keys in (..., 3d). The values stay as they are."""
    query_key, value = query_key_value.tensor_split([2 * query_key_value.shape[-1] // 3], -1)
    cos, sin = cos_sin[..., None, :].chunk(2, -1)
    a, b = query_key.unflatten(-1, (-1, cos.shape[-1], 2)).unbind(-1)
    rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    return torch.cat([rotated.flatten(-3), value], -1)


def rotation_kernel(rotated: Callable[[Tensor, Tensor, int, Tensor], None]) -> Differentiable:
    """Out of a function of rows, a direction and where to write. The gradient is rotated back."""

    def in_direction(x: Tensor, cos_sin: Tensor, direction: int) -> Tensor:
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
        rotated(x.reshape(-1, x.shape[-1]), cos_sin.reshape(-1, cos_sin.shape[-1]), direction, out)
        return out

    return Differentiable(
        1,
        lambda _, x, cos_sin: in_direction(x, cos_sin, 1),
        lambda _, d_out, out, x, cos_sin: [in_direction(d_out, cos_sin, -1)],
    )
