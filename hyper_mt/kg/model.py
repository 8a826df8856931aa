"""HyboNet's link predictor (Chen et al., 2022).

h′ = lift(W_r·e_h + (0, c_r))
score(h, r, t) = margin + 2⟨h′, e_t⟩ + b_head[h] + b_tail[t]

2⟨h′, e_t⟩ is −2 less the squared distance, and so has a meaning at any curvature.
"""

import math

import geoopt
import torch
from torch import Tensor, nn
from torch.nn import functional

from hyper_mt.geometry.lorentz import flip_time, project, random_points, with_time
from hyper_mt.geometry.manifold import hyperboloid
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.ops.curvature import recurve
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.lift import lift
from hyper_mt.ops.link_prediction import apply_matrices, score_candidates
from hyper_mt.ops.lookup import look_up


class GraphModel(nn.Module):
    """Each of the `relations` has an inverse with weights of its own."""

    def __init__(self, entities: int, relations: int, settings: GraphSettings) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        manifold = hyperboloid(math.asinh(settings.max_norm), settings.curvature)
        self.c = manifold.c
        self.points = geoopt.ManifoldParameter(
            manifold.projx(random_points(entities, dim)), manifold=manifold
        )
        self.head_bias = nn.Parameter(torch.zeros(entities))
        self.tail_bias = nn.Parameter(torch.zeros(entities))
        self.matrices = nn.Parameter(_first_matrices(2 * relations, settings))
        self.shifts = nn.Parameter(torch.zeros(2 * relations, dim))
        self.self_scores = nn.Parameter(torch.zeros(2 * relations)) if settings.self_score else None
        recheck_kernels()

    def forward(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """The scores, (queries, candidates), of each query's own row of `tails`."""
        queries = self.queries(heads, relations)
        scores = score_candidates(queries, self.points, self.tail_bias, tails)
        if self.self_scores is not None:
            scores = (
                scores + (tails == heads[:, None]) * look_up(self.self_scores, relations)[:, None]
            )
        return scores + self.offsets(heads, queries)

    def queries(self, heads: Tensor, relations: Tensor) -> Tensor:
        """2·flip_time(h′), whose dot product with e_t is 2⟨h′, e_t⟩."""
        if heads.is_cpu:
            # The heads' few rows need no table of zeros on their way into the tails' gradient.
            points = functional.embedding(heads, self.points, sparse=True)
        else:
            points = look_up(self.points, heads)
        z = apply_matrices(points if self.c == 1 else project(points), self.matrices, relations)
        moved = lift(z + with_time(look_up(self.shifts, relations), 0.0), self.settings.max_scale)
        return 2 * flip_time(moved if self.c == 1 else recurve(moved, self.c, "q", 1))

    def offsets(self, heads: Tensor, queries: Tensor) -> Tensor:
        """The part of a score that is the same for every tail: (queries, 1)."""
        offsets = self.settings.margin + look_up(self.head_bias, heads)[:, None]
        if self.c == 1:
            return offsets
        # What the dot product leaves of the distance: 2(t − 1 − u), as `ops/curvature.py` has them.
        return offsets - queries[:, :1] - 2 * project(queries / 2, None, self.c)[:, :1]

    def against_all(self, queries: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        """Every entity's score as the tail, less `offsets`: (queries, entities)."""
        scores = functional.linear(queries, self.points, self.tail_bias)
        if self.self_scores is not None:
            scores.scatter_add_(1, heads[:, None], self.self_scores[relations, None])
        return scores

    def loss(self, scores: Tensor) -> Tensor:
        """The mean loss, where the first candidate of each row is the true one."""
        if self.settings.loss == "softmax":
            return -scores.log_softmax(1)[:, 0].mean()
        is_true = torch.zeros_like(scores)
        is_true[:, 0] = 1
        return functional.binary_cross_entropy_with_logits(scores, is_true)


def _first_matrices(count: int, settings: GraphSettings) -> Tensor:
    if settings.identity_start:
        return with_time(torch.ones(count, settings.dim), 0.0).diag_embed()
    return nn.init.kaiming_uniform_(torch.empty(count, settings.dim, settings.dim))
