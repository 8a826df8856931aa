"""Tokens and their positions, as points."""

import geoopt
import torch
from torch import Tensor, nn

from hyper_mt.geometry.lorentz import random_points
from hyper_mt.geometry.manifold import Lorentz
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.nn.lookup import look_up

POSITION_DEVIATION = 0.02


class LorentzEmbedding(nn.Module):
    """lift(A(points[token]) + positions[i]). Only `points` lies on the manifold."""

    def __init__(
        self, vocab_size: int, dim: int, max_positions: int, dropout: float, manifold: Lorentz
    ) -> None:
        super().__init__()
        points = manifold.projx(random_points(vocab_size, dim))
        self.points = geoopt.ManifoldParameter(points, manifold=manifold)
        self.positions = nn.Parameter(POSITION_DEVIATION * torch.randn(max_positions, dim))
        self.linear = LorentzLinear(dim, dim, dropout)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Two integer tensors of one shape (...) → (..., dim)."""
        return self.linear(look_up(self.points, tokens), look_up(self.positions, positions))
