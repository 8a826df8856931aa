"""A head that gives a whole sentence a class."""

from torch import Tensor, nn

from hyper_mt.geometry.lorentz import centroid_at, project
from hyper_mt.nn.output import LorentzOutput


def pool(x: Tensor, mask: Tensor | None = None, c: float = 1.0) -> Tensor:
    """(batch, length, d) → (batch, d): the centroid of each sentence's points, at curvature −c."""
    if x.dim() != 3 or (mask is not None and mask.shape != x.shape[:2]):
        raise ValueError("pooling takes (batch, length, d) with a (batch, length) mask")
    weights = x.new_ones(x.shape[:2]) if mask is None else mask.to(x.dtype)
    weights = weights / weights.sum(1, keepdim=True).clamp_min(1)
    return centroid_at((weights[..., None] * project(x, None, c)).sum(1), c)


class LorentzClassifier(nn.Module):
    """Each class has a point. Its logit is a bias less the squared distance to the centroid."""

    def __init__(
        self, dim: int, classes: int, *, max_radius: float = 5.0, curvature: float = -1.0
    ) -> None:
        super().__init__()
        self.output = LorentzOutput(classes, dim, max_radius=max_radius, curvature=curvature)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, length, dim) → (batch, classes)."""
        return self.output(pool(x, mask, self.output.c))
