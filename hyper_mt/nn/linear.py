"""The linear layer of a fully hyperbolic network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyper_mt.geometry.lorentz import axis
from hyper_mt.nn.backend import kernels_for
from hyper_mt.nn.dropout import draw_dropout, dropout
from hyper_mt.nn.lift import lift

INITIAL_WEIGHT = 0.02
INITIAL_LOG_SCALE = 2.3


class LorentzLinear(nn.Module):
    """lift(W·dropout(x) + b + residual), with a learned scale.

    Args:
        maps: how many such layers read the same input. They share one dropout mask and one
            matrix product; each has its own W, b and scale.
        heads: into how many points each map's output is cut, each lifted on its own.
        rectify: apply relu to x first.
        time_stride: the distance between the input's time coordinates, whose weights start
            at zero. By default there is one.

    Attributes:
        space_only: ignore the time coordinates of x and of the residual. They follow from the
            rest, and are so large that they drown it and pin the output's radius.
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
        rectify: bool = False,
        time_stride: int | None = None,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.heads = heads
        self.rectify = rectify
        weight = torch.empty(maps * out_dim, in_dim).uniform_(-INITIAL_WEIGHT, INITIAL_WEIGHT)
        self.space_only = False
        self.is_space: Tensor
        is_space = torch.arange(in_dim) % (time_stride or in_dim) > 0
        self.register_buffer("is_space", is_space.to(weight.dtype), persistent=False)
        self.weight = nn.Parameter(torch.where(is_space, weight, 0.0))
        self.bias = nn.Parameter(torch.zeros(maps * out_dim)) if bias else None
        self.log_scale = nn.Parameter(torch.full((maps,), INITIAL_LOG_SCALE))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """(..., in_dim) → (..., maps·out_dim), a row of maps·heads points."""
        rate = self.dropout if self.training else 0.0
        if self.space_only and residual is not None:
            residual = residual * (~axis(residual, 0)).to(residual.dtype)
        if (kernels := kernels_for(self.weight)) and x.dim() > 1:
            return self._by_kernel(kernels, x, residual, rate)
        # Autocast may round this product, but nothing after it.
        z = functional.linear(dropout(x.relu() if self.rectify else x, rate), self.matrix())
        z = z.to(self.weight.dtype)
        if self.bias is not None:
            z = z + self.bias
        if residual is not None:
            z = z + residual
        scale = self.scale()[:, None]
        return lift(z.unflatten(-1, (len(scale), -1)), scale).flatten(-2)

    def matrix(self) -> Tensor:
        return self.weight * self.is_space if self.space_only else self.weight

    def scale(self) -> Tensor:
        """`lift`'s scale for each point of the output."""
        return self.log_scale.exp()[:, None].expand(-1, self.heads).flatten()

    def _by_kernel(self, kernels: Any, x: Tensor, residual: Tensor | None, rate: float) -> Tensor:
        if x.dim() > 2:
            residual = None if residual is None else residual.flatten(0, -2)
            rows = self._by_kernel(kernels, x.flatten(0, -2), residual, rate)
            return rows.unflatten(0, x.shape[:-1])
        outputs, inputs = self.weight.shape
        if x.shape[1] != inputs or (residual is not None and residual.shape != (len(x), outputs)):
            # The kernel would read past the end of an array.
            raise ValueError(
                f"a {inputs} → {outputs} layer got an input or a residual of another shape"
            )
        parameters = self.matrix(), self.bias, self.log_scale
        gate = self.rectify, draw_dropout(x, rate) if rate else None
        return kernels.Linear.apply(x, *parameters, residual, self.heads, *gate)
