"""HyboNet's link predictor (Chen et al., 2022).

h′ = lift(W_r·e_h + (0, c_r))
score(h, r, t) = margin + 2⟨h′, e_t⟩ + b_head[h] + b_tail[t]
"""

import math

import geoopt
import torch
from torch import Tensor, nn
from torch.nn import functional

from hyper_mt.geometry.lorentz import flip_time, random_points, with_time
from hyper_mt.geometry.manifold import Lorentz
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.lift import lift
from hyper_mt.ops.link_prediction import apply_matrices, score_candidates
from hyper_mt.ops.lookup import look_up


class GraphModel(nn.Module):
    """Each of the `relations` has an inverse with weights of its own."""

    def __init__(self, entities: int, relations: int, settings: GraphSettings) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        manifold = Lorentz(max_radius=math.asinh(settings.max_norm))
        self.points = geoopt.ManifoldParameter(
            manifold.projx(random_points(entities, dim)), manifold=manifold
        )
        self.head_bias = nn.Parameter(torch.zeros(entities))
        self.tail_bias = nn.Parameter(torch.zeros(entities))
        self.matrices = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(2 * relations, dim, dim)))
        self.shifts = nn.Parameter(torch.zeros(2 * relations, dim))
        recheck_kernels()

    def forward(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """The scores, (queries, candidates), of each query's own row of `tails`."""
        queries = self.queries(heads, relations)
        return score_candidates(queries, self.points, self.tail_bias, tails) + self.offsets(heads)

    def queries(self, heads: Tensor, relations: Tensor) -> Tensor:
        """2·flip_time(h′), whose dot product with e_t is 2⟨h′, e_t⟩."""
        if heads.is_cpu:
            # The heads' few rows are added straight to the dense gradient from the tails.
            points = functional.embedding(heads, self.points, sparse=True)
        else:
            points = look_up(self.points, heads)
        z = apply_matrices(points, self.matrices, relations)
        z = z + with_time(look_up(self.shifts, relations), 0.0)
        return 2 * flip_time(lift(z, self.settings.max_scale))

    def offsets(self, heads: Tensor) -> Tensor:
        """The part of a score that is the same for every tail: (queries, 1)."""
        return self.settings.margin + look_up(self.head_bias, heads)[:, None]

    def against_all(self, queries: Tensor) -> Tensor:
        """Every entity's score as the tail, less `offsets`: (queries, entities)."""
        return functional.linear(queries, self.points, self.tail_bias)

    def loss(self, scores: Tensor) -> Tensor:
        """The mean loss, where the first candidate of each row is the true one."""
        if self.settings.loss == "softmax":
            return -scores.log_softmax(1)[:, 0].mean()
        is_true = torch.zeros_like(scores)
        is_true[:, 0] = 1
        return functional.binary_cross_entropy_with_logits(scores, is_true)
