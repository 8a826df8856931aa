"""The output layer: a word is likely when its point is near."""

import geoopt
import torch
from torch import Tensor, nn

from hyper_mt.geometry.lorentz import flip_time
from hyper_mt.nn.embedding import word_table
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.loss import word_logits


class LorentzOutput(nn.Module):
    """The logit of word v is 2 + 2⟨x, points[v]⟩ + bias[v]: its bias less the squared distance.

    Args:
        points: a table to use, such as an embedding's, in place of a new one.
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        *,
        max_radius: float = 5.0,
        points: geoopt.ManifoldParameter | None = None,
    ) -> None:
        super().__init__()
        self.points = word_table(vocab_size, dim, max_radius) if points is None else points
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        recheck_kernels()

    def forward(self, x: Tensor) -> Tensor:
        """(..., dim) → (..., vocab_size)."""
        return word_logits(2 * flip_time(x), self.points, self.bias + 2)
