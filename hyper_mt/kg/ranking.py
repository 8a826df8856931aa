"""Filtered ranking of tails and, through inverse relations, of heads, among all entities."""

import torch
from torch import Tensor

from hyper_mt.kg.graph import Answers, Graph
from hyper_mt.kg.model import GraphModel

# Scores held at once. With fewer rows than this, reading the entities outweighs the arithmetic.
CHUNK_SCORES, MIN_CHUNK_ROWS = 1 << 21, 16


@torch.no_grad()
def filtered_ranks(model: GraphModel, facts: Tensor, known: Answers) -> Tensor:
    """Each tail's rank among the entities that are no other known answer. Ties take the mean."""
    device, entities = model.points.device, len(model.points)
    ranks = []
    for batch in facts.split(4096):
        queries = model.queries(batch[:, 0].to(device), batch[:, 1].to(device))
        rows = max(CHUNK_SCORES // entities, MIN_CHUNK_ROWS)
        for chunk, chunk_queries in zip(batch.split(rows), queries.split(rows), strict=True):
            heads, relations, tails = chunk.to(device).unbind(1)
            scores, tails = model.against_all(chunk_queries, heads, relations), tails[:, None]
            scores -= scores.gather(1, tails)
            scores[known.of(chunk)] = -1
            # above + (tied + 1)/2, where above + tied + below = entities and the tail ties itself.
            above_less_below = scores.scatter_(1, tails, 0).sign_().sum(1)
            ranks.append((above_less_below.cpu().double() + entities + 1) / 2)
    return torch.cat(ranks)


def summarize(ranks: Tensor) -> dict[str, float]:
    hits = {f"hits@{k}": (ranks <= k).double().mean().item() for k in (1, 3, 10)}
    return {"mrr": ranks.reciprocal().mean().item(), **hits}


def ranks_of_split(model: GraphModel, graph: Graph, split: str, known: Answers) -> Tensor:
    """(2, facts): each fact's rank as a tail query, and as a head query."""
    return filtered_ranks(model, graph.both_ways(split), known).view(2, -1)
