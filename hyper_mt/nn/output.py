"""The output layer: a word is likely when its point is near."""

import geoopt
import torch
from torch import Tensor, nn

from hyper_mt.geometry.lorentz import flip_time
from hyper_mt.nn.points import LayerWithPoints, word_table
from hyper_mt.ops.curvature import recurve
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.loss import word_logits


class LorentzOutput(LayerWithPoints):
    """The logit of word v is 2 + 2⟨x, points[v]⟩ + bias[v]: its bias less the squared distance.

    Args:
        points: a table to use, such as an embedding's, in place of a new one.
        curvature: of a new table. Unless that is −1, all of a row's logits are off by one amount.
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        *,
        max_radius: float = 5.0,
        points: geoopt.ManifoldParameter | None = None,
        curvature: float = -1.0,
    ) -> None:
        super().__init__(
            word_table(vocab_size, dim, max_radius, curvature) if points is None else points
        )
        self.c: float = getattr(getattr(self.points, "manifold", None), "c", 1.0)
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        recheck_kernels()

    def forward(self, x: Tensor) -> Tensor:
        """(..., dim) → (..., vocab_size)."""
        self.check_points()
        if self.c != 1:
            x = recurve(x, self.c, "q", 1)
        return word_logits(2 * flip_time(x), self.points, self.bias + 2)
