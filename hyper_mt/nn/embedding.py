"""Tokens and their positions, as points."""

import torch
from torch import Tensor, nn

from hyper_mt.nn.linear import LorentzLinear, check_curvature
from hyper_mt.nn.points import LayerWithPoints, word_table
from hyper_mt.ops.layout import Mask, positions_of
from hyper_mt.ops.lookup import look_up

POSITION_DEVIATION = 0.02


class LorentzEmbedding(LayerWithPoints):
    """lift(A(points[token]) + positions[i]). Only `points` lies on the manifold."""

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        max_positions: int = 1024,
        dropout: float = 0.0,
        *,
        max_radius: float = 5.0,
        space_only: bool = False,
        init_gain: float = 1.0,
        curvature: float = -1.0,
    ) -> None:
        check_curvature(curvature, space_only)
        super().__init__(word_table(vocab_size, dim, max_radius, curvature))
        self.positions = nn.Parameter(POSITION_DEVIATION * torch.randn(max_positions, dim))
        self.linear = LorentzLinear(dim, dim, dropout, space_only=space_only, init_gain=init_gain)

    def forward(self, tokens: Tensor, mask: Mask | None = None) -> Tensor:
        """(batch, length) → (batch, length, dim). Positions count from a sentence's first token."""
        self.check_points()
        positions = look_up(self.positions, positions_of(tokens, mask))
        return self.linear(look_up(self.points, tokens), residual=positions)
