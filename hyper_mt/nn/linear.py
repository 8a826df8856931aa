"""The linear layer of a fully hyperbolic network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyper_mt.nn.dropout import dropout
from hyper_mt.nn.lift import lift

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
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        dropout: float,
        *,
        maps: int = 1,
        heads: int = 1,
        bias: bool = True,
        time_stride: int | None = None,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.heads = heads
        weight = torch.empty(maps * out_dim, in_dim).uniform_(-INITIAL_WEIGHT, INITIAL_WEIGHT)
        weight[:, :: time_stride or in_dim] = 0
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(maps * out_dim)) if bias else None
        self.log_scale = nn.Parameter(torch.full((maps,), INITIAL_LOG_SCALE))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """(..., in_dim) → (..., maps·out_dim), a row of maps·heads points."""
        # Autocast may round this product, but nothing after it.
        z = functional.linear(dropout(x, self.dropout if self.training else 0), self.weight)
        z = z.to(self.weight.dtype)
        if self.bias is not None:
            z = z + self.bias
        if residual is not None:
            z = z + residual
        scale = self.log_scale.exp().repeat_interleave(self.heads)[:, None]
        return lift(z.unflatten(-1, (len(scale), -1)), scale).flatten(-2)
