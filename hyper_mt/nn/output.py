"""The output layer: a word is likely when its point is near."""

import geoopt
import torch
from torch import Tensor, nn
from torch.nn import functional

from hyper_mt.geometry.lorentz import flip_time
from hyper_mt.nn.loss import linear_cross_entropy


class LorentzOutput(nn.Module):
    """The logit of word v is 2 + 2⟨x, points[v]⟩ + bias[v]: its bias less the squared distance."""

    def __init__(self, initial_points: geoopt.ManifoldParameter) -> None:
        super().__init__()
        points = initial_points.detach().clone()
        self.points = geoopt.ManifoldParameter(points, manifold=initial_points.manifold)
        self.bias = nn.Parameter(torch.zeros(len(points)))

    def forward(self, x: Tensor) -> Tensor:
        """(..., d) → (..., vocabulary)."""
        with torch.autocast(x.device.type, enabled=False):
            return functional.linear(*self._as_linear(x))

    def loss(self, x: Tensor, target: Tensor, pad: int, smoothing: float) -> tuple[Tensor, Tensor]:
        """The label-smoothed loss and the negative log-likelihood, without all logits at once."""
        return linear_cross_entropy(*self._as_linear(x), target, pad, smoothing)

    def _as_linear(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return 2 * flip_time(x), self.points, self.bias + 2
