"""The link predictor's two products."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.lookup import look_up
from hyper_mt.ops.probe import variable


def _candidate_examples() -> Iterator[tuple[Any, ...]]:
    yield variable(6, 32, size=3), variable(20, 32), variable(20), torch.randint(20, (6, 9))


@operation(_candidate_examples)
def score_candidates(queries: Tensor, table: Tensor, bias: Tensor, candidates: Tensor) -> Tensor:
    """queries[i]·table[c] + bias[c] for each c in row i of `candidates`."""
    return (look_up(table, candidates) @ queries[..., None])[..., 0] + look_up(bias, candidates)


def _matrix_examples() -> Iterator[tuple[Any, ...]]:
    yield variable(9, 32), variable(4, 32, 32), torch.randint(4, (9,))


@operation(_matrix_examples)
def apply_matrices(x: Tensor, matrices: Tensor, which: Tensor) -> Tensor:
    """matrices[which[i]]·x[i] for each row, without a copy of its matrix for each row.

    Rows are sorted into equal blocks that each use one matrix, for a single batched product.
    """
    count, (rows, dim) = len(matrices), x.shape
    size = max(rows // count, 1)
    which, order = which.sort(stable=True)
    uses = torch.bincount(which, minlength=count)
    blocks = (uses + size - 1) // size
    # A row's place: where its matrix's blocks start, plus its rank among that matrix's rows.
    shift = (blocks.cumsum(0) - blocks) * size - (uses.cumsum(0) - uses)
    places = torch.empty_like(order).index_copy_(
        0, order, torch.arange(rows, device=x.device) + shift[which]
    )
    owners = torch.repeat_interleave(blocks)
    grouped = x.new_zeros(len(owners) * size, dim).index_copy(0, places, x).view(-1, size, dim)
    return (grouped @ look_up(matrices, owners).mT).flatten(0, 1).index_select(0, places)
