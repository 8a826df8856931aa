"""The linear layer of a fully hyperbolic network."""

import math

import torch
from torch import Tensor, nn

from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.dropout import draw_dropout
from hyper_mt.ops.linear import lorentz_linear

INITIAL_WEIGHT = 0.02
INITIAL_LOG_SCALE = 2.3


class LorentzLinear(nn.Module):
    """lift(W·dropout(x) + b + residual), with a learned scale.

    Args:
        maps: how many such layers read the same input. They share one dropout mask and one
            matrix product; each has its own W, b and scale.
        heads: into how many points each map's output is cut, each lifted on its own.
        time_stride: the distance between the input's time coordinates, whose weights start
            at zero. By default there is one.
        space_only: ignore the time coordinates of x and of the residual. They follow from the
            rest, and are so large that they drown it and pin the output's radius.
        init_gain: multiplies the initial weights.
    """

    is_space: Tensor

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        dropout: float = 0.0,
        *,
        maps: int = 1,
        heads: int = 1,
        bias: bool = True,
        time_stride: int | None = None,
        space_only: bool = False,
        init_gain: float = 1.0,
    ) -> None:
        super().__init__()
        if heads < 1 or out_dim % heads or out_dim < 2 * heads:
            raise ValueError(f"{out_dim} coordinates do not make {heads} point(s) of 2 or more")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and less than 1, not {dropout}")
        self.dropout, self.heads, self.space_only = dropout, heads, space_only
        weight = torch.empty(maps * out_dim, in_dim).uniform_(-INITIAL_WEIGHT, INITIAL_WEIGHT)
        is_space = torch.arange(in_dim) % (time_stride or in_dim) > 0
        self.register_buffer("is_space", is_space.to(weight.dtype), persistent=False)
        self.weight = nn.Parameter(torch.where(is_space, init_gain * weight, 0.0))
        self.bias = nn.Parameter(torch.zeros(maps * out_dim)) if bias else None
        self.log_scale = nn.Parameter(torch.full((maps,), INITIAL_LOG_SCALE))
        recheck_kernels()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """(..., in_dim) → (..., maps·out_dim), a row of maps·heads points."""
        dropout = draw_dropout(x, self.dropout) if self.training and self.dropout else None
        weights = self.weight, self.bias, self.log_scale
        is_space = self.is_space if self.space_only else None
        return lorentz_linear(x, *weights, residual, self.heads, dropout, is_space)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]} → {len(self.weight)}, dropout={self.dropout}"


def check_curvature(curvature: float, space_only: bool) -> None:
    if not -math.inf < curvature <= 0:
        raise ValueError(f"curvature must be 0 or less, not {curvature}")
    if curvature != -1 and not space_only:
        raise ValueError("a curvature other than −1 needs space_only=True")
